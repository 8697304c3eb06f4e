"""NumPy's functions that make an array, or that look at one in another shape."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.programs import numbers
from space.frontend.programs.arrays import (
    Array,
    Lazy,
    Selected,
    allocate,
    copied,
    element,
    elementwise,
    in_memory,
    name_of,
    permuted,
    real,
    size_of,
    through,
)
from space.frontend.programs.code import ONE, Bind, Shape, View, axes
from space.frontend.programs.complexes import Complex, Scalar
from space.frontend.programs.failures import BadValue
from space.frontend.programs.numbers import element_type
from space.frontend.programs.values import as_array
from space.frontend.programs.writer import Writer
from space.frontend.terms.halves import rounded
from space.frontend.terms.nodes import Number, Position, Test, index_of, position
from space.frontend.terms.operations import build
from space.frontend.terms.promotion import number
from space.frontend.terms.views import check_view, reinterpreted
from space.ir.index import Index, constant
from space.ir.types import PARTS

Handler = Callable[..., Any]
# Each takes the writer, and then the arguments under NumPy's or Python's names.
HANDLERS: dict[Any, Handler] = {}


def implements(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def axes_of(w: Writer, axis: Any, rank: int) -> list[int]:
    """From None, one axis or a tuple of them."""
    if axis is None:
        return list(range(rank))
    given = [w.constant(real(w, each)) for each in (axis if isinstance(axis, tuple) else (axis,))]
    found = [n % rank for n in given if -rank <= n < rank]
    if len(set(found)) < len(given):
        raise InputError(f"An array of {rank} dimension(s) has no axes {given}.")
    return found


def _sizes(w: Writer, shape: Any) -> Sequence[Any]:
    if isinstance(shape, Array) and len(shape.shape) == 1:
        count = w.constant(position(shape.shape[0]))
        return [element(w, shape, (constant(n),)) for n in range(count)]
    return shape if isinstance(shape, tuple) else (shape,)


def _shape(w: Writer, shape: Any) -> Shape:
    extents = [w.index(real(w, size)) for size in _sizes(w, shape)]
    for n, extent in enumerate(extents):
        if not w.bounds.holds(extent):
            w.check(Test(extent), BadValue, "A dimension cannot be {}.", position(extent))
            extents[n] = w.index(build("max(n, 0)", n=Position(extent)), low=Index())
    return tuple(extents)


@implements(np.empty, np.ndarray)
def _empty(w: Writer, shape: Any, dtype: Any = None) -> View:
    return allocate(w, "array", element_type(dtype), _shape(w, shape))


@implements(np.asarray, np.asanyarray)
def _asarray(w: Writer, a: Any, dtype: Any = None) -> Array:
    type = None if dtype is None else element_type(dtype)
    array = as_array(w, a, type)
    return array if type in (None, array.type) else _astype(w, array, type)


@implements(np.array)
def _array(w: Writer, object: Any, dtype: Any = None) -> View:
    array = _asarray(w, object, dtype)
    return in_memory(w, array) if isinstance(object, tuple) else copied(w, array)


@implements(np.ascontiguousarray)
def _contiguous(w: Writer, a: Any, dtype: Any = None) -> Array:
    array = _asarray(w, a, dtype)
    return _dense(w, array if array.shape else through(w, array, (), (ONE,)))


@implements(np.astype)
def _astype(w: Writer, x: Any, dtype: Any, copy: Any = True) -> Any:
    type = element_type(dtype)

    def converted(value: Scalar) -> Scalar:
        found = numbers.convert(value, type)
        return found if isinstance(found, Complex) else rounded(found)

    if isinstance(x, Scalar):
        return converted(x)
    array = as_array(w, x)
    if copy is not True and not w.constant(real(w, copy)) and array.type == type:
        return array
    return Lazy(array.shape, type, lambda at: converted(element(w, array, at)))


@implements(np.ndarray.view)
def _view(w: Writer, a: Any, dtype: Any = None) -> Any:
    value = a if isinstance(a, Scalar) else as_array(w, a)
    if dtype is None or (type := element_type(dtype)) == value.type:
        return value
    check_view(value.type, type)
    if not isinstance(value, View):
        return elementwise(w, lambda x: reinterpreted(x, type), value)
    if type == "bool":  # its bytes may be neither 0 nor 1, and kernels would copy them
        raise InputError("A .view as bool cannot be compiled. Compare with 0.")
    name, shape = w.fresh(name_of(value)), tuple(map(Position, value.shape or (ONE,)))
    memory = replace(value.memory, name=name, type=type, shape=shape, layout=value.layout)
    if value.memory in w.originals:
        w.originals[memory] = w.originals[value.memory]
    w.emit(Bind(memory, value))
    return View.of(memory, rank=len(value.shape))


@implements(np.copy)
def _copy(w: Writer, a: Any) -> Any:
    return _astype(w, a, result_type(w, a))


@implements(np.result_type)
def result_type(w: Writer, *values: Any) -> np.dtype[Any]:
    def example(value: Any) -> Any:
        if isinstance(value, Scalar) and value.weak:
            return np.dtype(value.type).type(0).item()
        value = value.values if isinstance(value, Selected) else value
        return value.type if isinstance(value, Scalar | Array) else element_type(value)

    return np.result_type(*map(example, values))


@implements(np.shape)
def _shape_of(w: Writer, a: Any) -> tuple[Any, ...]:
    return tuple(map(position, as_array(w, a).shape))


@implements(np.ndim)
def _ndim(w: Writer, a: Any) -> Number:
    return number(1 if isinstance(a, Selected) else len(as_array(w, a).shape))


@implements(np.size)
def _size(w: Writer, a: Any) -> Any:
    if isinstance(a, Selected):
        return numbers.convert(w.call(np.sum, a.mask), "int64", weak=True)
    return position(size_of(w, as_array(w, a).shape))


def _part(number_: int) -> Handler:
    def part(w: Writer, val: Any) -> Any:
        if isinstance(val, View) and val.is_complex:
            return val.part(number_)
        value = val if isinstance(val, Scalar) else as_array(w, val)
        if value.type not in PARTS and not number_:
            return value

        def rule(x: Scalar) -> Scalar:
            zero = numbers.convert(number(0), x.type, x.weak)
            return numbers.parts(x)[number_] if isinstance(x, Complex) else zero

        return elementwise(w, rule, value)

    return part


HANDLERS.update({np.real: _part(0), np.imag: _part(1)})


@implements(np.transpose)
def _transpose(w: Writer, a: Any, axes: Any = None) -> Array:
    array = as_array(w, a)
    order = axes_of(w, axes, len(array.shape))
    if len(order) != len(array.shape):
        raise InputError(f"A transposition needs all {len(array.shape)} axes.")
    return permuted(w, array, order[::-1] if axes is None else order)


@implements(np.swapaxes)
def _swapaxes(w: Writer, a: Any, axis1: Any, axis2: Any) -> Array:
    array = as_array(w, a)
    (one,), (other,) = (axes_of(w, each, len(array.shape)) for each in (axis1, axis2))
    return permuted(w, array, [{one: other, other: one}.get(n, n) for n in range(len(array.shape))])


@implements(np.moveaxis)
def _moveaxis(w: Writer, a: Any, source: Any, destination: Any) -> Array:
    array = as_array(w, a)
    moved, places = (axes_of(w, each, len(array.shape)) for each in (source, destination))
    order = [n for n in range(len(array.shape)) if n not in moved]
    for place, n in sorted(zip(places, moved, strict=False)):
        order.insert(place, n)
    return permuted(w, array, order)


@implements(np.flip)
def _flip(w: Writer, m: Any, axis: Any = None) -> Array:
    array = as_array(w, m)
    flipped, shape = axes_of(w, axis, len(array.shape)), array.shape
    indices = [shape[n] - 1 - i if n in flipped else i for n, i in enumerate(axes(len(shape)))]
    return through(w, array, indices, shape)


@implements(np.expand_dims)
def expand_dims(w: Writer, a: Any, axis: Any) -> Array:
    array = as_array(w, a)
    rank = len(array.shape) + (len(axis) if isinstance(axis, tuple) else 1)
    new, extents = axes_of(w, axis, rank), iter(array.shape)
    shape = tuple(ONE if n in new else next(extents) for n in range(rank))
    return through(w, array, [i for n, i in enumerate(axes(rank)) if n not in new], shape)


@implements(np.ravel)
def _ravel(w: Writer, a: Any) -> Array:
    array = as_array(w, a)
    if isinstance(array, Lazy) and len(array.shape) == 1:
        return array
    return _rebound(w, _dense(w, array), (size_of(w, array.shape),))


@implements(np.reshape)
def _reshape(w: Writer, a: Any, shape: Any) -> Array:
    array, sizes = as_array(w, a), _sizes(w, shape)
    total, free = size_of(w, array.shape), [_is_free(w, size) for size in sizes]
    new = list(_shape(w, tuple(x for x, is_free in zip(sizes, free, strict=True) if not is_free)))
    if any(free):
        rest = size_of(w, tuple(new))
        share = build("t // r", t=Position(total), r=Position(rest))
        new.insert(free.index(True), total if rest == ONE else w.index(share, low=Index()))
    if len(new) != len(sizes):
        raise InputError("Only one dimension can be -1.")
    old, own = [each for each in array.shape if each != ONE], [each for each in new if each != ONE]
    if len(old) == len(own) and all(map(w.bounds.equal, old, own)):
        kept = (i for i, extent in zip(axes(len(new)), new, strict=True) if extent != ONE)
        indices = [Index() if extent == ONE else next(kept) for extent in array.shape]
        return through(w, array, indices, tuple(new))
    found = size_of(w, tuple(new))
    problem = "An array of {} elements cannot take a shape of {}."
    w.check(Test(found - total, exact=True), BadValue, problem, position(total), position(found))
    if len(own) > 1 and found.terms:
        rough = numbers.on_reals(w, float, position(own[0]))  # in floats, which do not wrap around
        for extent in own[1:]:
            rough = build("a * b", a=rough, b=position(extent))
        w.check(build("a < most", a=rough, most=2.0**63), BadValue, "This shape is too large.")
    return _rebound(w, _dense(w, array), tuple(new))


def _is_free(w: Writer, size: Any) -> bool:
    index = index_of(real(w, size))
    return index is not None and w.bounds.equal(index, constant(-1))


def _dense(w: Writer, array: Array) -> View:
    """NumPy decides at run time whether to copy. The copy is right while neither is written."""
    if isinstance(array, View) and array.layout == "dense":
        return array
    view = copied(w, array)
    if isinstance(array, View):
        w.originals[view.memory] = array.memory
        w.detached |= view.memory.roots
    return view


def _rebound(w: Writer, view: View, shape: Shape) -> View:
    extents = (*shape, constant(2)) if view.is_complex else shape or (ONE,)
    memory = replace(
        view.memory,
        name=w.fresh(name_of(view)),
        shape=tuple(map(Position, extents)),
        layout="dense",
    )
    if view.memory in w.originals:
        w.originals[memory] = w.originals[view.memory]
    w.emit(Bind(memory, view.reals))
    return View.of(memory, view.is_complex, len(shape))
