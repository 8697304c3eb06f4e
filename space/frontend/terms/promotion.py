"""The types of Python's values, and the type in which several meet: NumPy's choice, or Numba's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.formula.declarations import known_type
from space.frontend.terms.nodes import Number
from space.ir.types import TYPES, is_complex, is_float, promote

Kind = tuple[str, bool]  # a type, and whether it is weak

PYTHON_TYPES: dict[str, type] = {
    "bool": bool,
    "int64": int,
    "float64": float,
    "complex128": complex,
}
# Whether numbers follow Numba, for which nothing is weak and integer operators have 64 bits.
WIDEN = ContextVar("widen", default=False)
# Whether a Python integer is taken to fit any type that it meets. It serves only to guess types.
INTEGERS_FIT = ContextVar("integers_fit", default=False)

_BITWISE = ("bitand", "bitor", "xor", "invert")
_WIDENED = (*_BITWISE, "add", "sub", "mul", "floordiv", "mod", "pow", "neg", "pos", "shl", "shr")


@contextmanager
def widening(widen: bool) -> Iterator[None]:
    token = WIDEN.set(widen)
    try:
        yield
    finally:
        WIDEN.reset(token)


def type_name(dtype: Any) -> str:
    try:
        return _known_name(np.dtype(dtype))
    except TypeError as error:
        raise InputError(f"Python would fail here, with TypeError: {error}.") from None


@lru_cache(64)  # NumPy works a type's name out in Python
def _known_name(dtype: np.dtype[Any]) -> str:
    return known_type(dtype.name)


def number(value: object) -> Number:
    if isinstance(value, np.generic | np.ndarray) and not value.shape:
        item: Any = value.item()
        return Number(item, type_name(value.dtype))
    for name, kind in PYTHON_TYPES.items():
        if isinstance(value, kind):
            return Number(kind(value), name, weak=True)
    raise InputError(f"A value of type {type(value).__name__} is not a number.")


def common_type(*kinds: Kind) -> str:
    return promote(*[(type, weak and not WIDEN.get()) for type, weak in kinds])


def widened_type(operator: str, types: Sequence[str]) -> str:
    """The type to which Numba converts the operands of an operator."""
    type = promote(*[(each, False) for each in types])
    is_inexact = [is_float(each) or is_complex(each) for each in types]
    if operator == "pow" and is_inexact[0] and not is_inexact[1]:
        return types[0]
    stays_bool = type == "bool" and operator in _BITWISE
    if operator not in _WIDENED or stays_bool or any(is_inexact):
        return type
    deciding = types[:1] if operator in ("shl", "shr") else types
    return "uint64" if all(TYPES[each].kind == "unsigned" for each in deciding) else "int64"
