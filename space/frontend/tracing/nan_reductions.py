"""The reductions that pass over NaN, in terms of the plain ones."""

from functools import partial
from typing import Any

import numpy as np

from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import HANDLERS, implements
from space.frontend.tracing.operands import as_array
from space.frontend.tracing.reductions import squared_size
from space.frontend.tracing.scalar import look
from space.ir.types import dtype_kind


def _replaced(a: Any, value: float, mask: Any = None) -> Any:
    """A copy with this value in place of each NaN, or where the mask holds."""
    array = Array.of(as_array(a).value, is_scalar=False)
    array[array != array if mask is None else mask] = value
    return array


def _may_be_nan(a: Any) -> bool:
    return dtype_kind(as_array(a).dtype) in "fc"


def _count(a: Any, axis: Any, keepdims: Any) -> Any:
    return np.sum(as_array(a) == as_array(a), axis, keepdims=keepdims)


@implements("nansum")
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(_replaced(a, 0), axis, dtype, keepdims=keepdims)


@implements("nanprod")
def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return np.prod(_replaced(a, 1), axis, dtype, keepdims=keepdims)


def _extreme(
    function: Any, loser: float, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    if not _may_be_nan(a):
        return function(as_array(a), axis, keepdims=keepdims)
    best = function(_replaced(a, loser), axis, keepdims=keepdims)
    return np.where(_count(a, axis, keepdims) > 0, best, np.nan)[()]


HANDLERS["nanmax"] = partial(_extreme, np.max, -np.inf)
HANDLERS["nanmin"] = partial(_extreme, np.min, np.inf)


@implements("nanmean")
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    if not _may_be_nan(a):
        return np.mean(as_array(a), axis, dtype, keepdims=keepdims)
    total = nansum(a, axis, dtype, keepdims=keepdims)
    return (total / _count(a, axis, keepdims)).astype(total.dtype)


@implements("nanvar")
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    array = as_array(a)
    if not _may_be_nan(a):
        return np.var(array, axis, dtype, ddof=ddof, keepdims=keepdims)
    deviations = (array - nanmean(a, axis, dtype, keepdims=True)).astype(array.dtype)
    squares = squared_size(_replaced(deviations, 0, array != array))
    total = np.sum(squares, axis, dtype, keepdims=keepdims)
    freedom = _count(a, axis, keepdims) - look(ddof)
    return np.where(freedom > 0, total / freedom, np.nan).astype(total.dtype)[()]


@implements("nanstd")
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    variance = nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    return np.sqrt(variance).astype(variance.dtype)
