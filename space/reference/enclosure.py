"""Interval arithmetic that holds every value a right kernel may compute.

Rounding is monotonic, so the ends are computed in the formula's own types, and a value that every
schedule rounds alike stays a single point. Intervals widen only where schedules may differ: in
math functions, in a product that may fuse with an add, and in the order of a reduction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from space.ir.expr import MATH, Op
from space.ir.types import dtype_kind, is_float, limits
from space.reference.evaluate import operate
from space.reference.grid import Array

MATH_ULPS = 6  # 4 for the kernel, and 2 for NumPy's own error and the rounding of the bound


@dataclass(frozen=True)
class Enclosure:
    """Both ends are NaN where the value is. The whole range of a float type includes NaN."""

    low: Array
    high: Array  # the same object as `low` if every element is a point

    @property
    def ends(self) -> tuple[Array, ...]:
        return (self.low,) if self.low is self.high else (self.low, self.high)

    @property
    def loose(self) -> Array:
        return np.asarray(self.low is not self.high and self.low < self.high)

    @property
    def unknown(self) -> Array:
        least, greatest = limits(self.low.dtype.name)
        if self.low is self.high or (self.low > least).all():
            return np.asarray(False)
        return np.asarray((self.low == least) & (self.high == greatest))

    def forget(self, where: Array) -> "Enclosure":
        """Widen to the type's whole range where `where` holds."""
        if not where.any():
            return self
        least, greatest = np.asarray(limits(self.low.dtype.name), self.low.dtype)
        return Enclosure(np.where(where, least, self.low), np.where(where, greatest, self.high))


def point(values: Array) -> Enclosure:
    return Enclosure(values, values)


def pick(condition: Array, then: Enclosure, otherwise: Enclosure) -> Enclosure:
    low = np.where(condition, then.low, otherwise.low)
    if len(then.ends) == len(otherwise.ends) == 1:
        return point(low)
    return Enclosure(low, np.where(condition, then.high, otherwise.high))


def hull(values: Sequence[Array]) -> Enclosure:
    """Around several candidates. If only some of them are NaN, nothing is known."""
    if len(values) == 1:
        return point(values[0])
    low, high = np.asarray(reduce(np.minimum, values)), np.asarray(reduce(np.maximum, values))
    if dtype_kind(low.dtype) != "f" or not (some := np.isnan(low)).any():
        return Enclosure(low, high)
    return Enclosure(low, high).forget(some & ~np.isnan(reduce(np.fmax, values)))


def widen(value: Enclosure, ulps: int) -> Enclosure:
    info = np.finfo(value.low.dtype)
    shrink, grow, tiny = 1 - ulps * info.eps, 1 + ulps * info.eps, ulps * info.smallest_subnormal
    low = np.minimum(value.low * shrink, value.low * grow) - tiny
    high = np.maximum(value.high * shrink, value.high * grow) + tiny
    # An infinity may be an overflow that another rounding just avoids.
    return Enclosure(np.minimum(low, info.max * shrink), np.maximum(high, info.min * shrink))


def is_whole(value: Enclosure) -> Array:
    return np.asarray((value.low == value.high) & (value.low == np.floor(value.low)))


def whole_limit(type: str) -> float:
    """Below this, a float type holds every whole number."""
    return 2.0 ** (np.finfo(type).nmant + 1)


def enclose(op: Op, args: Sequence[Enclosure]) -> Enclosure:
    if op.name == "select":
        condition, then, otherwise = args
        chosen = [pick(end, then, otherwise) for end in condition.ends]
        return chosen[0] if len(chosen) == 1 else hull([*chosen[0].ends, *chosen[1].ends])
    if op.name == "ne" and op.args[0] == op.args[1]:  # the test for NaN
        return point(np.asarray(np.isnan(args[0].low))).forget(args[0].unknown)
    if op.name == "bitcast":
        return _reinterpreted(op, args[0])
    corners = product(*[arg.ends for arg in args])
    result = hull([operate(op.name, op.type, corner) for corner in corners])
    if not is_float(op.args[0].type):
        return result.forget(_integer_doubt(op, args))
    if op.name in ("abs", "cosh") and len(result.ends) > 1:
        least = 0 if op.name == "abs" else 1
        result = Enclosure(np.where(_spans_zero(args[0]), least, result.low), result.high)
    if op.name in ("sin", "cos") and len(result.ends) > 1:
        bulge = np.square(args[0].high - args[0].low)  # more than the curve strays from its chord
        result = Enclosure(result.low - bulge, result.high + bulge).forget(bulge > 1)
    if op.name in MATH:
        result = _widen_math(op.name, result)
    doubts = [_float_doubt(op, args), *[arg.unknown for arg in args]]
    return result.forget(np.asarray(reduce(np.logical_or, doubts)))


def _reinterpreted(op: Op, value: Enclosure) -> Enclosure:
    """Only a point has known bits, and neither a NaN's payload nor a zero's sign is fixed."""
    doubt = value.loose
    if is_float(op.args[0].type):
        doubt = doubt | np.isnan(value.low) | (value.low == 0)
    return point(operate(op.name, op.type, [value.low])).forget(np.asarray(doubt))


def _widen_math(name: str, value: Enclosure) -> Enclosure:
    wide = widen(value, MATH_ULPS)
    return (
        Enclosure(np.maximum(wide.low, 0), wide.high) if name in ("exp", "exp2", "erfc") else wide
    )


def _spans_zero(value: Enclosure) -> Array:
    return np.asarray((value.low <= 0) & (value.high >= 0))


def _overlap(left: Enclosure, right: Enclosure) -> Array:
    return np.asarray((left.low <= right.high) & (right.low <= left.high))


def _float_doubt(op: Op, args: Sequence[Enclosure]) -> Array:
    """Where the results at the operands' ends do not bound the others."""
    left, right = args[0], args[-1]
    match op.name:
        case "div" | "floordiv":
            return _spans_zero(right)  # even a point: the sign of a zero depends on the schedule
        case "mod" if (left.loose | right.loose).any():
            quotients = [a // b for a, b in product(left.ends, right.ends)]
            jumps = hull(quotients).loose | _spans_zero(right) | np.isinf(left.high - left.low)
            return np.asarray(jumps)
        case "pow":
            at_zero = _spans_zero(left) & (left.loose | (right.low < 0))
            return np.asarray(at_zero | ((left.low <= 0) & (right.loose | np.isinf(left.low))))
        case "copysign":
            return np.asarray(
                _spans_zero(right) | np.isnan(right.low) | (left.loose & _spans_zero(left))
            )
        case "atan2":  # it jumps across the negative axis
            return np.asarray(_spans_zero(left) & (right.low <= 0))
        case "tan":  # it rises, except across a pole
            falls = operate("tan", op.type, [left.low]) > operate("tan", op.type, [left.high])
            return np.asarray(falls | (left.high - left.low > 1))
        case "eq" | "ne":
            return np.asarray((left.loose | right.loose) & _overlap(left, right))
        case "cast" if op.type == "bool":
            return np.asarray(left.loose & _spans_zero(left))
        case "cast" if not is_float(op.type):
            least, greatest = limits(op.type)
            low, high = (np.trunc(end.astype(np.float64)) for end in (left.low, left.high))
            return np.asarray(~((low >= float(least)) & (high < float(greatest + 1))))
    return np.asarray(False)


def _integer_doubt(op: Op, args: Sequence[Enclosure]) -> Array:
    """The same for integers and bools, which are loose only after a close call between floats."""
    left, right = args[0], args[-1]
    loose = left.loose | right.loose
    if op.name == "pow":
        return np.asarray(loose | (right.low < 0))
    if op.name in ("min", "max", "lt", "le") or op.args[0].type == "bool" or is_float(op.type):
        return np.asarray(False)
    if op.name == "cast" and op.type != "bool":
        least, greatest = limits(op.type)
        return np.asarray(loose & ((left.low < least) | (left.high > greatest)))
    return np.asarray(loose)
