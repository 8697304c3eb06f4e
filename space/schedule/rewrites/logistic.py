"""The rewrite that takes `1 + tanh(u)`, as in GELU, from one exponential."""

from __future__ import annotations

from functools import reduce
from math import log, prod

import numpy as np
from numpy.typing import NDArray

from space.analysis.factors import Factor, factors_of, product_of
from space.errors import ScheduleError
from space.ir.expr import Const, Expr, Op, Where
from space.schedule.nest import Nest
from space.schedule.rewrites.decisive import decisive
from space.schedule.rewrites.rewrite import Rewrite
from space.schedule.step import StageName, step

RATE = -2 / log(2)  # exp(-2 u) is exp2(RATE * u)
MODERATE = 2.0**30  # constants within this of 1, either way, are folded with no fear of overflow


@step()
def logistic(nest: Nest, stage: StageName) -> Nest:
    """Divide by 1 + exp(-2 u) in place of multiplying by (1 + tanh(u)) / 2, and fold constants.

    0.5 * x * (1 + tanh(a * (x + b * x**3)))    ->    x / (1 + exp2(x * (c + d * x * x)))
    """
    rewrite = Rewrite.of(nest, stage)
    old = rewrite.stage
    if decisive(nest, old, "tanh"):
        raise ScheduleError(f"A tanh of {stage} is compared, or rounded to a whole number.")
    if (body := _changed(old.body)) == old.body:
        raise ScheduleError(f"{stage} has no 1 + tanh(...).")
    return rewrite.finish(body, old.reduced)


def _changed(expr: Expr) -> Expr:
    match expr:
        case Where(conditions, then, otherwise):
            return Where(conditions, _changed(then), _changed(otherwise))
        case Op(name, args, type):
            quotient = _quotient(expr) if name in ("mul", "add") else None
            return quotient or Op(name, tuple(map(_changed, args)), type)
    return expr


def _quotient(product: Expr) -> Expr | None:
    factors, type = factors_of(product), product.type
    for factor in factors if not any(each.divides for each in factors) else ():
        if angle := _angle(factor.value):
            others = [each.value for each in factors if each is not factor]
            scale = 2 * prod([each.value for each in others if isinstance(each, Const)])
            if not _is_moderate(abs(scale)):
                return None
            rest: list[Expr] = [each for each in others if not isinstance(each, Const)]
            growth = Op("exp2", (_exponent(angle, rest),), type)
            divisor = Op("add", (Const(1.0, type), growth), type)
            above = [_rounded(scale, type)] * (scale != 1) + list(map(_changed, rest))
            return product_of([*map(Factor, above), Factor(divisor, divides=True)], type)
    return None


def _angle(expr: Expr) -> Expr | None:
    """The u of `1 + tanh(u)`."""
    match expr:
        case Op("add", (Const(1), other) | (other, Const(1))):
            match factors_of(other):
                case [(Op("tanh", (angle,)), False)]:
                    return angle
    return None


def _exponent(angle: Expr, values: list[Expr]) -> Expr:
    """RATE * angle; by Horner's rule if it is an odd polynomial in one of the values."""
    type = angle.type
    for x in values:
        if (found := _polynomial(angle, x)) is None or found[::-2].any():
            continue
        if len(found) % 2 == 0 and all(map(_is_moderate, found[::2])):
            square = Op("mul", (_changed(x),) * 2, type)
            terms: list[Expr] = [_rounded(RATE * c, type) for c in found[::2]]
            even = reduce(lambda s, c: Op("add", (c, Op("mul", (s, square), type)), type), terms)
            return Op("mul", (_changed(x), even), type)
    return Op("mul", (_rounded(RATE, type), _changed(angle)), type)


def _polynomial(expr: Expr, x: Expr) -> NDArray[np.floating] | None:
    """Its coefficients, the highest first. They are positive or 0, so no terms cancel."""
    match expr:
        case _ if expr == x:
            return np.array([1.0, 0.0])
        case Const(value) if _is_moderate(value):
            return np.array([float(value)])
        case Op("round", (value,)):
            return _polynomial(value, x)
        case Op("add" | "mul" as name, sides):
            left, right = (_polynomial(side, x) for side in sides)
            if left is not None and right is not None:
                return np.polyadd(left, right) if name == "add" else np.convolve(left, right)
    return None


def _is_moderate(number: float) -> bool:
    return 1 / MODERATE <= number <= MODERATE


def _rounded(number: float, type: str) -> Const:
    return Const(float(np.dtype(type).type(number)), type)
