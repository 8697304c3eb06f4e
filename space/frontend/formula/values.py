"""Numbers in a formula, and NumPy's rules for converting between their types."""

from dataclasses import dataclass
from math import isfinite

import numpy as np

from space.errors import InputError
from space.frontend.formula.syntax import SizeError
from space.ir.expr import (
    Const,
    Expr,
    IndexValue,
    Op,
    Where,
    cast,
    indices_in,
    loads,
    variables,
)
from space.ir.index import Index, constant
from space.ir.types import HALVES, PARTS, fits, is_complex, is_float, is_integer, limits, promote

TRUE, FALSE = Const(1, "bool"), Const(0, "bool")


@dataclass(frozen=True)
class Value:
    """A weak value is a Python number: it takes the type of the NumPy value that it meets.

    Its expression is a bool, an int64, a float64 or a complex128. A weak constant may exceed int64.
    """

    expr: Expr
    weak: bool = False

    @property
    def type(self) -> str:
        return self.expr.type

    @property
    def number(self) -> int | float | None:
        return self.expr.value if self.weak and isinstance(self.expr, Const) else None

    @property
    def index(self) -> Index | None:
        match self.expr:
            case IndexValue(index) if self.weak:
                return index
            case Const(int(value)) if self.weak:
                return constant(value)
        return None


def from_number(number: int | float) -> Value:
    if isinstance(number, bool):
        return Value(TRUE if number else FALSE, weak=True)
    return Value(Const(number, "int64" if isinstance(number, int) else "float64"), weak=True)


def from_index(index: Index) -> Value:
    return Value(IndexValue(index), weak=True) if index.terms else from_number(index.const)


def is_derived(expr: Expr) -> bool:
    """Whether it depends on run-time sizes and on nothing else. In exact code it is a number."""
    has_sizes = any(index.sizes() for index in indices_in(expr))
    return has_sizes and not (loads(expr) or variables(expr))


def widened(value: Value) -> Value:
    """A half float as the float32 that operations take."""
    return Value(convert(value, "float32")) if value.type in HALVES else value


def common_type(*values: Value) -> str:
    return promote(*[(value.type, value.weak) for value in values])


def convert(value: Value, type: str) -> Expr:
    if is_complex(type) and not is_complex(value.type):
        real = convert(value, PARTS[type])
        return Const(real.value, type) if isinstance(real, Const) else cast(real, type)
    if is_complex(value.type) and not is_complex(type):
        if type == "bool":
            return truth(value)
        raise InputError(
            f"{type} cannot hold a complex number. Take its real part, or its absolute value."
        )
    match value.expr:
        case Const() if is_complex(type):
            return cast(value.expr, type)
        case Const(number) if value.weak or is_float(type):
            return _constant(number, type)
        case IndexValue(index) if value.weak and is_integer(type):
            return IndexValue(index, type)
        # Converting the branches keeps `1.0 if X[i] > 0 else 0.1` out of float64.
        case Where(conditions, then, otherwise) if value.weak:
            branches = [convert(Value(branch, True), type) for branch in (then, otherwise)]
            return Where(conditions, *branches)
        case Op("select", (condition, then, otherwise)) if value.weak:
            branches = [convert(Value(branch, True), type) for branch in (then, otherwise)]
            return Op("select", (condition, *branches), type)
    if (
        value.weak
        and is_integer(type)
        and value.type != type
        and value.type != "bool"
        and is_derived(value.expr)
    ):
        raise SizeError(f"A number that is computed from it has to fit {type}.")
    return cast(value.expr, type)


def truth(value: Value) -> Expr:
    """Whether a value is not zero."""
    if value.type == "bool":
        return value.expr
    if value.number is not None:
        return TRUE if value.number else FALSE
    if (index := value.index) is not None:
        return Where((index, -index), FALSE, TRUE)
    value = widened(value)
    return Op("ne", (value.expr, convert(from_number(0), value.type)), "bool")


def choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """`then if condition else otherwise`. Tests of indices stay `Where`s, which guard reads."""
    match condition:
        case Const(value):
            return then if value else otherwise
        case Where(conditions, inside, outside):
            first, second = choose(inside, then, otherwise), choose(outside, then, otherwise)
            if isinstance(first, Where) and first.otherwise is second:
                return Where(conditions + first.conditions, first.then, second)
            return Where(conditions, first, second)
    if then == TRUE:
        return condition if otherwise == FALSE else Op("or", (condition, otherwise), "bool")
    if otherwise == FALSE:
        return Op("and", (condition, then), "bool")
    if (then, otherwise) == (FALSE, TRUE):
        return Op("not", (condition,), "bool")
    return Op("select", (condition, then, otherwise), then.type)


def _constant(number: int | float, type: str) -> Const:
    if type == "bool":
        return TRUE if number else FALSE
    if is_float(type):
        with np.errstate(over="ignore"):
            return Const(float(np.dtype(type).type(float(number))), type)
    if not (isfinite(number) and fits(int(number), type)):
        least, greatest = limits(type)
        raise SizeError(
            f"{number} does not fit {type}, which holds {least} to {greatest}. "
            "Use a number in that range, or cast the tensor to a wider type first."
        )
    return Const(int(number), type)
