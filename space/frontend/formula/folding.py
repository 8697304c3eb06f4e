"""Constant folding: arithmetic on Python numbers and on indices, done before the kernel runs."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from space.frontend.formula.syntax import SizeError
from space.ir.index import Index, constant, maximum, minimum
from space.parsing import MAX_BITS
from space.reference.evaluate import FUNCTIONS

MAX_COEFFICIENT = 1 << 40  # beyond it an index might overflow, so it is left to wrap as a value
MAX_PIECES = 32

_ON_INTEGERS: dict[str, Callable[..., int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor", "pow")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


def fold_floats(name: str, numbers: Sequence[int | float]) -> float:
    """NumPy's functions give inf and NaN where Python's would raise."""
    with np.errstate(all="ignore"):
        return float(FUNCTIONS[name](*map(float, numbers)))


def fold_integers(name: str, numbers: Sequence[int]) -> int:
    left, right = numbers[0], numbers[-1]
    if name in ("shl", "shr") and right < 0:
        raise SizeError(f"A shift by {right} has no meaning. Shift the other way.")
    explodes = right > MAX_BITS and (name == "shl" or (name == "pow" and abs(left) > 1))
    if explodes or (result := _ON_INTEGERS[name](*numbers)).bit_length() > MAX_BITS:
        raise SizeError("A constant here is too large for any type. Use a smaller one.")
    return result


def fold_indices(name: str, indices: Sequence[Index]) -> Index | None:
    """The result as an index, if it is one."""
    result = _combine(name, indices[0], indices[-1])
    if result is None or len(list(result.pieces())) > MAX_PIECES:
        return None
    numbers = [
        n for index in (result, *indices) for n in (index.const, *dict(index.terms).values())
    ]
    return result if max(map(abs, numbers)) <= MAX_COEFFICIENT else None


def _combine(name: str, left: Index, right: Index) -> Index | None:
    number = None if right.terms else right.const
    match name, number:
        case "add", _:
            return left + right
        case "sub", _:
            return left - right
        case "neg", _:
            return -left
        case "min", _:
            return minimum(left, right)
        case "max", _:
            return maximum(left, right)
        case "abs", _:
            return maximum(maximum(left, -left), constant(0))  # intervals cannot see the 0 alone
        case "mul", int(factor):
            return left * factor
        case "mul", None if not (left.variables() and right.variables()):
            return left * right
        case "pow", 1 | 2 | 3 | 4 if not left.variables():
            return reduce(operator.mul, [left] * right.const)
        case "floordiv" | "mod", None if not right.variables():
            return left // right if name == "floordiv" else left % right
        case "floordiv", int(divisor) if divisor:
            return left // divisor if divisor > 0 else -left // -divisor
        case "mod", int(divisor) if divisor:
            return left % divisor if divisor > 0 else -(-left % -divisor)
        case "shl" | "shr", int(bits) if 0 <= bits < 64:
            return left * (1 << bits) if name == "shl" else left // (1 << bits)
    return None
