"""Python's own functions, other than those of one number, and the methods of lists."""

import operator
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.scalars import attempt, extreme
from space.frontend.loops.sequences import List, static
from space.frontend.programs import library, numbers, sequences
from space.frontend.programs.arrays import Array, Selected, real, scalar
from space.frontend.programs.code import ONE, Assign
from space.frontend.programs.complexes import Complex, Scalar
from space.frontend.programs.failures import BadValue
from space.frontend.programs.indexing import count_of
from space.frontend.programs.inputs import SMALL
from space.frontend.programs.lists import Growing, changed
from space.frontend.programs.numbers import element_type
from space.frontend.programs.shapes import HANDLERS, implements
from space.frontend.programs.values import Items, at_least_zero, items_of, settled
from space.frontend.programs.writer import Writer
from space.frontend.terms.nodes import Number, Position, Term, index_of, position, walk
from space.frontend.terms.operations import build
from space.frontend.terms.promotion import number
from space.ir.index import Index, constant, minimum

MOST_UNROLLED = 16  # items, beyond which a range or a tuple of numbers stays a loop

HANDLERS[static] = lambda w, items: items
HANDLERS[slice] = lambda w, *ends: slice(*ends)
HANDLERS[divmod] = lambda w, x, y: w.call(library.divmod_, x, y)
for _function in (np.dtype, np.finfo, np.iinfo):
    HANDLERS[_function] = partial(lambda f, w, dtype: attempt(f, element_type(dtype)), _function)


def unrolled(value: Any) -> tuple[Any, ...] | None:
    """The items, if their number is a small constant."""
    if isinstance(value, Items) and len(value.ends) == 1 and not value.count.terms:
        count = value.count.const
        return (
            tuple(value.nth(constant(n)) for n in range(count)) if count <= MOST_UNROLLED else None
        )
    return value if isinstance(value, tuple) else None


@implements(range)
def range_(w: Writer, first: Any, stop: Any = None, step: Any = None) -> Items:
    start, end = (number(0), real(w, first)) if stop is None else (real(w, first), real(w, stop))
    by = ONE if step is None else w.index(real(w, step))
    is_large = any(_is_large(w, node) for each in (start, end) for node in walk(each))
    if index_of(start) is None and index_of(end) is None:
        # Sentinels may lie so far apart, the wrong way round, that their difference wraps.
        start, end = w.keep(w.integer(start)), w.keep(w.integer(end))
        end = build("max(a, b) if s > 0 else min(a, b)", a=start, b=end, s=position(by))
    low, high = w.index(start), w.index(end)
    if by.terms or not by.const:
        w.check(build("s != 0", s=Position(by)), BadValue, "The step of a range cannot be 0.")

    def at(n: Index) -> Term:
        if by.terms:
            n = w.index(w.keep(build("a + n * s", a=Position(low), n=Position(n), s=Position(by))))
        elif by != ONE:
            n = low + n * by.const
        if not (is_large and n.terms):
            return position(n)
        item = w.cell("item", "int64", weak=True)  # arithmetic on an index is never checked
        w.emit(Assign(item.tensor.name, Position(n)))
        return item

    ends = (low, high) if by == ONE else (Index(), count_of(w, low, high, by))
    return Items((ends,), at, is_iterator=False)


def _is_large(w: Writer, node: Term) -> bool:
    return abs(node.value) >= SMALL if isinstance(node, Number) else node in w.large


@implements(len)
def _len(w: Writer, value: Any) -> Any:
    match value:
        case tuple() | str():
            return number(len(value))
        case Growing():
            return Position(value.length(w))
        case Items(is_iterator=False):
            return position(at_least_zero(w, value.count))
        case Selected():
            return w.call(np.size, value)
    if not isinstance(value, Array) or not value.shape:
        raise InputError("len takes an array, a list, a tuple or a range.")
    return position(value.shape[0])


@implements(reversed)
def _reversed(w: Writer, value: Any) -> Any:
    if isinstance(value, tuple):
        return Spent(value[::-1])
    items = items_of(w, value)
    return Items(((Index(), items.count),), lambda n: items.nth(items.count - 1 - n))


@implements(enumerate)
def _enumerate(w: Writer, iterable: Any, start: Any = None) -> Any:
    first = Index() if start is None else w.index(real(w, start))
    if isinstance(iterable, tuple) and len(iterable) <= MOST_UNROLLED:
        return Spent((position(first + n), item) for n, item in enumerate(iterable))
    items = items_of(w, iterable)
    return Items(((Index(), items.count),), lambda n: (position(first + n), items.nth(n)))


@implements(zip)
def _zip(w: Writer, *values: Any, strict: Any = None) -> Any:
    is_strict = strict is not None and w.constant(real(w, strict))
    if all(isinstance(value, tuple) for value in values):
        return Spent(attempt(lambda: list(zip(*values, strict=bool(is_strict)))))
    every = [items_of(w, value) for value in values]
    count = every[0].count
    for items in every[1:]:
        if not w.bounds.equal(count, items.count):
            if is_strict:
                same = build("max(a, 0) == max(b, 0)", a=Position(count), b=Position(items.count))
                w.check(same, BadValue, "The arguments of zip have different lengths.")
            count = minimum(count, items.count)
    return Items(((Index(), count),), lambda n: tuple(each.nth(n) for each in every))


class Spent(tuple[Any, ...]):
    """The items of an iterator, which is good for one pass."""


@implements(np.ndindex)
def _ndindex(w: Writer, *shape: Any) -> Items:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    ends = tuple((Index(), w.index(real(w, size))) for size in sizes)
    return Items(ends or ((Index(), ONE),), lambda *at: tuple(map(position, at[: len(ends)])))


@implements(np.ndenumerate)
def _ndenumerate(w: Writer, arr: Any) -> Items:
    array = settled(w, w.call(np.asarray, arr))
    indices = _ndindex(w, w.call(np.shape, array))
    return Items(
        indices.ends,
        lambda *at: (indices.at(*at), w.call(operator.getitem, array, indices.at(*at))),
    )


@implements(tuple)
def _tuple(w: Writer, iterable: Any = ()) -> tuple[Any, ...]:
    if (items := unrolled(iterable)) is None:
        raise InputError("The length of a tuple has to be a constant.")
    return tuple(items)


@implements(complex)
def _complex(w: Writer, real: Any = number(0), imag: Any = number(0)) -> Complex:  # noqa: B008
    if isinstance(real, Complex) and imag == number(0):
        return Complex(*[numbers.convert(part, "float64", True) for part in numbers.parts(real)])  # type: ignore[arg-type]
    return Complex(*[numbers.convert(scalar(w, x), "float64", True) for x in (real, imag)])  # type: ignore[arg-type]


@implements(isinstance)
def _isinstance(w: Writer, value: Any, kinds: Any) -> Number:
    if isinstance(value, Scalar):
        if value.weak and not _are_standard(kinds):
            raise InputError("A number has lost its class, if that was not Python's or NumPy's.")
        example = np.dtype(value.type).type(0)
        value = example.item() if value.weak else example
    elif isinstance(value, Array | Selected):
        value = np.empty(0)
    elif isinstance(value, List | Growing):
        value = []
    elif type(value).__module__.startswith(__package__):
        raise InputError("The class of this value is not known.")
    return number(attempt(isinstance, value, kinds))


def _are_standard(kinds: Any) -> bool:
    if isinstance(kinds, tuple):
        return all(map(_are_standard, kinds))
    modules = [sys.modules[name] for name in ("builtins", "numpy", "numbers")]
    return any(vars(each).get(getattr(kinds, "__name__", "")) is kinds for each in modules)


def _extreme(name: str, w: Writer, *args: Any) -> Any:
    items = args if len(args) > 1 else unrolled(args[0])
    if not items:
        return w.call(sequences.best_of, max if name == "max" else min, *args)
    terms = [real(w, item) for item in items]
    return reduce(lambda best, x: extreme(name, w.small(best), w.small(x)), terms)


HANDLERS.update({min: partial(_extreme, "min"), max: partial(_extreme, "max")})


def _append(w: Writer, owner: Any, item: Any) -> None:
    changed(w, owner, item).append(w, settled(w, item))


def _extend(w: Writer, owner: Any, items: Any) -> None:
    w.call(sequences.extend, owner, items)


def _pop(w: Writer, owner: Any) -> Any:
    grown = changed(w, owner)
    length = grown.length(w)
    item = settled(w, grown.item(w, w.locate(number(-1), length, "the list")))
    grown.resize(w, Position(length - 1))
    return item


LIST_METHODS: dict[str, Callable[..., Any]] = {
    "append": _append,
    "extend": _extend,
    "pop": _pop,
    "clear": lambda w, owner: changed(w, owner).resize(w, number(0)),
}
