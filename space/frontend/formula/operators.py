"""Operators and functions, typed as NumPy types them on scalars."""

import operator
from math import inf, isfinite

import numpy as np

from space.errors import InputError
from space.frontend.formula.folding import fold_floats, fold_indices, fold_integers
from space.frontend.formula.syntax import SizeError
from space.frontend.formula.values import (
    FALSE,
    TRUE,
    Value,
    choose,
    common_type,
    convert,
    from_index,
    from_number,
    is_derived,
    truth,
    widened,
)
from space.ir.expr import BINARY_MATH, MATH, Const, Expr, Op, Where, cast
from space.ir.types import PARTS, fits, is_complex, is_float, is_integer

FLOAT_FUNCTIONS = ("sqrt", *[name for name in MATH if name not in BINARY_MATH])
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")
_BITWISE = {"and": "&", "or": "|", "xor": "^", "not": "~", "shl": "<<", "shr": ">>"}
_ON_BOOLS = {"add": "or", "mul": "and", "min": "min", "max": "max"}
# The powers whose multiplies stay within 4 ulp.
_MULTIPLIED_POWERS = range(-2, 6)
MOST_COMPLEX_POWER = 99  # NumPy multiplies up to here too


def apply(name: str, *args: Value) -> Value:
    """Apply an operation named as in `Op`, other than a comparison, a select or a cast."""
    weak, args = all(arg.weak for arg in args), tuple(map(widened, args))
    if any(is_complex(arg.type) for arg in args):
        return Value(_on_complex(name, args), weak)
    if name in _ROUNDINGS and not is_float(args[0].type):
        return args[0]
    type = _result_type(name, args, weak)
    if weak and (folded := _fold(name, args, type)):
        return folded
    _refuse_run_time_sizes(name, args, type)
    if type == "bool" and name == "abs":
        return args[0]
    if type == "bool" and name in ("and", "or") and isinstance(args[0].expr, Where):
        return connect(name, *args)  # so that `(i > 0) & (j > 0)` guards reads
    if name == "pow":
        return Value(_power(convert(args[0], type), args[1]), weak)
    if name in ("floordiv", "mod", "min", "max") and _may_not_fit(args, type):
        wide = Op(name, tuple(convert(arg, "int64") for arg in args), "int64")
        return Value(cast(wide, type), weak)
    name = _ON_BOOLS.get(name, name) if type == "bool" else name
    result = Op(name, tuple(convert(arg, type) for arg in args), type)
    return Value(cast(result, "int64") if weak and name in _ROUNDINGS else result, weak)


def compare(name: str, left: Value, right: Value) -> Value:
    """Apply `lt`, `le`, `eq` or `ne`. Integers compare by value, whatever their types."""
    weak = left.weak and right.weak
    if is_complex(left.type) or is_complex(right.type):
        return Value(_on_complex(name, (left, right)), weak)
    if left.number is not None and right.number is not None:
        return from_number(getattr(operator, name)(left.number, right.number))
    difference = apply("sub", right, left).index if left.index and right.index else None
    if difference is not None:
        if not difference.terms:
            return from_number(getattr(operator, name)(0, difference.const))
        tests = {"lt": (difference - 1,), "le": (difference,)}.get(name, (difference, -difference))
        return Value(Where(tests, *((FALSE, TRUE) if name == "ne" else (TRUE, FALSE))), weak)
    if is_float(left.type) or is_float(right.type):
        return Value(_compare_as(name, left, right, common_type(left, right)), weak)
    return Value(_compare_integers(name, left, right), weak)


def select(condition: Value, then: Value, otherwise: Value) -> Value:
    type = common_type(then, otherwise)
    chosen = choose(truth(condition), convert(then, type), convert(otherwise, type))
    return Value(chosen, then.weak and otherwise.weak)


def connect(word: str, left: Value, right: Value) -> Value:
    """Python's `and` or `or`, which gives one of its operands."""
    if left.type == right.type == "bool":
        known = Value(FALSE if word == "and" else TRUE, left.weak)
    else:
        known = left
    return select(left, right, known) if word == "and" else select(left, known, right)


def negate(value: Value) -> Value:
    """Python's `not`, which gives a Python bool."""
    return Value(choose(truth(value), FALSE, TRUE), weak=True)


def _on_complex(name: str, args: tuple[Value, ...]) -> Expr:
    """An operation that `complexes.py` will write in terms of the parts."""
    type = common_type(*args)
    operands = tuple(convert(arg, type) for arg in args)
    if name == "pow":
        count = _real_constant(args[1].expr)
        if count == 0.5:
            return Op("sqrt", operands[:1], type)
        if count is None or count % 1 or not abs(count) <= MOST_COMPLEX_POWER:
            raise SizeError(
                "A complex number has only constant powers: 0.5, and whole ones up to "
                f"{MOST_COMPLEX_POWER}. Write others with exp, log(abs(z)) and angle(z)."
            )
        return Op(name, (operands[0], Const(int(count), "int64")), type)
    if name in ("add", "sub", "mul", "div", "neg", "conj", "exp", "sqrt"):
        return Op(name, operands, type)
    if name in ("abs", "real", "imag", "eq", "ne"):
        return Op(name, operands, "bool" if name in ("eq", "ne") else PARTS[type])
    word = {"lt": "<", "le": "<=", "floordiv": "//", "mod": "%", "rint": "round", **_BITWISE}
    raise InputError(
        f"Complex numbers have no {word.get(name, name)} here. Apply it to their real parts, "
        "their imaginary parts or their absolute values."
    )


def _real_constant(expr: Expr) -> float | None:
    match expr:
        case Const(value) | Op("complex", (Const(value), Const(0))):
            return value
        case Op("cast", (inner,)) if is_complex(inner.type):
            return _real_constant(inner)
    return None


def _result_type(name: str, args: tuple[Value, ...], weak: bool) -> str:
    type = common_type(*args)
    if name in (*FLOAT_FUNCTIONS, "atan2"):
        return "float64" if weak else np.promote_types(type, "float32").name
    if name == "div" or (name == "pow" and weak and _may_be_negative(args[1])):
        return type if is_float(type) else "float64"
    if name in _BITWISE and is_float(type):
        types = " and ".join(arg.type for arg in args)
        hint = "A power is written **. " if name == "xor" else ""
        raise InputError(
            f"{_BITWISE[name]} needs integers or bools with a common type, and got {types}. "
            f"{hint}Cast with int32(x), and put comparisons in brackets: (a < b) & (c < d)."
        )
    if type != "bool" or name in ("and", "or", "xor", "min", "max"):
        return type
    if weak:
        return "int64"
    if name in ("sub", "neg"):
        raise InputError("NumPy has no - on bools. Use ^ or `not`, or cast with int32(x).")
    return "bool" if name in ("add", "mul", "abs", "not") else "int8"


def _refuse_run_time_sizes(name: str, args: tuple[Value, ...], type: str) -> None:
    """Refuse what only folding computes as Python does, or gives the right type."""
    if name == "pow" and args[1].weak:
        index = args[1].index
        if is_derived(args[1].expr) or (index and index.sizes() and not is_float(args[0].type)):
            raise SizeError("It is part of an exponent, whose value chooses the code.")
    gives_integer = is_integer(type) or name in _ROUNDINGS
    if gives_integer and all(a.weak and (a.number is not None or is_derived(a.expr)) for a in args):
        raise SizeError("An integer is computed from it with more than + - * // % min max.")


def _may_be_negative(exponent: Value) -> bool:
    index = exponent.index
    return index is not None and (index.const < 0 or any(c < 0 for _, c in index.terms))


def _may_not_fit(args: tuple[Value, ...], type: str) -> bool:
    """Whether an index meets a narrow integer. Wrapping it first would change the result."""
    varies = any(
        arg.weak and arg.number is None and arg.type == "int64" and not is_derived(arg.expr)
        for arg in args
    )
    return varies and is_integer(type) and type != "uint64"


def _fold(name: str, args: tuple[Value, ...], type: str) -> Value | None:
    numbers = [arg.number for arg in args if arg.number is not None]
    if len(numbers) == len(args):
        if is_float(type):
            result = fold_floats(name, numbers)
            is_whole = name in _ROUNDINGS and isfinite(result)
            return from_number(int(result) if is_whole else result)
        whole = fold_integers(name, [int(number) for number in numbers])
        return from_number(bool(whole) if type == "bool" else whole)
    indices = [arg.index for arg in args if arg.index is not None]
    if len(indices) == len(args) and (index := fold_indices(name, indices)) is not None:
        return from_index(index)
    return None


def _power(base: Expr, exponent: Value) -> Expr:
    type, count = base.type, exponent.number
    if count is not None and count < 0 and not is_float(type):
        raise SizeError(f"An integer has no power {count}. Cast it first: float32(x) ** {count}.")
    if count == 0.5:  # a square root, but for the signs of -0.0 and -inf
        root = Op("abs", (Op("sqrt", (base,), type),), type)
        return choose(Op("eq", (base, Const(-inf, type)), "bool"), Const(inf, type), root)
    if count is None or count not in _MULTIPLIED_POWERS:
        return Op("pow", (base, convert(exponent, type)), type)
    one = convert(from_number(1), type)
    if count < 0:
        # Divide first, since x * x may overflow where x ** -2 is not 0.
        base = Op("div", (one, base), type)
    return _multiply_out(base, abs(int(count))) if count else one


def _multiply_out(base: Expr, count: int) -> Expr:
    if count == 1:
        return base
    half = _multiply_out(base, count // 2)
    square = Op("mul", (half, half), base.type)
    return Op("mul", (square, base), base.type) if count % 2 else square


def _compare_as(name: str, left: Value, right: Value, type: str) -> Expr:
    if type == "bool":
        type = "uint8"
    sides = [widened(Value(convert(side, type))).expr for side in (left, right)]
    return Op(name, tuple(sides), "bool")


def _compare_integers(name: str, left: Value, right: Value) -> Expr:
    if left.number is not None or right.number is not None:
        type = common_type(left, right)
        pair = (left.number or 0, right.number or 0)
        if fits(pair[0], type) and fits(pair[1], type):
            return _compare_as(name, left, right, type)
        # The literal is beyond every value of the other side, for which 0 stands.
        return TRUE if getattr(operator, name)(*pair) else FALSE
    type = np.promote_types(left.type, right.type).name
    if not is_float(type):
        return _compare_as(name, left, right, type)
    # No type holds both uint64 and a signed integer, so the sign is tested first.
    signed, if_negative = (right, (0, -1)) if left.type == "uint64" else (left, (-1, 0))
    negative = Op("lt", (signed.expr, Const(0, signed.type)), "bool")
    unsigned = Op(name, (cast(left.expr, "uint64"), cast(right.expr, "uint64")), "bool")
    return choose(negative, TRUE if getattr(operator, name)(*if_negative) else FALSE, unsigned)
