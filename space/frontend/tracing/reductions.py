"""Sums, extremes and the statistics that are built from them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from space.frontend.terms.nodes import (
    TRUE,
    Reduce,
    symbol,
)
from space.frontend.terms.operations import operation
from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import HANDLERS, implements
from space.frontend.tracing.extents import ONE, ZERO, Shape, product
from space.frontend.tracing.graph import Refusal, View, active, axes
from space.frontend.tracing.operands import as_array, as_view, cast, literal
from space.frontend.tracing.scalar import Scalar, as_size, look
from space.ir.types import accumulator_type, computed_in, dtype_kind

_WIDENING = ("sum", "prod")
_UFUNCS = {
    **{"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"},
    **{"any": "logical_or", "all": "logical_and"},
}


def reduce_view(function: str, view: View, over: Sequence[int]) -> View:
    """Reduce some axes away. The result has the view's type, unless it is a position."""
    graph, reduced = active(), tuple(view.shape[axis] for axis in over)
    kept = [axis for axis in range(len(view.shape)) if axis not in over]
    shape = tuple(view.shape[axis] for axis in kept)
    names = dict(zip(kept, axes(len(kept)), strict=True))
    names |= {axis: symbol(f"#reduced{n}") for n, axis in enumerate(over)}
    type = "int64" if function.startswith("arg") else view.type
    if not over:
        return literal(0, type) if function.startswith("arg") else view
    if function not in _WIDENING and graph.is_empty(reduced):
        raise Refusal(f"An axis of length 0 has no {function}.")
    if type == "bool" and function in _WIDENING:
        if graph.is_empty(reduced):
            graph.pin(product(reduced))
            return literal(function == "prod", type).at((), shape)
        function = "max" if function == "sum" else "min"
    ranges = tuple((f"#reduced{n}", ZERO.term, size.term) for n, size in enumerate(reduced))
    term = view.at([names[axis] for axis in range(len(view.shape))], ())
    wide = accumulator_type(function, type)
    value = Reduce(function, ranges, TRUE, term.element, wide)
    return graph.define(
        function,
        type,
        shape,
        value if wide == type else operation(type, value),
        [term],
        own_line=True,
    )


def _reduce(
    function: str, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Array:
    array = as_array(a)
    if function in ("any", "all"):
        function, dtype = "sum" if function == "any" else "prod", "bool"
    elif dtype is None:
        dtype = (
            accumulator_type(function, array.dtype.name) if function in _WIDENING else array.dtype
        )
    over = _reduced_axes(array, axis)
    result = reduce_view(function, as_view(array, dtype), over)
    if not keepdims:
        return Array.of(result)
    indices = [index for n, index in enumerate(axes(array.ndim)) if n not in over]
    shape = tuple(ONE if n in over else size for n, size in enumerate(array.sizes))
    return Array.of(result.at(indices, shape))


def _reduce_without_dtype(
    function: str, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Array:
    return _reduce(function, a, axis, keepdims=keepdims)


def _reduce_method(
    function: str, array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: Any = False
) -> Array:
    return _reduce(function, array, axis, dtype, keepdims=keepdims)


def _reduced_axes(array: Array, axis: Any) -> list[int]:
    if axis is None or (not array.ndim and look(axis) in (0, -1)):
        return list(range(array.ndim))
    return sorted(normalize_axis_tuple(axis, array.ndim))


def _count(array: Array, axis: Any) -> Any:
    shape: Shape = tuple(array.sizes[n] for n in _reduced_axes(array, axis))
    return Scalar.of(product(shape))


for _function in _WIDENING:
    HANDLERS[_function] = partial(_reduce, _function)
for _function in ("max", "min", "any", "all", "argmax", "argmin"):
    HANDLERS[_function] = partial(_reduce_without_dtype, _function)
HANDLERS["amax"], HANDLERS["amin"] = HANDLERS["max"], HANDLERS["min"]
for _function, _ufunc in _UFUNCS.items():
    HANDLERS[f"{_ufunc}.reduce"] = partial(_reduce_method, _function)


@implements("mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Array:
    array = as_array(a)
    if dtype is None:
        dtype = array.dtype if dtype_kind(array.dtype) in "fc" else "float64"
    return _divided(_reduce("sum", array, axis, dtype, keepdims=keepdims), _count(array, axis))


def _divided(total: Array, count: Any) -> Array:
    """In the total's type, which as a half float could not hold the count."""
    type = total.dtype.name
    return Array.of(cast((Array.of(cast(total.value, computed_in(type))) / count).value, type))


@implements("average")
def average(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return mean(a, axis, keepdims=keepdims)


def squared_size(array: Any) -> Any:
    if array.dtype.kind == "c":
        return np.square(array.real) + np.square(array.imag)
    return np.square(array)


@implements("var")
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    array = as_array(a)
    deviations = array - mean(array, axis, dtype, keepdims=True)
    total = _reduce("sum", squared_size(deviations), axis, dtype, keepdims=keepdims)
    count, lost = _count(array, axis), look(ddof)
    freedom, is_positive = count - lost, active().is_ordered(math.floor(lost) + 1, as_size(count))
    return _divided(total, freedom if is_positive else 0 * look(freedom))


@implements("std")
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    variance = var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    return np.sqrt(variance).astype(variance.dtype)


@implements("ptp")
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce("max", a, axis, keepdims=keepdims) - _reduce("min", a, axis, keepdims=keepdims)


@implements("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return _reduce("sum", Array.of(as_view(a, "bool")), axis, keepdims=keepdims)


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array, order = as_array(x), look(ord)
    array = array if array.dtype.kind in "fc" else array.astype("float64")
    rank = len(_reduced_axes(array, axis))
    over = {"axis": axis, "keepdims": keepdims}
    if order is None or (order, rank) in ((2, 1), ("fro", 2)):
        return np.sqrt(squared_size(array).sum(**over))
    if rank != 1 or order == 0:
        raise Refusal(
            f"np.linalg.norm cannot be traced with ord={order!r} over {rank} axes. "
            "Write it with abs, sum and max."
        )
    if order in (np.inf, -np.inf):
        return _reduce("max" if order > 0 else "min", abs(array), **over)
    if order == 1:
        return abs(array).sum(**over)
    return (abs(array) ** order).sum(**over) ** (1 / order)
