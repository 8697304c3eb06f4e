"""Conversions between the kinds of value: to an array, to items in order, and to a variable's."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.sequences import like
from space.frontend.programs import numbers, searches
from space.frontend.programs.arrays import (
    Array,
    Lazy,
    Selected,
    allocate,
    element,
    in_memory,
    kept,
    repeated,
    through,
)
from space.frontend.programs.assignment import assign
from space.frontend.programs.code import View, axes
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.failures import BadValue
from space.frontend.programs.joins import Maybe
from space.frontend.programs.lists import Growing, Literal
from space.frontend.programs.writer import Writer
from space.frontend.terms.nodes import Test
from space.ir.index import Index, constant, maximum


@dataclass(frozen=True)
class Items:
    """What nested loops with these ends meet: `at` takes an index for each."""

    ends: tuple[tuple[Index, Index], ...]
    at: Callable[..., Any]
    is_iterator: bool = True  # which one pass exhausts

    @property
    def count(self) -> Index:
        """It may be negative."""
        if len(self.ends) != 1:
            raise InputError("This runs along several axes, and can only be looped over by itself.")
        return self.ends[0][1] - self.ends[0][0]

    def nth(self, n: Index) -> Any:
        return self.at(self.ends[0][0] + n)


@dataclass(frozen=True)
class Text:
    """An f-string."""

    form: str
    values: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Closure:
    """A function that is defined inside another."""

    node: ast.FunctionDef | ast.Lambda
    frame: Any
    defaults: dict[str, Any]


def at_least_zero(w: Writer, index: Index) -> Index:
    return index if w.bounds.holds(index) else maximum(index, Index())


def row(w: Writer, array: Array, index: Index) -> Array | Scalar:
    if len(array.shape) == 1:
        return element(w, array, (index,))
    return through(w, array, (index, *axes(len(array.shape) - 1)), array.shape[1:])


def items_of(w: Writer, value: Any) -> Items:
    if isinstance(value, Items):
        return value
    if isinstance(value, Growing):
        w.iterated.append(value)
        return Items(((Index(), value.length(w)),), lambda i: value.item(w, i))
    if isinstance(value, tuple) and all(isinstance(each, Scalar) for each in value) and value:
        type, weak = numbers.common(*value)
        table = as_array(w, value, type)
        return Items(
            ((Index(), table.shape[0]),),
            lambda i: numbers.convert(element(w, table, (i,)), type, weak),
        )
    if not isinstance(value, Array | Selected) or not (array := as_array(w, value)).shape:
        raise InputError("A loop runs over a range, an array, a list, a tuple, or a zip of these.")
    view = in_memory(w, array)
    return Items(((Index(), view.shape[0]),), lambda i: row(w, view, i))


def as_array(w: Writer, value: Any, type: str | None = None) -> Array:
    """`type` is for the numbers in a tuple or a list."""
    match value:
        case View() | Lazy():
            return value
        case Selected(values, mask):
            return w.call(searches.compressed, values, mask)  # type: ignore[no-any-return]
        case tuple():
            return _stacked(w, value, type)
        case Growing(has_tuples=True):
            raise InputError("A list of tuples that changes cannot be made an array.")
        case Growing() | Items(is_iterator=False):
            items = items_of(w, value)
            w.iterated = [each for each in w.iterated if each is not value]
            with w.inside([]):
                own = items.nth(Index()).type
            shape = (at_least_zero(w, items.count),)
            return Lazy(shape, own, lambda at: numbers.convert(items.nth(at[0]), own))
    if not isinstance(value, Scalar):
        raise InputError(f"An array is needed here, not {value.__class__.__name__}.")
    return repeated(w, numbers.convert(value, type or value.type), ())


def _stacked(w: Writer, items: tuple[Any, ...], type: str | None) -> View:
    rows = [item if isinstance(item, Scalar) else as_array(w, item, type) for item in items]
    shapes = [() if isinstance(each, Scalar) else each.shape for each in rows] or [()]
    for shape in shapes[1:]:
        if len(shape) != len(shapes[0]):
            raise InputError("The items of this array have different numbers of axes.")
        for one, other in zip(shapes[0], shape, strict=True):
            w.check(Test(one - other, exact=True), BadValue, "The items have different shapes.")
    type = type or np.result_type(*[each.type for each in rows] or ["float64"]).name
    view = allocate(w, "array", type, (constant(len(rows)), *shapes[0]))
    for n, each in enumerate(rows):
        assign(w, view.through((constant(n), *axes(len(shapes[0]))), shapes[0]), each)
    return view


def settled(w: Writer, value: Any, name: str = "value", is_lazy: bool = False) -> Any:
    """The value as it is now, whatever is assigned later. With `is_lazy`, arrays are not."""
    if isinstance(value, Scalar):
        return kept(w, value, name)
    match value:
        case View(memory) if memory in w.originals and not is_lazy:
            w.detached |= w.originals[memory].roots
        case Lazy() | Selected() if not is_lazy:
            return in_memory(w, as_array(w, value), name)
        case tuple():
            items = [settled(w, item, name, is_lazy) for item in value]
            if not isinstance(value, Literal):
                return like(value, items)
            literal = Literal(items)
            literal.origin = value.origin
            return literal
        case slice():
            return slice(*settled(w, (value.start, value.stop, value.step)))
        case Maybe(present, inner, absent):
            return Maybe(w.keep(present), settled(w, inner, name), absent)
        case Text(form, values):
            return Text(form, settled(w, values))
    return value
