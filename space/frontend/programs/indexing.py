"""Subscripts of arrays: integers, slices, new axes, masks and arrays of indices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.sequences import List
from space.frontend.programs import numbers
from space.frontend.programs.arrays import (
    Array,
    Lazy,
    Selected,
    are_equal,
    common_shape,
    copied,
    element,
    elementwise,
    in_memory,
    name_of,
    nest,
    real,
    repeated,
    scalar,
    store,
    stretched,
    through,
)
from space.frontend.programs.assignment import assign
from space.frontend.programs.code import ONE, Bind, Locate, Shape, View, axis, statements
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.failures import BadValue, OutOfBounds
from space.frontend.programs.joins import Maybe
from space.frontend.programs.lists import Growing
from space.frontend.programs.values import Items, as_array, at_least_zero
from space.frontend.programs.writer import FARTHEST, Writer
from space.frontend.terms.nodes import Position, Term, Test, index_of, position
from space.frontend.terms.operations import build
from space.ir.index import Index, constant, maximum, minimum, variable

_MASK = "A mask of {} elements does not match an axis of {}."


@dataclass(frozen=True)
class Gather:
    """Elements that arrays of indices pick: `locate` gives the indices of each in `base`."""

    base: Array
    shape: Shape
    locate: Callable[[Shape], Shape]


def get(w: Writer, array: Array, key: Any) -> Array | Selected | Scalar:
    is_whole = all(k is None or k is Ellipsis or k == slice(None) for k in _parts(key))
    if isinstance(array, Lazy) and not is_whole and _may_fail(w, array):
        array = copied(w, array)  # NumPy would raise for the elements that are left out, too
    match found := _subscript(w, array, key):
        case Gather(base, shape, locate):
            return Lazy(shape, base.type, lambda at: element(w, base, locate(at)))
        case View(shape=()) | Lazy(shape=()) if not any(k is Ellipsis for k in _parts(key)):
            return element(w, found, ())
        case View() if any(isinstance(k, Array) for k in _parts(key)):  # of rank 0, yet it copies
            return Lazy(found.shape, found.type, lambda at: element(w, found, at))
    return found


def _may_fail(w: Writer, array: Lazy) -> bool:
    with w.inside([]) as body:
        element(w, array, (Index(),) * len(array.shape))
    return any(isinstance(each, Locate) and each.failure for each in statements(body))


def put(w: Writer, view: View, key: Any, value: Any) -> None:
    found = _subscript(w, view, key, is_written=True)
    if isinstance(found, Selected):
        if isinstance(value, Selected) and are_equal(w, value.mask, found.mask):
            return _put_where(w, view, found.mask, value.values)
        if isinstance(value, Scalar):
            return _put_where(w, view, found.mask, numbers.stored(w, value, view.type))
        found = _subscript(w, view, w.call(np.nonzero, found.mask))
    content = value if isinstance(value, Scalar) else as_array(w, value, view.type)
    if isinstance(found, View):
        return assign(w, found, content)
    assert isinstance(found, Gather)
    return scatter(w, found, content, lambda old, new: new)


def scatter(w: Writer, to: Gather, value: Array | Scalar, rule: Callable[..., Scalar]) -> None:
    """Write `rule(old, new)` to each element in turn, so that the last of equal indices wins."""
    base = to.base
    assert isinstance(base, View)
    if isinstance(value, Array):
        value = stretched(w, _apart(w, value, base), to.shape)
    source = value if isinstance(value, Array) else repeated(w, value, to.shape)

    def write(at: Shape) -> None:
        indices = to.locate(at)
        store(w, base, indices, rule(element(w, base, indices), element(w, source, at)))

    w.emit(*nest(w, to.shape, write, in_order=True))


def gather_of(w: Writer, view: View, key: Any) -> Gather:
    found = _subscript(w, view, key, is_written=True)
    if isinstance(found, Selected):
        found = _subscript(w, view, w.call(np.nonzero, found.mask))
    assert not isinstance(found, Selected)
    return found if isinstance(found, Gather) else Gather(found, found.shape, lambda at: at)


def _put_where(w: Writer, view: View, mask: Array, value: Array | Scalar) -> None:
    def rule(test: Term, new: Scalar, old: Scalar) -> Scalar:
        return numbers.eager_select(w, test, numbers.convert(new, view.type), old)

    assign(w, view, elementwise(w, rule, mask, value, view))


def _apart(w: Writer, array: Array, written: Array) -> Array:
    assert isinstance(written, View)
    is_apart = isinstance(array, View) and array.memory.roots.isdisjoint(written.memory.roots)
    return array if is_apart else copied(w, array)


def _parts(key: Any) -> Sequence[Any]:
    return key if isinstance(key, tuple) and not isinstance(key, List) else (key,)


def _subscript(
    w: Writer, array: Array, key: Any, is_written: bool = False
) -> Array | Gather | Selected:
    keys = [
        as_array(w, each) if isinstance(each, tuple | Selected | Growing | Items) else each
        for each in _parts(key)
    ]
    keys = [
        scalar(w, each) if isinstance(each, Array) and not each.shape else each for each in keys
    ]
    used = sum(_axes_taken(each) for each in keys)
    if used > len(array.shape) or sum(each is Ellipsis for each in keys) > 1:
        raise InputError(f"{name_of(array)} has {len(array.shape)} dimension(s), not {used}.")
    indices: list[Index] = []
    shape: list[Index] = []
    steps: dict[int, Index] = {}  # of the new axes whose step is not a constant
    picks: dict[int, Array] = {}  # the new axes that an array indexes
    places = []  # among the keys, of those that are no slices

    def keep(start: Index, step: int, extent: Index) -> None:
        indices.append(start + variable(axis(len(shape))) * step)
        shape.append(extent)

    for n, each in enumerate(keys):
        extent = array.shape[len(indices)] if _axes_taken(each) else ONE
        if each is None:
            shape.append(ONE)
        elif each is Ellipsis:
            for skipped in array.shape[len(indices) :][: len(array.shape) - used]:
                keep(Index(), 1, skipped)
        elif isinstance(each, slice):
            start, step, length = _slice(w, each, extent)
            if step.terms:
                steps[len(shape)] = step
            keep(start, 1 if step.terms else step.const, length)
        elif isinstance(each, Array):
            places.append(n)
            if each.type == "bool":
                for own, other in zip(each.shape, array.shape[len(indices) :], strict=False):
                    sizes = position(own), position(other)
                    w.check(Test(own - other, exact=True), OutOfBounds, _MASK, *sizes)
                if len(keys) == 1 and used == len(array.shape):
                    return Selected(array, each)
            for chosen in w.call(np.nonzero, each) if each.type == "bool" else (each,):
                picks[len(shape)] = _apart(w, chosen, array) if is_written else chosen
                keep(Index(), 1, array.shape[len(indices)])
        else:
            places.append(n)
            if (term := real(w, each)).type == "bool":
                raise InputError("An index is an integer, not a bool. Cast it with int().")
            indices.append(w.locate(term, extent, name_of(array)))
    for extent in array.shape[len(indices) :]:
        keep(Index(), 1, extent)
    base = through(w, in_memory(w, array) if steps else array, indices, tuple(shape))
    base = _stepped(w, base, steps) if steps else base
    is_adjacent = bool(picks) and places[-1] - places[0] == len(places) - 1
    return _gather(w, base, picks, is_adjacent) if picks else base


def _axes_taken(key: Any) -> int:
    if isinstance(key, Array) and key.type == "bool":
        return len(key.shape)
    return key is not None and key is not Ellipsis


def _gather(w: Writer, base: Array, picks: dict[int, Array], is_adjacent: bool) -> Gather:
    """The axes of the indices go where they stand, or first if slices lie between them."""
    picked, place = common_shape(w, [each.shape for each in picks.values()]), w.place
    sources = {n: stretched(w, each, picked) for n, each in picks.items()}
    others = [n for n in range(len(base.shape)) if n not in picks]
    first = min(picks) if is_adjacent else 0
    shape = [base.shape[n] for n in others]

    def locate(at: Shape) -> Shape:
        own, rest = at[first : first + len(picked)], at[:first] + at[first + len(picked) :]
        found = dict(zip(others, rest, strict=True))
        outer, w.place = w.place, place
        for n, source in sources.items():
            found[n] = w.locate(real(w, element(w, source, own)), base.shape[n], name_of(base))
        w.place = outer
        return tuple(found[n] for n in range(len(base.shape)))

    with w.inside([]):
        locate((Index(),) * (len(shape) + len(picked)))  # refuses indices that are no integers
    return Gather(base, (*shape[:first], *picked, *shape[first:]), locate)


def _stepped(w: Writer, view: Array, steps: dict[int, Index]) -> View:
    assert isinstance(view, View)
    shape = tuple(map(Position, view.reals.shape))
    memory = replace(view.memory, name=w.fresh(name_of(view)), shape=shape, layout="strided")
    w.emit(Bind(memory, view.reals, tuple(steps.get(n, ONE) for n in range(len(shape)))))
    return View.of(memory, view.is_complex)


def _slice(w: Writer, key: slice, extent: Index) -> tuple[Index, Index, Index]:
    """Its start, its step and its length."""
    step = _optional(w, key.step, lambda: ONE, w.index)
    low = constant(-(step.const < 0))  # of an end, as `extent + low` is the highest
    if step.terms or not step.const:
        nonzero = build("s != 0", s=Position(step))
        w.check(nonzero, BadValue, "The step of a slice cannot be 0.")
        low = w.index(build("-1 if s < 0 else 0", s=Position(step)), constant(-1), Index())

    def usual(is_start: bool) -> Index:
        if not low.terms:
            return extent + low if (low.const < 0) == is_start else low
        either = "n + low if (low < 0) == first else low"
        return w.index(build(either, n=Position(extent), low=Position(low), first=is_start))

    start, stop = (
        _optional(w, given, partial(usual, is_start), lambda x: _end(w, x, extent, low))
        for given, is_start in ((key.start, True), (key.stop, False))
    )
    return start, step, count_of(w, start, stop, step)


def _optional(
    w: Writer, given: Any, usual: Callable[[], Index], convert: Callable[[Term], Index]
) -> Index:
    """A part of a slice, which may be None on some paths or on all."""
    if not isinstance(given, Maybe):
        return usual() if given is None else convert(real(w, given))
    options = Position(convert(real(w, given.value))), Position(usual())
    return w.index(build("a if c else b", c=given.present, a=options[0], b=options[1]))


def count_of(w: Writer, start: Index, stop: Index, step: Index) -> Index:
    """The length of a range."""
    if step.terms or not step.const:
        terms = {"gap": Position(stop - start), "s": Position(step)}
        return w.index(build("max(-(-gap // s), 0)", **terms), low=Index())
    gap = at_least_zero(w, stop - start if step.const > 0 else start - stop)
    return (gap + (abs(step.const) - 1)) // abs(step.const)


def _end(w: Writer, term: Term, extent: Index, low: Index) -> Index:
    """A negative one counts from the end, and either is then moved inside the array."""
    index, high = index_of(term), extent + low
    if index is not None and abs(index.const) <= FARTHEST:
        if w.bounds.holds(index):
            return index if w.bounds.holds(high - index) else minimum(index, high)
        if w.bounds.holds(-index - 1):
            index += extent
            return index if w.bounds.holds(index - low) else maximum(index, low)
    terms = {"n": Position(extent), "low": Position(low), "a": w.small(w.integer(term))}
    return w.index(build("max(a + n, low) if a < 0 else min(a, n + low)", **terms), low, high)
