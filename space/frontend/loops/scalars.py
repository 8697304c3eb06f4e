"""Operators and functions on scalars. Each is tried on samples, so Python itself gives its type."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.formula.declarations import known_type
from space.frontend.formula.folding import fold_indices
from space.frontend.formula.functions import UNARY
from space.frontend.formula.operators import FLOAT_FUNCTIONS
from space.frontend.loops.logic import connect, negate
from space.frontend.loops.terms import Number, Op, Position, Term, Test, index_of, position
from space.ir.index import maximum, minimum
from space.ir.types import TYPES, fits, is_float, is_integer

Function = Callable[..., Any]

PYTHON_TYPES: dict[str, type] = {"bool": bool, "int64": int, "float64": float}
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
OPERATIONS: dict[Function, str] = {
    **{getattr(operator, name): name for name in ("add", "sub", "mul", "floordiv", "mod", "pow")},
    **{getattr(operator, name): name for name in ("neg", "xor", *COMPARISONS)},
    **{operator.truediv: "div", operator.lshift: "shl", operator.rshift: "shr"},
    **{operator.and_: "bitand", operator.or_: "bitor", operator.invert: "invert"},
    **{getattr(math, name): name for name in (*FLOAT_FUNCTIONS, "pow")},
    **{getattr(np, name): name for name in (*UNARY, "add", "mod") if hasattr(np, name)},
    np.rint: "round",
    **{np.subtract: "sub", np.multiply: "mul", np.divide: "div", np.negative: "neg"},
    **{np.power: "pow", np.floor_divide: "floordiv", np.minimum: "min", np.maximum: "max"},
    **dict.fromkeys((abs, math.fabs, np.abs, np.fabs), "abs"),
}
_DEGREE = Number(math.pi / 180, "float64", weak=True)
_UNARY = (*UNARY, "neg", "invert")
_ON_BOOLS = {"add": "or", "bitor": "or", "max": "or", "mul": "and", "bitand": "and", "min": "and"}


def number(value: object) -> Number:
    if isinstance(value, np.generic | np.ndarray) and not value.shape:
        item: Any = value.item()
        return Number(item, type_name(value.dtype))
    for name, kind in PYTHON_TYPES.items():
        if isinstance(value, kind):
            return Number(kind(value), name, weak=True)
    raise InputError(f"A value of type {type(value).__name__} is not a real number.")


def type_name(dtype: Any) -> str:
    return known_type(attempt(np.dtype, dtype).name)


def sample(term: Term) -> Any:
    """A constant's value, or else some value of the term's type."""
    value = term.value if isinstance(term, Number) else 1
    return (PYTHON_TYPES[term.type] if term.weak else np.dtype(term.type).type)(value)


def attempt(function: Function, *args: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return function(*args)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise InputError(f"Python would fail here, with {type(error).__name__}: {error}.") from None


def apply(function: Function, *args: Term) -> Term:
    """A function of `OPERATIONS` or `COMPOSED`, or any other if its arguments are constants."""
    result = number(attempt(function, *map(sample, args)))
    if all(isinstance(arg, Number) for arg in args):
        return result
    type, weak = result.type, result.weak
    name, composed = OPERATIONS.get(function, ""), COMPOSED.get(function)
    count = composed.__code__.co_argcount if composed else 1 if name in _UNARY else 2
    if len(args) != count:
        raise InputError(f"{function.__name__} takes {count} argument(s) in a kernel.")
    if composed:
        return cast(composed(*args), type, weak)
    if name in COMPARISONS:
        return replace(_compare(name, *args), weak=weak)
    if name.startswith("is"):
        return Op(name, _operands(args, args[0].type), type, weak)
    if type == "bool" and name in _ON_BOOLS:
        return replace(connect(_ON_BOOLS[name], *args), weak=weak)
    if type == "bool" and name == "invert":
        return cast(negate(*args), type)
    indices = [index for index in map(index_of, args) if index is not None]
    cannot_wrap = type == "int64" or (type == "int32" and name in ("add", "sub", "floordiv"))
    if cannot_wrap and len(indices) == len(args) and (index := fold_indices(name, indices)):
        return cast(position(index), type, weak) if type == "int64" else Position(index, type, weak)
    return Op(name, _operands(args, type), type, weak)


def cast(term: Term, type: str, weak: bool = False) -> Term:
    match term:
        case Number():
            return replace(number(attempt(np.dtype(type).type, sample(term))), weak=weak)
        case Position(index) if type == "int64":
            return Position(index, type, weak)
        case _ if term.type == type:
            return replace(term, weak=weak)
        case Op("select", (test, Number() as then, Number() as otherwise)):
            return Op("select", (test, cast(then, type), cast(otherwise, type)), type, weak)
        case Op("select", _, "float64") if is_integer(type):
            return replace(_chosen_integer(term, type), weak=weak)
        # math.exp(x) on its way back to float32 need not pass through float64.
        case Op(name, (Op("float64", (inner,)),)) if (
            name in FLOAT_FUNCTIONS and inner.type == type == "float32"
        ):
            return Op(name, (inner,), type, weak)
    return Op(type, (term,), type, weak)


def _chosen_integer(term: Term, type: str) -> Term:
    """An integer that is chosen and stored, as in `t[i] = min(t[i], 2e18)`, keeps all 64 bits."""
    match term:
        case Op("select", (test, *options), "float64"):
            return Op("select", (test, *[_chosen_integer(each, type) for each in options]), type)
        case Op("float64", (inner,)) if is_integer(inner.type):
            return cast(inner, type)
    return Op(type, (cast(term, "float64"),), type)  # a constant that is not chosen need not fit


def _truth(term: Term) -> Term:
    return term if term.type == "bool" else apply(operator.ne, term, number(0))


def common(*terms: Term) -> Term:
    """Stands for a value that may be any of these: the type that holds them all."""
    type = np.result_type(*[PYTHON_TYPES[t.type]() if t.weak else t.type for t in terms]).name
    weak = all(term.weak for term in terms)
    for term in terms:
        is_held = isinstance(term, Number) and fits(term.value, type)
        if term.weak and term.type == "int64" and is_integer(type) and not is_held:
            type = np.promote_types(type, "int64").name
    return Op(type, (), type, weak)


def choose(test: Term, then: Term, otherwise: Term) -> Term:
    if isinstance(test, Number):
        return then if test.value else otherwise
    if isinstance(test, Op) and test.name == "not":
        return choose(test.args[0], otherwise, then)
    both, first, second = common(then, otherwise), index_of(then), index_of(otherwise)
    if isinstance(test, Test) and not test.exact and first and second and both.weak:
        for pick, gap in ((maximum, first - second), (minimum, second - first)):
            if test.index in (gap, gap - 1):
                return position(pick(first, second))
    return Op("select", (test, *_operands((then, otherwise), both.type)), both.type, both.weak)


def _operands(args: tuple[Term, ...], type: str) -> tuple[Term, ...]:
    """Each in the operation's type, but a literal or an index stays bare beside a typed value."""
    bare = [arg.weak and isinstance(arg, Number | Position) for arg in args]
    bare[0] = bare[0] and not all(bare)
    return tuple(arg if keep else cast(arg, type) for arg, keep in zip(args, bare, strict=True))


def _compare(name: str, left: Term, right: Term) -> Term:
    if name in ("gt", "ge"):
        return _compare(name.replace("g", "l"), right, left)
    low, high = index_of(left), index_of(right)
    if low is not None and high is not None:
        test = Test(high - low - (name == "lt"), exact=name in ("eq", "ne"))
        return negate(test) if name == "ne" else test
    if is_float(left.type) or is_float(right.type):
        return Op(name, _operands((left, right), common(left, right).type), "bool")
    return Op(name, (left, right), "bool")


def _extreme(name: str, best: Term, other: Term) -> Term:
    """Python's `min` or `max`, which keeps its first argument unless the second beats it."""
    both = common(best, other)
    if is_float(both.type):
        beats = apply(operator.gt if name == "max" else operator.lt, other, best)
        return choose(beats, other, best)
    ufunc = np.maximum if name == "max" else np.minimum
    return cast(apply(ufunc, cast(best, both.type), cast(other, both.type)), both.type, both.weak)


def extreme(name: str, *args: Term) -> Term:
    if all(isinstance(arg, Number) for arg in args):
        return apply(max if name == "max" else min, *args)
    return reduce(lambda best, other: _extreme(name, best, other), args)


def _whole(ufunc: Function) -> Callable[[Term], Term]:
    return lambda x: apply(ufunc, x) if is_float(x.type) else x


def _hypot(x: Term, y: Term) -> Term:
    """Scaled by the longer side, so that no square overflows."""
    type = type_name(np.result_type(common(x, y).type, np.float32))
    sides = [apply(np.abs, cast(side, type)) for side in (x, y)]
    long, short = apply(np.maximum, *sides), apply(np.minimum, *sides)
    stretch = apply(np.add, apply(np.square, apply(np.divide, short, long)), number(1))
    length = choose(_truth(long), apply(np.multiply, long, apply(np.sqrt, stretch)), long)
    is_infinite = connect("or", *[apply(np.isinf, side) for side in sides])
    return choose(is_infinite, number(math.inf), length)


# `apply` casts each of these to the type that the real function gives.
COMPOSED: dict[Function, Callable[..., Term]] = {
    **{kind: lambda x: x for kind in (int, float, math.trunc, operator.pos)},
    **{np.dtype(name).type: lambda x: x for name in TYPES},
    bool: _truth,
    pow: lambda x, y: apply(operator.pow, x, y),
    **{math.floor: _whole(np.floor), math.ceil: _whole(np.ceil), round: _whole(np.rint)},
    math.isnan: lambda x: apply(np.isnan, x),
    math.isinf: lambda x: apply(np.isinf, x),
    math.isfinite: lambda x: apply(np.isfinite, x),
    math.hypot: lambda x, y: _hypot(cast(x, "float64"), cast(y, "float64")),
    math.radians: lambda x: apply(np.radians, cast(x, "float64")),
    math.degrees: lambda x: apply(np.degrees, cast(x, "float64")),
    np.hypot: _hypot,
    **dict.fromkeys((np.radians, np.deg2rad), lambda x: apply(np.multiply, x, _DEGREE)),
    **dict.fromkeys((np.degrees, np.rad2deg), lambda x: apply(np.divide, x, _DEGREE)),
    np.square: lambda x: apply(np.multiply, x, x),
    np.where: lambda test, x, y: choose(_truth(test), x, y),
    np.clip: lambda x, low, high: apply(np.minimum, apply(np.maximum, x, low), high),
}
