"""The functions of `scipy.special` that reduce along an axis, in NumPy's terms.

SciPy's own turn their arguments into plain arrays. These can be traced, or read as the library is.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np


def softmax(x: Any, axis: Any = None) -> Any:
    powers = _stored(np.exp(x - np.max(x, axis, keepdims=True)))
    return powers / np.sum(powers, axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = x - _shift(x, axis, True)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    kind = np.result_type(a, 1.0) if b is None else np.result_type(a, b, 1.0)
    a = np.astype(a, kind) if b is None else np.where(b == 0, -np.inf, np.astype(a, kind))
    powers = np.exp(a - _shift(a, axis, True))
    total = np.sum(powers if b is None else b * powers, axis, keepdims=keepdims)
    if return_sign:
        return np.log(np.abs(total)) + _shift(a, axis, keepdims), np.sign(total)
    return np.log(total) + _shift(a, axis, keepdims)


def _shift(x: Any, axis: Any, keepdims: Any) -> Any:
    """The greatest element, unless taking that away would turn an infinity into NaN."""
    top = np.max(x, axis, keepdims=keepdims)
    return np.where(np.isfinite(top), top, 0)


def _stored(x: Any) -> Any:
    """The library would compute it again for each use."""
    out = np.empty_like(x)
    out[...] = x
    return out


def override(function: object) -> Callable[..., Any] | None:
    """By its name, since importing SciPy takes long."""
    if type(function) is FunctionType and str(function.__module__).startswith("scipy.special."):
        own = {each.__name__: each for each in (softmax, log_softmax, logsumexp)}
        return own.get(function.__name__)
    return None
