"""The library's part for statistics, running totals and histograms."""

from typing import Any

import numpy as np

from space.frontend.programs.library import stands_for, wide_type


def _count(a: Any, axis: Any) -> Any:
    if axis is None:
        return np.size(a)
    count = 1
    for each in axis if isinstance(axis, tuple) else (axis,):
        count *= np.shape(a)[each]
    return count


@stands_for(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a) if isinstance(a, (list, tuple)) else a
    kind = np.result_type(a, 1.0) if dtype is None else dtype
    total = np.sum(a, axis, wide_type(kind), keepdims=keepdims)
    return np.astype(total / _count(a, axis), kind)


@stands_for(np.var)
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    distance = np.abs(a - np.mean(a, axis, keepdims=True))
    total = np.sum(distance * distance, axis, wide_type(distance.dtype), keepdims=keepdims)
    return np.astype(total / max(_count(a, axis) - float(ddof), 0.0), distance.dtype)


@stands_for(np.std)
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


@stands_for(np.nansum)
def nansum(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(np.where(np.isnan(a), 0, a), axis, keepdims=keepdims)


@stands_for(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = np.sum(~np.isnan(a), axis, keepdims=keepdims)
    return np.astype(np.nansum(a, axis, keepdims=keepdims) / count, np.result_type(a, 1.0))


@stands_for(np.nanvar)
def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    distance = np.where(np.isnan(a), 0, np.abs(a - np.nanmean(a, axis, keepdims=True)))
    count = np.sum(~np.isnan(a), axis, keepdims=keepdims) - ddof
    total = np.sum(distance * distance, axis, keepdims=keepdims)
    return np.astype(np.where(count > 0, total / count, np.nan), total.dtype)


@stands_for(np.nanstd)
def nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(np.nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def _ignoring_nan(extreme: Any, worst: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    if np.result_type(a).kind not in "fV":
        return extreme(a, axis, keepdims=keepdims)
    best = extreme(np.where(np.isnan(a), worst, a), axis, keepdims=keepdims)
    return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), np.nan, best)


@stands_for(np.nanmin)
def nanmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _ignoring_nan(np.min, np.inf, a, axis, keepdims)


@stands_for(np.nanmax)
def nanmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _ignoring_nan(np.max, -np.inf, a, axis, keepdims)


stands_for(np.cumsum)(lambda a, axis=None, dtype=None: _scan(np.add, a, axis, dtype))
stands_for(np.cumprod)(lambda a, axis=None, dtype=None: _scan(np.multiply, a, axis, dtype))


def _scan(ufunc: Any, a: Any, axis: Any, dtype: Any) -> Any:
    if axis is None:
        a, axis = np.ravel(a), 0
    out = np.array(a, np.sum(np.zeros((), np.result_type(a))).dtype if dtype is None else dtype)
    along = np.moveaxis(out, axis, -1)
    if axis % out.ndim == out.ndim - 1:
        for at in np.ndindex(along.shape[:-1]):
            line = along[at]
            if len(line):
                total = line[0]
                for i in range(1, len(line)):
                    total = ufunc(total, line[i])
                    line[i] = total
    else:
        for i in range(1, along.shape[-1]):
            along[..., i] = ufunc(along[..., i - 1], along[..., i])
    return out


@stands_for(np.diff)
def diff(a: Any, *, axis: Any = -1) -> Any:
    along = np.moveaxis(np.asarray(a), axis, 0)
    steps = along[1:] != along[:-1] if along.dtype.kind == "b" else along[1:] - along[:-1]
    return np.moveaxis(steps, 0, axis)


@stands_for(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    x, length = np.asarray(x), minlength
    if len(x) > 0:
        if x.min() < 0:
            raise ValueError("bincount takes no negative element.")
        length = max(int(x.max()) + 1, minlength)
    if weights is not None and len(weights) != len(x):
        raise ValueError("The weights and the array have different lengths.")
    out = np.zeros(length, np.int64 if weights is None else np.float64)
    for i in range(len(x)):
        out[np.add(x[i], 0)] += 1 if weights is None else weights[i]  # a bool becomes an integer
    return out


@stands_for(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    """For a number of bins. Near an edge, rounding may put a guess one bin off."""
    x, own = np.ravel(a), None if weights is None else np.ravel(weights)
    if np.shape(weights if own is not None else a) != np.shape(a):
        raise ValueError("The weights and the array have different shapes.")
    low, high = (
        (range[0], range[1]) if range is not None else (x.min(), x.max()) if len(x) else (0, 1)
    )
    kind, spare = np.result_type(low, high, x, 1.0), 0.5 * (low == high)
    first, last = kind.type(low - spare), kind.type(high + spare)
    edges = np.linspace(first, last, bins + 1)
    counts = np.zeros(bins, np.int64 if own is None else float)
    if bins < 1 or not np.isfinite(last - first) or np.any(edges[:-1] >= edges[1:]):
        raise ValueError("The range of a histogram is finite, and has room for its bins.")
    scale = bins / np.float64(last - first)
    margin = 16 * np.finfo(kind).eps * max(abs(first), abs(last)) * scale  # in bins
    for i, value in enumerate(x):
        if first <= value <= last:
            guess = (value - first) * scale
            n = int(guess)
            if abs(guess - n - 0.5) > 0.5 - margin:
                n = min(n, bins - 1)
                n += int(value >= edges[n + 1] and n < bins - 1) - int(value < edges[n])
            counts[n] += 1 if own is None else own[i]
    return counts if own is None else counts.astype(own.dtype), edges
