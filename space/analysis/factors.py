"""A product as the list of its factors, however it is bracketed."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from space.ir.expr import Const, Expr, Op
from space.ir.types import is_float


class Factor(NamedTuple):
    value: Expr
    divides: bool = False


def factors_of(expr: Expr) -> list[Factor]:
    match expr:
        case Op("mul", (left, right)):
            return factors_of(left) + factors_of(right)
        case Op("div", (left, right)):
            return [*factors_of(left), Factor(right, divides=True)]
        case Op("round", (value,)):
            return factors_of(value)
        case Op("neg", (value,), type) if is_float(type):
            return [Factor(Const(-1.0, type)), *factors_of(value)]
    return [Factor(expr)]


def product_of(factors: Sequence[Factor], type: str) -> Expr:
    def times(product: Expr, factor: Factor) -> Expr:
        return Op("div" if factor.divides else "mul", (product, factor.value), type)

    ordered = sorted(factors, key=lambda factor: factor.divides)
    if ordered and not ordered[0].divides:
        return reduce(times, ordered[1:], ordered[0].value)
    one: Expr = Const(1.0 if is_float(type) else 1, type)
    return reduce(times, ordered, one)
