"""The library's part that finds positions: of extremes, in a sorted array, and under a mask."""

from typing import Any

import numpy as np

from space.frontend.programs.library import stands_for

stands_for(np.argmin)(lambda a, axis=None: _search(np.less, a, axis))
stands_for(np.argmax)(lambda a, axis=None: _search(np.greater, a, axis))
stands_for(np.flatnonzero)(lambda a: np.nonzero(np.ravel(a))[0])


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
