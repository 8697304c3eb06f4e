"""Functions that give another view of the same elements."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from space.frontend.terms.nodes import (
    symbol,
)
from space.frontend.terms.operations import build, operation
from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import HANDLERS, implements
from space.frontend.tracing.extents import ZERO, Shape, Size, extents, product
from space.frontend.tracing.graph import Refusal, active, axes, axis_names
from space.frontend.tracing.operands import as_array, literal
from space.frontend.tracing.scalar import as_shape, is_number, look

HANDLERS["shape"] = lambda a: as_array(a).shape
HANDLERS["ndim"] = lambda a: as_array(a).ndim
HANDLERS["size"] = lambda a, axis=None: as_array(a).size if axis is None else np.shape(a)[axis]


@implements("transpose")
def transpose(a: Any, axes: Any = None) -> Array:
    array = as_array(a)
    order = range(array.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, array.ndim)
    if len(order) != array.ndim:
        raise Refusal(f"An array of rank {array.ndim} cannot be transposed to {tuple(order)}.")
    indices = [symbol(axis_names(array.ndim)[order.index(axis)]) for axis in range(array.ndim)]
    return array.viewed(indices, tuple(array.sizes[axis] for axis in order))


@implements("swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    order = list(range(np.ndim(a)))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


@implements("moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    sources, places = (normalize_axis_tuple(each, np.ndim(a)) for each in (source, destination))
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(np.ndim(a)) if axis not in sources)
    return transpose(a, [moved[n] if n in moved else next(others) for n in range(np.ndim(a))])


@implements("expand_dims")
def expand_dims(a: Any, axis: Any) -> Any:
    rank = np.ndim(a) + (1 if is_number(axis) else len(axis))
    new = normalize_axis_tuple(axis, rank)
    return as_array(a)[tuple(None if n in new else slice(None) for n in range(rank))]


@implements("squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    ones = [n for n, size in enumerate(array.sizes) if size.value == 1]
    dropped = ones if axis is None else normalize_axis_tuple(axis, array.ndim)
    if axis is None:  # the result's rank depends on every size
        active().pin(*array.sizes)
    for n in dropped:
        if n not in ones:
            raise Refusal(f"Axis {n} has length {array.sizes[n].value}, so it cannot be dropped.")
        active().pin(array.sizes[n])
    return array[(*[0 if n in dropped else slice(None) for n in range(array.ndim)], ...)]


@implements("flip")
def flip(m: Any, axis: Any = None) -> Any:
    array = as_array(m)
    turned = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    return array[tuple(slice(None, None, -1 if n in turned else 1) for n in range(array.ndim))]


@implements("broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Array:
    source, sizes = as_array(array), as_shape(shape)
    indices = active().broadcast_subscripts(source.sizes, sizes)
    return source.viewed(indices, sizes, is_writable=False)


@implements("diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    array, shift = moveaxis(a, (axis1, axis2), (-2, -1)), look(offset)
    array = array[..., max(0, -shift) :, max(0, shift) :]
    rows, columns = array.sizes[-2:]
    if rows.value == columns.value:
        active().equate(rows, columns)
    else:
        active().pin(rows, columns)
    indices = axes(array.ndim - 1)
    length = min(rows, columns, key=lambda size: size.value)
    return array.viewed((*indices, indices[-1]), (*array.sizes[:-2], length), is_writable=False)


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    array, window = as_array(x), as_shape(window_shape)
    along = (
        range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim, None, True)
    )
    indices, shape = list(axes(array.ndim)), list(array.sizes)
    for n, size in zip(along, window, strict=True):
        if not active().is_ordered(0, size, shape[n]):
            raise Refusal(f"A window of {size.value} does not fit an axis of {shape[n].value}.")
        indices[n] = operation("add", indices[n], axes(len(shape) + 1)[-1])
        shape[n] -= size - 1
        shape.append(size)
    return array.viewed(indices, tuple(shape), is_writable=False)


@implements("split")
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    array = as_array(ary)
    along = normalize_axis_index(axis, array.ndim)
    if is_number(indices_or_sections):
        count, size = int(indices_or_sections), array.shape[along]
        if size // count * count != size:
            raise Refusal(f"An axis of length {size} has no {count} equal parts.")
        indices_or_sections = [size // count * n for n in range(1, count)]
    cuts = [None, *indices_or_sections, None]
    return [array[(slice(None),) * along + (part,)] for part in map(slice, cuts, cuts[1:])]


@implements("ravel")
def ravel(a: Any, order: str = "C") -> Array:
    return reshape(a, -1, order)


@implements("reshape")
def reshape(a: Any, shape: Any, order: str = "C") -> Array:
    if order == "F":
        return transpose(reshape(transpose(a), shape if is_number(shape) else shape[::-1]))
    if order != "C":
        raise Refusal(f'The order {order!r} depends on the strides. Use "C" or "F".')
    array, graph, asked = as_array(a), active(), as_shape(shape)
    sizes = _completed(asked, array.sizes)
    if graph.is_empty(array.sizes):
        graph.pin(*array.sizes, *asked)
        return Array.of(literal(0, array.dtype.name).at((), tuple(sizes)))
    indices = [ZERO.term] * array.ndim
    rest = product(array.sizes) // product([size for size in asked if size.value >= 0])
    for old, new in list(_groups(array.sizes, [rest if n.value < 0 else n for n in asked])):
        whole = array.sizes[old.start : old.stop]
        for n in [n for n in new if asked[n].value < 0]:
            sizes[n] = product(whole) // product([sizes[k] for k in new if k != n])
        parts = sizes[new.start : new.stop]
        graph.equate(product(whole), product(parts))
        flat = ZERO.term
        for k, n in enumerate(new):
            flat = build("a + i * s", a=flat, i=axes(len(sizes))[n], s=product(parts[k + 1 :]).term)
        for k, n in enumerate(old):
            stride = product(whole[k + 1 :]).term
            indices[n] = build("a // s % n" if k else "a // s", a=flat, s=stride, n=whole[k].term)
    return array.twin(array.value.at(indices, tuple(sizes)))


def _completed(shape: Shape, old: Shape) -> list[Size]:
    """The shape, with a number for its -1."""
    given = [extent for extent in extents(shape) if extent >= 0]
    total, sizes = math.prod(extents(old)), list(shape)
    if len(given) == len(shape) - 1 and all(given):
        sizes = [Size.of(total // math.prod(given)) if n.value < 0 else n for n in shape]
    if math.prod(extents(sizes)) != total or min(extents(sizes), default=0) < 0:
        raise Refusal(f"The shape {extents(old)} cannot become {extents(shape)}.")
    return sizes


def _groups(old: Shape, new: list[Size]) -> Iterator[tuple[range, range]]:
    """The shortest runs of old and new axes that hold equally many elements."""
    compare, i, j = active().compare, 0, 0
    while i < len(old) or j < len(new):
        first = i, j
        a, b = (shape[n] if n < len(shape) else ZERO for shape, n in ((old, i), (new, j)))
        goes, comes = not compare(a, 1), not compare(b, 1)  # an axis of length 1
        if goes != comes:
            i, j = i + goes, j + comes
        else:
            i, j = i + 1, j + 1
            while order := compare(a, b):
                if order < 0:
                    a, i = a * old[i], i + 1
                else:
                    b, j = b * new[j], j + 1
        yield range(first[0], i), range(first[1], j)
