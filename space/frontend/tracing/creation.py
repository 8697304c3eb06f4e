"""Functions that make arrays. NumPy does not offer most of them to other types of array, so the
traced function is given the overrides below in their place."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from space.frontend.terms.operations import operation
from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import HANDLERS, implements
from space.frontend.tracing.graph import active, axes
from space.frontend.tracing.operands import as_array, as_view, common_type, is_traced
from space.frontend.tracing.scalar import (
    Scalar,
    as_shape,
    as_size,
    compute,
    depend_on_count,
    look,
    peek,
)

HANDLERS["result_type"] = lambda *values: np.result_type(
    *[value.dtype if isinstance(value, Array) else peek(value) for value in values]
)


def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    value = as_view(fill_value, common_type(fill_value) if dtype is None else dtype)
    return Array.of(active().broadcast_to(value, as_shape(shape)), is_scalar=False)


@implements("full_like")
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    like = as_array(a)
    shape, dtype = like.shape if shape is None else shape, like.dtype if dtype is None else dtype
    return full(shape, fill_value, dtype)


def _filled(value: int, shape: Any, dtype: Any = None, order: str = "C") -> Array:
    return full(shape, value, np.dtype(dtype))


def _filled_like(value: int, a: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, value, dtype, shape=shape)


def _converting(function: Callable[..., Any], a: Any, dtype: Any = None, **options: Any) -> Any:
    if not is_traced(a) or options.keys() - {"copy"}:
        return function(a, dtype, **options)
    array = as_array(a)
    copies = options.get("copy", function is np.array)
    if copies or array.is_scalar or (dtype is not None and array.dtype != dtype):
        array = Array.of(as_view(array, array.dtype if dtype is None else dtype), is_scalar=False)
    if function is np.ascontiguousarray:
        return array.reshape(array.shape or 1)
    return array


def _arange(*args: Any, dtype: Any = None) -> Any:
    if len(args) == 2 and depend_on_count(*args):
        start, stop = map(as_size, args)
        if active().is_ordered(start, stop):
            values = operation("int64", operation("add", *axes(1), start.term))
            positions = active().define("arange", "int64", (stop - start,), values)
            return Array.of(as_view(Array.of(positions), dtype or "int64"))
    if len(args) != 1 or type(args[0]) is not Scalar or type(peek(args[0])) is not int:
        return np.arange(*map(look, args), dtype=dtype)
    if not active().is_ordered(0, as_size(args[0])):
        return np.arange(look(args[0]), dtype=dtype)
    positions = active().define(
        "arange", "int64", (as_size(args[0]),), operation("int64", *axes(1))
    )
    return Array.of(as_view(Array.of(positions), dtype or "int64"))


@implements("linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    """Between ends that are not traced, it is a constant."""
    if not (isinstance(start, Array) or isinstance(stop, Array)):
        return np.linspace(*map(look, (start, stop, num, endpoint, retstep, dtype, axis)))
    count, type = operator.index(num), common_type(start, stop, 1.0)
    if count < 0:
        raise ValueError(f"the number of samples, {count}, is negative.")
    first, last = (Array.of(as_view(end, type)) for end in (start, stop))
    span, steps = last - first, count - bool(endpoint)
    step = span / steps if steps > 0 else np.nan
    positions = active().define("arange", "int64", as_shape(count), operation("int64", *axes(1)))
    times = Array.of(positions).astype(type)[(..., *[None] * span.ndim)]
    samples = times * (step if steps > 0 else span) + first
    if endpoint and count > 1:
        samples[-1] = last
    samples = np.moveaxis(samples, 0, look(axis))
    if dtype is not None:
        samples = (np.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    return (samples, step) if retstep else samples


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Array) and value.ndim else len(value)


OVERRIDES: dict[Callable[..., Any], Callable[..., Any]] = {
    np.full: full,
    np.arange: _arange,
    len: _len,
}
for _name, _value in (("zeros", 0), ("ones", 1), ("empty", 0)):
    OVERRIDES[getattr(np, _name)] = partial(_filled, _value)
    HANDLERS[f"{_name}_like"] = partial(_filled_like, _value)
for _function in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray):
    OVERRIDES[_function] = partial(_converting, _function)
for _name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "erf", "pow"):
    OVERRIDES[getattr(math, _name)] = partial(compute, getattr(math, _name))
