"""Indexing with arrays of integers, which gives a copy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from space.frontend.terms.gathers import from_start, gather, outside
from space.frontend.terms.nodes import TRUE, Reduce, Term, symbol
from space.frontend.terms.operations import build
from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import implements
from space.frontend.tracing.extents import ZERO, Shape, Size, product
from space.frontend.tracing.graph import Refusal, View, active, axes, compose
from space.frontend.tracing.operands import as_array
from space.frontend.tracing.scalar import Scalar


def gathered(array: Array, keys: Mapping[int, Any], place: int) -> Array:
    """`keys` index some axes. The shape to which they broadcast goes at `place` among the rest."""
    graph, given = active(), [_indices(key) for key in keys.values()]
    views = graph.broadcast(given)
    common, rest = views[0].shape, [n for n in range(array.ndim) if n not in keys]
    if not graph.is_empty(common):
        for dim, view in zip(keys, given, strict=True):
            _check(view, array.sizes[dim])
    else:
        graph.pin(product(common))
    sizes = [array.sizes[n] for n in rest]
    shape = (*sizes[:place], *common, *sizes[place:])
    own, end = axes(len(shape)), place + len(common)
    subscripts = dict(zip(rest, own[:place] + own[end:], strict=True))
    views = [view.at(own[place:end], shape) for view in views]
    for dim, view in zip(keys, views, strict=True):
        subscripts[dim] = from_start(view.element, array.sizes[dim].term)
    return Array.of(_read(array, [subscripts[n] for n in range(array.ndim)], shape, views))


@implements("take")
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Array:
    array = as_array(a).ravel() if axis is None else as_array(a)
    dim = normalize_axis_index(0 if axis is None else int(axis), array.ndim)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}.")
    if mode != "raise":
        wide, length = Array.of(_indices(indices)).astype("int64"), Scalar.of(array.sizes[dim])
        indices = wide % length if mode == "wrap" else np.clip(wide, 0, length - 1)
    return gathered(array, {dim: indices}, dim)


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    graph, keys = active(), _indices(indices)
    array = as_array(arr).ravel() if axis is None else as_array(arr)
    dim = normalize_axis_index(0 if axis is None else int(axis), array.ndim)
    if len(keys.shape) != array.ndim:
        raise ValueError("the indices and the array need the same number of dimensions.")
    others = (*array.sizes[:dim], keys.shape[dim], *array.sizes[dim + 1 :])
    keys, _ = graph.broadcast([keys, View(keys.element, others)])
    _check(keys, array.sizes[dim])
    subscripts = graph.broadcast_subscripts(others, keys.shape)
    subscripts[dim] = from_start(keys.element, array.sizes[dim].term)
    return Array.of(_read(array, subscripts, keys.shape, [keys]))


def _indices(key: Any) -> View:
    indices = as_array(key)
    if indices.dtype.kind not in "iu":
        raise Refusal(
            f"Indexing with an array of {indices.dtype} cannot be traced. Index with integers, "
            "and in place of a mask choose values with np.where."
        )
    return indices.value


def _check(indices: View, length: Size) -> None:
    names = [f"#reduced{n}" for n in range(len(indices.shape))]
    index = indices.at(list(map(symbol, names)), ())
    failures = outside(index.element, length.term)
    if names:
        ranges = [(name, ZERO.term, n.term) for name, n in zip(names, indices.shape, strict=True)]
        failures = Reduce("sum", tuple(ranges), TRUE, failures, "int64")
    active().require(build("n == 0", n=failures), [index])


def _read(array: Array, subscripts: Sequence[Term], shape: Shape, keys: Sequence[View]) -> View:
    graph, table = active(), array.value
    table = table if table.tensor.is_input else graph.stored(table)
    element: Term = table.element
    if table.tensor.shape:
        element = gather(table.tensor, compose(table.element.subscripts, subscripts))
    return graph.define("gather", table.type, shape, element, [table, *keys])
