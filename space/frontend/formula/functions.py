"""The functions of one value that a formula can call, apart from the casts."""

from collections.abc import Callable
from functools import partial
from math import inf

from space.frontend.formula.operators import FLOAT_FUNCTIONS, apply, compare, select
from space.frontend.formula.values import Value, from_number
from space.ir.types import TYPES, is_float


def _sign(value: Value) -> Value:
    if not is_float(value.type):
        capped = apply("min", value, from_number(1))
        unsigned = TYPES[value.type].kind == "unsigned"
        return capped if unsigned else apply("max", capped, from_number(-1))
    zero = from_number(0)
    not_positive = select(compare("lt", value, zero), from_number(-1.0), apply("abs", value))
    return select(compare("lt", zero, value), from_number(1.0), not_positive)


UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: partial(apply, name) for name in (*FLOAT_FUNCTIONS, "abs", "floor", "ceil", "trunc")},
    "round": partial(apply, "rint"),
    "sign": _sign,
    "isnan": lambda value: compare("ne", value, value),
    "isinf": lambda value: compare("eq", apply("abs", value), from_number(inf)),
    "isfinite": lambda value: compare("lt", apply("abs", value), from_number(inf)),
}
