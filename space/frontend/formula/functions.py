"""The functions that a formula can call, apart from the casts."""

from collections.abc import Callable
from functools import partial, reduce
from math import inf

from space.errors import InputError
from space.frontend.formula.declarations import known_type
from space.frontend.formula.operators import FLOAT_FUNCTIONS, apply, compare, connect, select
from space.frontend.formula.values import Value, common_type, convert, from_number
from space.ir.expr import Op, cast
from space.ir.types import PARTS, TYPES, computed_in, is_complex, is_float, size_of


def make_complex(real: Value, imaginary: Value) -> Value:
    if is_complex(real.type) or is_complex(imaginary.type):
        raise InputError("complex takes two real numbers. Write a + 1j * b for complex ones.")
    weak, type = real.weak and imaginary.weak, common_type(real, imaginary)
    type = "complex64" if computed_in(type) == "float32" else "complex128"
    parts = convert(real, PARTS[type]), convert(imaginary, PARTS[type])
    return Value(Op("complex", parts, type), weak)


def _real(value: Value) -> Value:
    return apply("real", value) if is_complex(value.type) else value


def _imag(value: Value) -> Value:
    if is_complex(value.type):
        return apply("imag", value)
    return Value(convert(from_number(0), value.type), value.weak)


def _test_size(word: str, name: str, value: Value) -> Value:
    """Compare the size of a number, or of both its parts, with infinity."""
    parts = [_real(value), _imag(value)] if is_complex(value.type) else [value]
    tests = [compare(name, apply("abs", part), from_number(inf)) for part in parts]
    return reduce(partial(connect, word), tests)


def _sign(value: Value) -> Value:
    if not (is_float(value.type) or is_complex(value.type)):
        capped = apply("min", value, from_number(1))
        unsigned = TYPES[value.type].kind == "unsigned"
        return capped if unsigned else apply("max", capped, from_number(-1))
    zero = from_number(0)
    not_positive = select(compare("lt", value, zero), from_number(-1.0), apply("abs", value))
    return select(compare("lt", zero, value), from_number(1.0), not_positive)


def _reinterpreted(type: str, value: Value) -> Value:
    if value.weak or is_complex(value.type) or size_of(value.type) != size_of(known_type(type)):
        given = "a Python number" if value.weak else value.type
        raise InputError(
            f"as_{type} takes a real value of {size_of(type)} byte(s), and got {given}. "
            "Cast it to the type whose bits are wanted."
        )
    if value.type == type or not (is_float(value.type) or is_float(type)):
        return Value(cast(value.expr, type))
    return Value(Op("bitcast", (value.expr,), type))


UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: partial(apply, name) for name in (*FLOAT_FUNCTIONS, "abs", "floor", "ceil", "trunc")},
    **{f"as_{type}": partial(_reinterpreted, type) for type in TYPES if type != "bool"},
    "round": partial(apply, "rint"),
    "sign": _sign,
    "isnan": lambda value: compare("ne", value, value),
    "isinf": partial(_test_size, "or", "eq"),
    "isfinite": partial(_test_size, "and", "lt"),
    "real": _real,
    "imag": _imag,
    "conj": lambda value: apply("conj", value) if is_complex(value.type) else value,
    "angle": lambda value: apply("atan2", _imag(value), _real(value)),
}
BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "atan2": partial(apply, "atan2"),
    "complex": make_complex,
}
