"""Functions of NumPy's and Python's, written in what serial code knows already.

They are never run: each is read in the place of a call, as a helper is. But an array expression
that is given a name here is not stored, so each use of the name computes it again.
"""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[..., Any]
LIBRARY: dict[Any, Function] = {}


def stands_for(*functions: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LIBRARY.update(dict.fromkeys(functions, function))
        return function

    return register


def writes_nothing(function: Function) -> Function:
    """For a helper. An array expression that comes before its call need not then be stored."""
    return stands_for(function)(function)


@writes_nothing
def wide_type(dtype: Any) -> Any:
    """float32 for a half float, whose range is too small for a total or a count."""
    is_half = np.dtype(dtype).kind in "fV" and np.dtype(dtype).itemsize == 2
    return np.dtype(np.float32 if is_half else dtype)


# Making arrays


@stands_for(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    out = np.empty(shape, np.asarray(fill_value).dtype if dtype is None else dtype)
    out[...] = fill_value
    return out


@stands_for(np.zeros)
def zeros(shape: Any, dtype: Any = float) -> Any:
    return np.full(shape, 0, np.dtype(dtype))


@stands_for(np.ones)
def ones(shape: Any, dtype: Any = float) -> Any:
    return np.full(shape, 1, np.dtype(dtype))


@stands_for(np.empty_like)
def empty_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = np.asarray(a)
    return np.empty(a.shape if shape is None else shape, a.dtype if dtype is None else dtype)


@stands_for(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    out = np.empty_like(a, dtype, shape=shape)
    out[...] = fill_value
    return out


@stands_for(np.zeros_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return np.full_like(a, 0, dtype, shape=shape)


@stands_for(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return np.full_like(a, 1, dtype, shape=shape)


@stands_for(np.eye, np.identity)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (np.arange(N)[:, None] + k == np.arange(N if M is None else M)).astype(dtype)


@stands_for(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    kind = np.result_type(np.asarray(start), np.asarray(stop), np.asarray(step), np.int64)
    if kind.kind != "f":
        return np.asarray(range(start, stop, step), dtype)
    count = max(math.ceil((stop - start) / step), 0)
    kind = np.dtype(dtype)  # NumPy converts the first two, and goes on by their difference
    first, second = np.astype(start, kind), np.astype(np.float64(start) + step, kind)
    return np.asarray(first + np.arange(count) * (np.float64(second) - first), kind)


@stands_for(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None) -> Any:
    kind = np.result_type(start, stop, 1.0)
    start, stop = start * 1.0, stop * 1.0  # a difference of integers could wrap around
    out = np.empty(num, kind)
    out[:] = np.arange(num).astype(kind) * ((stop - start) / max(num - endpoint, 1)) + start
    if endpoint and num > 1:
        out[-1] = stop
    if dtype is not None and np.dtype(dtype).kind in "iu":
        out = np.floor(out)
    return np.asarray(out, dtype)


@stands_for(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0) -> Any:
    if axis is None:
        return np.concatenate([np.ravel(each) for each in arrays])
    parts = [np.moveaxis(np.asarray(each), axis, 0) for each in arrays]
    total, first = sum([len(each) for each in parts]), np.asarray(arrays[0])
    shape = first.shape[:axis] + (total,) + first.shape[axis:][1:]  # noqa: RUF005
    out, at = np.empty(shape, np.result_type(*parts)), 0
    for each in parts:
        if each.shape[1:] != parts[0].shape[1:]:
            raise ValueError("The arrays that are joined have different shapes.")
        np.moveaxis(out, axis, 0)[at : at + len(each)] = each
        at += len(each)
    return out


@stands_for(np.stack)
def stack(arrays: Any, axis: Any = 0) -> Any:
    return np.concatenate([np.expand_dims(each, axis) for each in arrays], axis)


@stands_for(np.vstack)
def vstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_2d(each) for each in tup])


@stands_for(np.hstack)
def hstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_1d(each) for each in tup], int(np.ndim(tup[0]) > 1))


@stands_for(np.column_stack)
def column_stack(tup: Any) -> Any:
    return np.concatenate([x if np.ndim(x) > 1 else np.atleast_2d(x).T for x in tup], 1)


@stands_for(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis)


@stands_for(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    """For one number of repeats."""
    if axis is None:
        return np.repeat(np.ravel(a), repeats, 0)
    a = np.atleast_1d(a)
    before, after = a.shape[:axis], a.shape[axis:][1:]
    out = np.empty((*before, a.shape[axis], repeats, *after), a.dtype)
    out[...] = np.expand_dims(a, len(before) + 1)
    return out.reshape((*before, a.shape[axis] * int(repeats), *after))


@stands_for(np.take)
def take(a: Any, indices: Any, axis: Any = None) -> Any:
    indices = np.asarray(indices)
    if indices.dtype.kind == "b":  # they are 0 and 1 here, and no mask
        indices = indices.astype(np.int64)
    if axis is None:
        return np.ravel(a)[indices]
    before = [slice(None) for _ in np.shape(a)[:axis]]
    return np.copy(np.asarray(a)[(*before, indices)])


@stands_for(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.roll(np.ravel(a), shift, 0).reshape(np.shape(a))
    out = np.empty_like(a)
    source, target = np.moveaxis(a, axis, 0), np.moveaxis(out, axis, 0)
    cut = int(shift) % max(len(source), 1)
    target[cut:] = source[: len(source) - cut]
    target[:cut] = source[len(source) - cut :]
    return out


@stands_for(np.atleast_1d)
def atleast_1d(a: Any) -> Any:
    return np.asarray(a) if np.ndim(a) else np.asarray(a)[None]


@stands_for(np.atleast_2d)
def atleast_2d(a: Any) -> Any:
    return np.asarray(a) if np.ndim(a) > 1 else np.atleast_1d(a)[None]


def flatten(a: Any) -> Any:
    return np.array(a).ravel()


def fill(a: Any, value: Any) -> None:
    a[...] = value


# Elements


@stands_for(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    a = np.asarray(a) if isinstance(a, (list, tuple)) else a
    if a_min is not None and a_max is not None and np.result_type(a).kind == "V":
        a = np.astype(a, np.float32)  # NumPy's has no loop for bfloat16
    if np.result_type(a).kind in "iu":  # NumPy takes a bound that the type cannot reach
        most = min(np.iinfo(np.result_type(a)).max, (1 << 63) - 1)
        a_min = max(a_min, np.iinfo(np.result_type(a)).min) if isinstance(a_min, int) else a_min
        a_max = min(a_max, most) if isinstance(a_max, int) else a_max
    low = np.copy(a) if a_min is None else np.maximum(a, a_min)
    return low if a_max is None else np.minimum(low, a_max)


@stands_for(np.round, np.around)
def round_(a: Any, decimals: Any = 0) -> Any:
    if np.result_type(a).kind in "iu" and decimals >= 0:
        return np.copy(a)
    scale = 10.0 ** abs(decimals)
    found = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    return np.astype(found, np.result_type(a))


@stands_for(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    b = b * 1.0  # a difference of integers could wrap around
    return (np.abs(a - b) <= atol + rtol * np.abs(b)) & np.isfinite(b) | (a == b)


def divmod_(x: Any, y: Any) -> Any:
    return x // y, x % y


LIBRARY |= {
    np.logical_and: lambda a, b: np.not_equal(a, 0) & np.not_equal(b, 0),
    np.logical_or: lambda a, b: np.not_equal(a, 0) | np.not_equal(b, 0),
    np.logical_xor: lambda a, b: np.not_equal(a, 0) ^ np.not_equal(b, 0),
    np.logical_not: lambda a: np.equal(a, 0),
    np.fmax: lambda a, b: np.where((a >= b) | (b != b), a, b),
    np.fmin: lambda a, b: np.where((a <= b) | (b != b), a, b),
    np.allclose: lambda a, b, rtol=1e-5, atol=1e-8: bool(np.isclose(a, b, rtol, atol).all()),
    np.isscalar: lambda a: isinstance(a, (int, float, complex, np.generic)),
    np.flipud: lambda m: m[::-1],
    np.fliplr: lambda m: m[:, ::-1],
    np.ptp: lambda a, axis=None: np.max(a, axis) - np.min(a, axis),
    np.count_nonzero: lambda a, axis=None: np.sum(np.not_equal(a, 0), axis),
    np.outer: lambda a, b: np.multiply.outer(np.ravel(a), np.ravel(b)),
    np.vdot: lambda a, b: np.dot(np.conjugate(np.ravel(a)), np.ravel(b)),
    np.trace: lambda a: np.sum(_diagonal(a), 0),
    np.tril: lambda m, k=0: np.where(_offsets(m) <= k, m, np.zeros((), m.dtype)),
    np.triu: lambda m, k=0: np.where(_offsets(m) >= k, m, np.zeros((), m.dtype)),
    cmath.rect: lambda r, phi: complex(r * math.cos(phi), r * math.sin(phi)),
}


@stands_for(np.logaddexp)
def logaddexp(a: Any, b: Any) -> Any:
    kind = np.result_type(np.exp(np.maximum(a, b)))
    a, b = np.astype(a, kind), np.astype(b, kind)
    return np.where(a == b, a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-np.abs(a - b))))


def _offsets(m: Any) -> Any:
    return np.arange(m.shape[-1]) - np.arange(m.shape[-2:][0])[:, None]


def _diagonal(a: Any) -> Any:
    at = np.arange(min(a.shape[0], a.shape[1]))
    return a[at, at]


# Products


@stands_for(np.matmul)
def matmul(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError("The inner dimensions of this product differ.")
    kind = np.result_type(a, b)
    kind = wide_type(kind) if kind.kind == "V" else kind  # NumPy's has no loop for bfloat16
    if b.ndim == 1:
        return np.sum(a * b, -1, kind)
    if a.ndim == 1:
        return np.sum(a[:, None] * b, -2, kind)
    return np.sum(a[..., None] * b[..., None, :, :], -2, kind)


@stands_for(np.dot)
def dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.asarray(a) * np.asarray(b)
    if np.ndim(a) > 1 and np.ndim(b) > 2:
        return np.tensordot(a, b, (-1, -2))  # which is refused
    return np.astype(np.matmul(a, b), np.result_type(np.asarray(a), np.asarray(b)), copy=False)


@stands_for(np.linalg.norm)
def norm(x: Any, *, axis: Any = None, keepdims: Any = False) -> Any:
    size = np.abs(x) if np.result_type(x).kind == "c" else np.asarray(x) * 1.0
    return np.sqrt(np.sum(size * size, axis, keepdims=keepdims))


@stands_for(np.cross)
def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("A cross product is compiled for vectors of 3 elements.")
    out = np.empty_like(a * b)
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        out[..., i] = a[..., j] * b[..., k] - a[..., k] * b[..., j]
    return out
