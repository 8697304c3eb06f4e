"""The table of element types, and their promotion.

Everywhere else, a type is the name of its NumPy dtype.
"""

from abc import ABC
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from math import inf
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from space.errors import InputError


@dataclass(frozen=True, slots=True)
class ElementType:
    kind: Literal["float", "bool", "signed", "unsigned"]
    bytes: int
    limits: tuple[int | float, int | float]  # the least and the greatest value
    llvm: str  # in a register
    stored: str  # LLVM's type in memory and in a C function's arguments
    accumulator: str  # in which NumPy computes a sum or a product of many


def _integer(bits: int, signed: bool) -> ElementType:
    least = -(2 ** (bits - 1)) if signed else 0
    span, llvm = (least, least + 2**bits - 1), f"i{bits}"
    if signed:
        return ElementType("signed", bits // 8, span, llvm, llvm, "int64")
    return ElementType("unsigned", bits // 8, span, llvm, llvm, "uint64")


# Storage types: a stage loads, stores, selects and casts them, and computes in float32.
HALVES = ("float16", "bfloat16")
TYPES = {
    "float32": ElementType("float", 4, (-inf, inf), "float", "float", "float32"),
    "float64": ElementType("float", 8, (-inf, inf), "double", "double", "float64"),
    **{name: ElementType("float", 2, (-inf, inf), "i16", "i16", name) for name in HALVES},
    "bool": ElementType("bool", 1, (0, 1), "i1", "i8", "int64"),
    **{f"int{bits}": _integer(bits, signed=True) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": _integer(bits, signed=False) for bits in (8, 16, 32, 64)},
}
# Only arguments and the front ends have these. Stages have their parts.
PARTS = {"complex64": "float32", "complex128": "float64"}
_FLOATS = {name for name, type in TYPES.items() if type.kind == "float"}
_INTEGERS = {name for name, type in TYPES.items() if type.kind in ("signed", "unsigned")}


class _BFloat16(ABC):  # noqa: B024
    """For `isinstance`. ml_dtypes' scalars are no `np.number`, and it is slow to import."""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return kind.__name__ == "bfloat16" and issubclass(kind, np.generic)


if TYPE_CHECKING:
    BFloat16 = np.floating
    NumpyNumber = np.number
else:
    BFloat16, NumpyNumber = _BFloat16, np.number | _BFloat16


def import_type(type: str) -> None:
    """Make sure that NumPy knows the name."""
    if type == "bfloat16":
        try:
            import_module("ml_dtypes")
        except ImportError:
            raise InputError("bfloat16 needs another package. Run pip install ml_dtypes.") from None


def computed_in(type: str) -> str:
    return "float32" if type in HALVES else type


def dtype_kind(dtype: np.dtype[Any]) -> str:
    """NumPy's letter, with "f" for bfloat16 too."""
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def is_float(type: str) -> bool:
    return type in _FLOATS


def is_complex(type: str) -> bool:
    return type in PARTS


def is_integer(type: str) -> bool:
    """Whether it is a signed or an unsigned integer. A bool is neither."""
    return type in _INTEGERS


def is_signed(type: str) -> bool:
    return type in TYPES and TYPES[type].kind == "signed"


def size_of(type: str) -> int:
    """The bytes that one element takes."""
    return 2 * size_of(PARTS[type]) if type in PARTS else TYPES[type].bytes


def limits(type: str) -> tuple[int | float, int | float]:
    """The least and the greatest value of a type, or of its parts."""
    return TYPES[PARTS.get(type, type)].limits


def fits(number: int | float, type: str) -> bool:
    least, greatest = limits(type)
    return least <= number <= greatest


def holds_all(wide: str, narrow: str) -> bool:
    """Whether one type's limits include another's."""
    return all(fits(end, wide) for end in limits(narrow))


@cache
def promote(*kinds: tuple[str, bool]) -> str:
    """The type in which values meet, by NumPy's rule. Each is a type and whether it is weak.

    A weak value is a Python number, and takes the type of the NumPy value that it meets.
    """
    examples = {"bool": False, "int64": 0, "float64": 0.0, "complex128": 0j}
    return np.result_type(*[examples[type] if weak else type for type, weak in kinds]).name


def accumulator_type(reduction: str, type: str) -> str:
    """The type that a reduction computes in: sums and products of integers widen to 64 bits."""
    return type if reduction in ("min", "max") or type in PARTS else TYPES[type].accumulator


def is_plain_array(array: object) -> bool:
    """Whether its class leaves indexing and arithmetic as they are for NumPy's arrays."""
    methods = ("__getitem__", "__setitem__", "__array_ufunc__", "__array_function__", "__mul__")
    own = [kind for kind in type(array).__mro__ if kind.__name__ not in ("ndarray", "memmap")]
    return not any(name in vars(kind) for kind in own for name in methods)
