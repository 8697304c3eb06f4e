"""More of the library: statistics, searches, and Python's functions of a whole sequence."""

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
stands_for(np.argmin)(lambda a, axis=None: _search(np.less, a, axis))
stands_for(np.argmax)(lambda a, axis=None: _search(np.greater, a, axis))
stands_for(np.flatnonzero)(lambda a: np.nonzero(np.ravel(a))[0])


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


def _search(beats: Any, a: Any, axis: Any) -> Any:
    along = np.ravel(a) if axis is None else np.moveaxis(np.asarray(a), axis, -1)
    if along.shape[-1] == 0:
        raise ValueError("An empty array has no least or greatest element.")
    out = np.empty(along.shape[:-1], np.int64)
    for at in np.ndindex(out.shape):
        line = along[at]
        best, where = line[0], 0
        for i in range(1, len(line)):
            value = line[i]
            if beats(value, best) | ((value != value) & (best == best)):  # the first NaN wins
                best, where = value, i
        out[at] = where
    return out if out.ndim else out[()]


@stands_for(np.diff)
def diff(a: Any, *, axis: Any = -1) -> Any:
    along = np.moveaxis(np.asarray(a), axis, 0)
    steps = along[1:] != along[:-1] if along.dtype.kind == "b" else along[1:] - along[:-1]
    return np.moveaxis(steps, 0, axis)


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


@stands_for(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    values = np.asarray(v)
    out = np.empty(values.shape, np.int64)
    for at in np.ndindex(out.shape):
        value, low, high = values[at], 0, len(a)
        while low < high:
            middle = low + (high - low) // 2
            x, y = (a[middle], value) if side == "left" else (value, a[middle])
            if ((x < y) | ((y != y) & (x == x))) == (side == "left"):  # NaN sorts last
                low = middle + 1
            else:
                high = middle
        out[at] = low
    return out if out.ndim else out[()]


@stands_for(np.nonzero)
def nonzero(a: Any) -> Any:
    mask = np.not_equal(a, 0)
    count, n = np.sum(mask), 0
    out = np.empty((mask.ndim, count + 1), np.int64)
    for at in np.ndindex(mask.shape):
        for axis, index in enumerate(at):
            out[axis, n] = index
        n += int(mask[at])
    return tuple([out[axis, :count] for axis in range(mask.ndim)])


def compressed(values: Any, mask: Any) -> Any:
    """Every element is written, and then kept or not, since a branch would be mispredicted."""
    count, n = np.sum(mask), 0
    out = np.empty(count + 1, values.dtype)
    for at in np.ndindex(mask.shape):
        out[n] = values[at]
        n += int(mask[at])
    return out[:count]


@stands_for(sum)
def sum_(iterable: Any, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


@stands_for(any)
def any_(iterable: Any) -> Any:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@stands_for(all)
def all_(iterable: Any) -> Any:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def best_of(choose: Any, items: Any) -> Any:
    if len(items) == 0:
        raise ValueError("An empty sequence has no least or greatest item.")
    best = items[0]
    for item in items:
        best = choose(best, item)
    return best


def extend(items: Any, more: Any) -> None:
    for item in more:
        items.append(item)


def repeat(items: Any, pattern: Any, times: Any) -> None:
    for _ in range(times):
        items.extend(pattern)
