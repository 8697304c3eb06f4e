"""Operators and functions on scalars. Each is tried on samples, so Python itself gives its type."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.formula.folding import fold_indices
from space.frontend.formula.functions import UNARY
from space.frontend.formula.operators import FLOAT_FUNCTIONS
from space.frontend.loops.logic import connect, negate
from space.frontend.terms.halves import needs_cast
from space.frontend.terms.nodes import Number, Op, Position, Term, Test, index_of, position
from space.frontend.terms.operations import COMPARISONS, OPERATORS, UFUNCS
from space.frontend.terms.promotion import (
    INTEGERS_FIT,
    PYTHON_TYPES,
    WIDEN,
    common_type,
    number,
    type_name,
    widened_type,
    widening,
)
from space.ir.index import maximum, minimum
from space.ir.types import (
    HALVES,
    TYPES,
    computed_in,
    fits,
    is_complex,
    is_float,
    is_integer,
    limits,
)

Function = Callable[..., Any]

OPERATIONS: dict[Function, str] = {
    **{each.function: name for name, each in OPERATORS.items() if each.function},
    **{getattr(math, name): name for name in (*FLOAT_FUNCTIONS, "pow", "atan2")},
    **UFUNCS,
    **{np.round: "round", abs: "abs", math.fabs: "abs"},
}
_DEGREE = Number(math.pi / 180, "float64", weak=True)
_UNARY = (*UNARY, "neg", "invert")
# Numba has `math` for float32, in which the module itself gives a Python float.
_IN_FLOAT32: dict[Function, Function] = {
    **{getattr(math, name): getattr(np, name) for name in FLOAT_FUNCTIONS if hasattr(np, name)},
    **{getattr(math, name): getattr(np, name) for name in ("fabs", "pow", "hypot", "atan2")},
    **{math.radians: np.radians, math.degrees: np.degrees},
}
_ON_BOOLS = {"add": "or", "bitor": "or", "max": "or", "mul": "and", "bitand": "and", "min": "and"}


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
    if WIDEN.get() and function in (operator.neg, operator.invert) and is_integer(args[0].type):
        with widening(False):  # Numba widens only the result of these
            return cast(apply(function, *args), widened_type("neg", [args[0].type]), args[0].weak)
    if WIDEN.get():
        function, args = _as_in_numba(function, args)
    result = number(attempt(function, *map(sample, args)))
    if all(isinstance(arg, Number) for arg in args):
        return result
    type, weak = result.type, result.weak
    if WIDEN.get() and function in (math.erf, math.erfc) and args[0].type == "float32":
        type, weak = "float32", False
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
    if name == "abs" and is_complex(args[0].type):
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


def _as_in_numba(function: Any, args: tuple[Term, ...]) -> tuple[Any, tuple[Term, ...]]:
    """A function and operands with which NumPy's scalars give what Numba gives."""
    function = operator.pow if function is pow else function
    name = "pos" if function is operator.pos else OPERATIONS.get(function, "")
    types = [arg.type for arg in args]
    if all(arg.weak for arg in args):  # they have 64 bits already
        return function, args
    if any(map(is_complex, types)) and len(args) == 2 and name != "pow":
        return function, tuple(cast(arg, widened_type(name, types)) for arg in args)
    if function in (float, int) and is_float(types[0]) == (function is float):
        return np.dtype(computed_in(types[0])).type if types[0] != "bool" else int, args
    if getattr(function, "__module__", "") == "math" and widened_type("", types) == "float32":
        return _IN_FLOAT32.get(function, function), args
    if function is operator.pos or (name in OPERATORS and function is OPERATORS[name].function):
        type = widened_type(name, types)
        if name in COMPARISONS and not any(map(is_float, types)):
            return function, args
    elif isinstance(function, np.ufunc) and len(args) == 2:
        is_single = "float32" in types and "float64" not in types
        type = "float32" if is_single else widened_type("", types)
    else:
        return function, args
    # A constant that stays bare takes the type anyway, and as an exponent becomes multiplies.
    return function, tuple(
        arg if arg.weak and isinstance(arg, Number) else cast(arg, type) for arg in args
    )


def cast(term: Term, type: str, weak: bool = False) -> Term:
    if is_complex(term.type) and not is_complex(type) and type != "bool":
        raise InputError(f"{type} cannot hold a complex number. Take its .real, or its abs.")
    match term:
        case Number():
            return replace(number(attempt(np.dtype(type).type, sample(term))), weak=weak)
        case Position(index) if type == "int64":
            return Position(index, type, weak)
        case Op("boxed", (inner,)) if inner.type == type:
            return inner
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
    type = common_type(*[(term.type, term.weak) for term in terms])
    weak = all(term.weak for term in terms)
    for term in terms:
        is_held = isinstance(term, Number) and is_integer(type) and fits(term.value, type)
        is_held |= INTEGERS_FIT.get()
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
    bare = [keep and not needs_cast(arg, type) for arg, keep in zip(args, bare, strict=True)]
    bare[0] = bare[0] and not all(bare)
    return tuple(arg if keep else cast(arg, type) for arg, keep in zip(args, bare, strict=True))


def _compare(name: str, left: Term, right: Term) -> Term:
    if name in ("gt", "ge"):
        return _compare(name.replace("g", "l"), right, left)
    low, high = index_of(left), index_of(right)
    if low is not None and high is not None:
        test = Test(high - low - (name == "lt"), exact=name in ("eq", "ne"))
        return negate(test) if name == "ne" else test
    if any(is_float(each.type) or is_complex(each.type) for each in (left, right)):
        return Op(name, _operands((left, right), common(left, right).type), "bool")
    return Op(name, (left, right), "bool")


def extreme(name: str, best: Term, other: Term) -> Term:
    """Python's `min` or `max`, which keeps its first argument unless the second beats it."""
    if isinstance(best, Number) and isinstance(other, Number):
        return apply(max if name == "max" else min, best, other)
    both = common(best, other)
    if is_float(both.type):
        beats = apply(operator.gt if name == "max" else operator.lt, other, best)
        return choose(beats, other, best)
    ufunc = np.maximum if name == "max" else np.minimum
    return cast(apply(ufunc, cast(best, both.type), cast(other, both.type)), both.type, both.weak)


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


def _clip(x: Term, low: Term, high: Term) -> Term:
    """NumPy takes a Python integer as a bound, though the type cannot reach it."""
    if is_integer(x.type) and x.type != "int64" and not WIDEN.get():
        least, most = (number(min(int(end), (1 << 63) - 1)) for end in limits(x.type))
        low = extreme("max", low, least) if _may_exceed(low, x.type) else low
        high = extreme("min", high, most) if _may_exceed(high, x.type) else high
    return apply(np.minimum, apply(np.maximum, x, low), high)


def _may_exceed(term: Term, type: str) -> bool:
    is_size = type == "int32" and isinstance(term, Position)
    return term.weak and term.type == "int64" and not is_size


# `apply` casts each of these to the type that the real function gives.
COMPOSED: dict[Function, Callable[..., Term]] = {
    **{kind: lambda x: x for kind in (int, float, math.trunc, operator.pos)},
    **{np.dtype(name).type: lambda x: x for name in TYPES if name not in HALVES},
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
    np.clip: _clip,
}
