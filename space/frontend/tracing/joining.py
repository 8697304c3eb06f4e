"""Functions that put a new array together from pieces, by tests of its indices."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from space.frontend.terms.nodes import (
    TRUE,
    Term,
)
from space.frontend.terms.operations import build, operation
from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import implements
from space.frontend.tracing.extents import ONE, ZERO, extents
from space.frontend.tracing.graph import Refusal, active, axes, type_name
from space.frontend.tracing.operands import as_array, as_view, chosen
from space.frontend.tracing.scalar import as_shape, as_size, is_number, look

_BORDERS = {"constant": "i", "edge": "min(max(i, 0), n - 1)", "wrap": "i % n"}


@implements("concatenate")
def concatenate(arrays: Any, axis: Any = 0) -> Array:
    graph, parts = active(), list(map(as_array, arrays))
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    type = type_name(np.result_type(*[part.dtype for part in parts]))
    first, rank = parts[0].sizes, parts[0].ndim
    along, end = normalize_axis_index(axis, rank), ZERO
    tests, views = [], []
    for part in parts:
        others = [pair for k, pair in enumerate(zip(first, part.sizes, strict=False)) if k != along]
        if part.ndim != rank or any(one.value != other.value for one, other in others):
            raise Refusal(
                f"The shapes {extents(first)} and {extents(part.sizes)} cannot be joined "
                f"along axis {along}."
            )
        for one, other in others:
            graph.equate(one, other)
        indices = list(axes(rank))
        indices[along] = operation("sub", indices[along], end.term)
        views.append(as_view(part, type).at(indices, ()))
        end += part.sizes[along]
        tests.append(operation("lt", axes(rank)[along], end.term))
    value: Term = views[-1].element
    for test, view in reversed(list(zip(tests[:-1], views, strict=False))):
        value = operation("select", test, view.element, value)
    shape = (*first[:along], end, *first[along + 1 :])
    return Array.of(graph.define("joined", type, shape, value, views, own_line=True))


@implements("stack")
def stack(arrays: Any, axis: Any = 0) -> Array:
    return concatenate([np.expand_dims(as_array(each), axis) for each in arrays], axis)


@implements("hstack")
def hstack(tup: Any) -> Array:
    parts = [_at_least(1, each) for each in tup]
    return concatenate(parts, min(1, parts[0].ndim - 1))


@implements("vstack")
def vstack(tup: Any) -> Array:
    return concatenate([_at_least(2, each) for each in tup])


@implements("column_stack")
def column_stack(tup: Any) -> Array:
    return concatenate([each if np.ndim(each) > 1 else _at_least(2, each).T for each in tup], 1)


@implements("repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    if not is_number(repeats) or look(repeats) < 0:
        raise Refusal("np.repeat can be traced with one count, of 0 or more, for all elements.")
    array = as_array(a) if axis is not None else as_array(a).ravel()
    along, count = normalize_axis_index(axis or 0, array.ndim), as_size(look(repeats))
    indices, shape = list(axes(array.ndim)), list(array.sizes)
    indices[along] = build("i // n", i=indices[along], n=max(1, count.value))
    shape[along] *= count
    return Array.of(array.value.at(indices, tuple(shape)))


@implements("tile")
def tile(A: Any, reps: Any) -> Array:
    counts = as_shape(reps)
    array = _at_least(len(counts), A)
    counts = (ONE,) * (array.ndim - len(counts)) + counts
    indices = [
        build("i % max(1, n)", i=i, n=n.term)
        for i, n in zip(axes(array.ndim), array.sizes, strict=True)
    ]
    return Array.of(array.value.at(indices, tuple(map(operator.mul, array.sizes, counts))))


@implements("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = as_array(a)
    if axis is None:
        return roll(array.ravel(), shift, 0).reshape(array.shape)
    indices = list(axes(array.ndim))
    for places, each in np.broadcast(shift, axis):
        along = normalize_axis_index(each, array.ndim)
        if active().is_ordered(1, array.sizes[along]):
            indices[along] = build(
                "(i - a) % n", i=indices[along], a=int(places), n=array.sizes[along].term
            )
    return Array.of(array.value.at(indices, array.sizes))


@implements("pad")
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    source = as_array(array)
    if mode not in _BORDERS or not is_number(constant_values):
        raise Refusal(
            'np.pad can be traced with the modes "edge" and "wrap", or with one constant value.'
        )
    widths = np.broadcast_to(pad_width, (source.ndim, 2)).tolist()
    indices, shape, tests = [], [], list[Term]()
    for axis, size, (before, after) in zip(axes(source.ndim), source.sizes, widths, strict=True):
        if min(before, after) < 0:
            raise Refusal("np.pad takes no negative width. Cut with a slice.")
        if mode != "constant" and (before or after) and active().is_empty((size,)):
            raise Refusal(f"An empty axis cannot be padded in the mode {mode!r}. Use a constant.")
        named = {"i": build("i - a", i=axis, a=before), "n": size.term}
        indices.append(build(_BORDERS[mode], **named) if before or after else axis)
        shape.append(size + before + after)
        tests += [build("0 <= i < n", **named)] if before or after else []
    inside = source.value.at(indices, tuple(shape))
    if mode != "constant":
        return Array.of(inside)
    return Array.of(
        chosen("padded", tests or [TRUE], inside, as_view(constant_values, inside.type))
    )


@implements("tril")
def tril(m: Any, k: Any = 0) -> Array:
    return _triangle(as_array(m), "<=", k)


@implements("triu")
def triu(m: Any, k: Any = 0) -> Array:
    return _triangle(as_array(m), ">=", k)


@implements("diag")
def diag(v: Any) -> Any:
    if np.ndim(v) not in (1, 2):
        raise Refusal("np.diag takes an array of rank 1 or 2.")
    return np.diagonal(v) if np.ndim(v) == 2 else _triangle(as_array(v), "==", 0)


@implements("diff")
def diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    array: Any = as_array(a)
    before = (slice(None),) * normalize_axis_index(axis, array.ndim)
    for _ in range(look(n)):
        later, earlier = array[(*before, slice(1, None))], array[(*before, slice(-1))]
        array = later != earlier if array.dtype == bool else later - earlier
    return array


def _triangle(array: Any, comparison: str, offset: Any) -> Array:
    view = as_array(np.broadcast_to(array, array.shape * 2) if array.ndim == 1 else array).value
    row, column = axes(len(view.shape))[-2:]
    test = build(f"j - i {comparison} k", j=column, i=row, k=as_size(offset).term)
    return Array.of(chosen("triangle", [test], view, as_view(0, view.type), own_line=False))


def _at_least(rank: int, value: Any) -> Any:
    array = as_array(value)
    return array[(None,) * (rank - array.ndim) + (...,)]
