"""Array expressions. Each stays a rule for one element until it is stored or given a name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from space.errors import InputError
from space.frontend.loops.logic import any_of
from space.frontend.programs import numbers
from space.frontend.programs.code import (
    ONE,
    Allocate,
    Body,
    For,
    Memory,
    Shape,
    Store,
    View,
    accesses,
    axes,
)
from space.frontend.programs.complexes import Complex, Scalar
from space.frontend.programs.failures import BadValue
from space.frontend.programs.writer import Writer
from space.frontend.terms.nodes import Position, Read, Term, Test, position, stem
from space.frontend.terms.operations import build
from space.ir.index import Index, constant, variable
from space.ir.types import PARTS

_MISMATCH = "An axis of {} elements cannot be broadcast to one of {}."


@dataclass(frozen=True, eq=False)
class Lazy:
    shape: Shape
    type: str
    at: Callable[[Shape], Scalar]


@dataclass(frozen=True, eq=False)
class Selected:
    """`values[mask]`, which is gathered only if more than its sum or the like is wanted."""

    values: "Array"
    mask: "Array"


Array = View | Lazy


def element(w: Writer, array: Array, indices: Shape) -> Scalar:
    if isinstance(array, Lazy):
        return array.at(indices)
    view = w.copies.get(array, array)
    if view.is_complex:
        return Complex(view.part(0).read(indices), view.part(1).read(indices))
    return view.read(indices)


def are_equal(w: Writer, one: Array, other: Array) -> bool:
    """Whether they surely have the same elements now, as two spellings of `x > 0` do."""
    if one is other or one.shape != other.shape:
        return one is other
    with w.inside([]) as body:
        found = [element(w, each, axes(len(one.shape))) for each in (one, other)]
    return not body and found[0] == found[1]


def through(w: Writer, array: Array, indices: Sequence[Index], shape: Shape) -> Array:
    """The array whose element is this one's at `indices`, which are made of `axes`."""
    if isinstance(array, View):
        return array.through(indices, shape)

    def at(own: Shape) -> Scalar:
        values = {str(each): index for each, index in zip(axes(len(shape)), own, strict=True)}
        return array.at(tuple(index.substitute(values) for index in indices))

    return Lazy(shape, array.type, at)


def permuted(w: Writer, array: Array, order: Sequence[int]) -> Array:
    own = axes(len(order))
    indices = [own[order.index(n)] for n in range(len(order))]
    return through(w, array, indices, tuple(array.shape[n] for n in order))


def kept(w: Writer, value: Scalar, name: str = "value") -> Scalar:
    if isinstance(value, Complex):
        return Complex(w.keep(value.real, name), w.keep(value.imag, name))
    return w.keep(value, name)


def scalar(w: Writer, value: Any) -> Scalar:
    if isinstance(value, Array) and not value.shape:
        return element(w, value, ())
    if not isinstance(value, Scalar):
        kind = "an array" if isinstance(value, Array | Selected) else type(value).__name__
        raise InputError(f"A number is needed here, not {kind}.")
    return value


def real(w: Writer, value: Any) -> Term:
    if isinstance(found := scalar(w, value), Complex):
        raise InputError("A real number is needed here, not a complex one.")
    return found


def name_of(array: Array) -> str:
    return stem(array.memory.name) if isinstance(array, View) else "an array"


def allocate(w: Writer, name: str, type: str, shape: Shape) -> View:
    """Its memory has no axis of one element, unless it has no other."""
    kept = [n for n, extent in enumerate(shape) if extent != ONE]
    extents = [*[shape[n] for n in kept], *[constant(2)] * (type in PARTS)]
    memory = Memory(
        w.fresh(name),
        PARTS.get(type, type),
        tuple(map(Position, extents or (ONE,))),
        roots=frozenset([w.count]),
    )
    w.emit(Allocate(memory, w.carried))
    whole = View.of(memory, type in PARTS, len(kept))
    return whole.through([axes(len(shape))[n] for n in kept], shape)


def store(w: Writer, view: View, indices: Shape, value: Scalar) -> None:
    if not view.memory.roots.isdisjoint(w.detached):
        raise InputError(
            "This writes an array that NumPy may or may not have copied to make it contiguous. "
            "Take a .copy() before reshaping it."
        )
    w.written |= view.memory.roots
    value = numbers.stored(w, value, view.type)
    if not isinstance(value, Complex):
        return w.emit(Store(view.read(indices), value))
    imag = w.keep(value.imag)  # it may read the part that is written first
    return w.emit(*[Store(view.part(n).read(indices), x) for n, x in enumerate((value.real, imag))])


def nest(w: Writer, shape: Shape, write: Callable[[Shape], None], in_order: bool = False) -> Body:
    """Loops over a shape. Unless order matters, the innermost is the one that steps the least."""
    letters = [w.fresh("ijklmn"[n % 6]) for n in range(len(shape))]
    loops = {name: stop for name, stop in zip(letters, shape, strict=True) if stop != ONE}
    for name, stop in loops.items():
        w.bounds.declare(name, Index(), stop - 1)
    with w.inside([]) as body:
        write(tuple(variable(name) if name in loops else Index() for name in letters))
    order, touched = list(loops), accesses(body)
    if order and not in_order:
        inner = min(
            reversed(order), key=lambda name: sum(step_cost(name, each) for each in touched)
        )
        order = [*[name for name in order if name != inner], inner]
    for name in reversed(order):
        body = [For(name, Index(), loops[name], body, w.place)]
    return body


def step_cost(name: str, read: Read) -> int:
    """Of one access in a loop: it may stay where it is, go to the next element, or jump."""
    assert isinstance(read.tensor, Memory)
    indices = read.indices[: -1 if read.tensor.extents[-1] == constant(2) else None]
    if any(name in index.variables() for index in indices[:-1]):
        return 2
    return -1 if indices and name in indices[-1].variables() else 0


def filling(w: Writer, view: View, source: Array) -> Body:
    return nest(w, view.shape, lambda at: store(w, view, at, element(w, source, at)))


def copied(w: Writer, array: Array, name: str = "array") -> View:
    view = allocate(w, name, array.type, array.shape)
    w.emit(*filling(w, view, array))
    return view


def in_memory(w: Writer, array: Array, name: str = "array") -> View:
    return array if isinstance(array, View) else copied(w, array, name)


def repeated(w: Writer, value: Scalar, shape: Shape) -> Lazy:
    now = kept(w, value)
    return Lazy(shape, value.type, lambda _: now)


def common_shape(w: Writer, shapes: Sequence[Shape]) -> Shape:
    """NumPy's broadcasting. `stretched` checks each operand against it."""
    result = []
    for n in range(-max(map(len, shapes)), 0):
        extent = ONE
        for other in [shape[n] for shape in shapes if len(shape) >= -n and shape[n] != ONE]:
            if extent != ONE and w.bounds.equal(extent, other):
                extent = extent if other.terms else other
            elif w.bounds.equal(extent, ONE):
                extent = other
            elif not w.bounds.equal(other, ONE):
                either = build("b if a == 1 else a", a=Position(extent), b=Position(other))
                extent = w.index(either, low=Index())
        result.append(extent)
    return tuple(result)


def stretched(w: Writer, array: Array, shape: Shape) -> Array:
    """Broadcast. What would be computed again for each copy is first put in memory."""
    extra = len(shape) - len(array.shape)
    indices, doubtful = [], []
    for n, own in enumerate(array.shape):
        extent = shape[extra + n] if extra + n >= 0 else ONE
        if w.bounds.equal(own, extent):
            indices.append(axes(len(shape))[extra + n] if extra + n >= 0 else Index())
        elif w.bounds.equal(own, ONE):
            indices.append(Index())
        else:
            fits = any_of([Test(own - extent, exact=True), Test(own - 1, exact=True)])
            w.check(fits, BadValue, _MISMATCH, position(own), position(extent))
            indices.append(axes(len(shape))[extra + n] if extra + n >= 0 else Index())
            doubtful.append(n)
    repeats = any(
        x != ONE and a not in indices for a, x in zip(axes(len(shape)), shape, strict=True)
    )
    source = in_memory(w, array) if repeats else array
    if not (repeats or doubtful):
        return through(w, source, indices, shape)

    def at(own: Shape) -> Scalar:
        inner = [own[extra + n] if index.terms else index for n, index in enumerate(indices)]
        for n in doubtful:
            inner[n] = w.locate(Position(inner[n]), source.shape[n], None)
        if repeats and isinstance(source, View):
            w.stretched.append(source)
        return element(w, source, tuple(inner))

    return Lazy(shape, array.type, at)


def elementwise(
    w: Writer, rule: Callable[..., Scalar], *operands: Array | Scalar
) -> Array | Scalar:
    """`rule` takes one number for each operand."""
    shapes = [each.shape for each in operands if isinstance(each, Array) and each.shape]
    if not shapes:
        return rule(*[scalar(w, each) for each in operands])
    shape = common_shape(w, shapes)
    sources = [
        stretched(w, each, shape)
        if isinstance(each, Array) and each.shape
        else kept(w, scalar(w, each))
        for each in operands
    ]

    def applied(take: Callable[[Array], Scalar]) -> Scalar:
        return rule(*[take(each) if isinstance(each, Array) else each for each in sources])

    with w.inside([]):
        type = applied(lambda array: numbers.placeholder(w, array.type)).type
    return Lazy(
        shape, type, lambda at: numbers.convert(applied(partial(element, w, indices=at)), type)
    )


def size_of(w: Writer, shape: Shape) -> Index:
    total = ONE
    for extent in shape:
        if total.terms and extent.terms:
            total = w.index(build("a * b", a=Position(total), b=Position(extent)), low=Index())
        else:
            total = total * extent.const if total.terms else extent * total.const
    return total
