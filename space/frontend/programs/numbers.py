"""Operators and functions on single numbers, with the errors that Python's integers would raise."""

import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops import scalars
from space.frontend.loops.scalars import COMPOSED, OPERATIONS, Function, attempt, cast, sample
from space.frontend.programs import complexes
from space.frontend.programs.code import complex_type
from space.frontend.programs.complexes import Complex, Scalar
from space.frontend.programs.failures import DivisionByZero, Overflow
from space.frontend.programs.writer import Writer
from space.frontend.terms.nodes import Number, Op, Position, Read, Term
from space.frontend.terms.operations import build, operation
from space.frontend.terms.promotion import WIDEN, number
from space.ir.types import HALVES, PARTS, TYPES, is_float, is_integer, limits

# The functions that are left to the C library, by its names for them.
LIBM: dict[Function, str] = {
    **{np.arctan2: "atan2", np.arcsinh: "asinh", np.arccosh: "acosh", np.arctanh: "atanh"},
    **{np.cbrt: "cbrt", np.copysign: "copysign", np.nextafter: "nextafter", math.gamma: "tgamma"},
    **{getattr(math, name): name for name in ("atan2", "asinh", "acosh", "atanh", "cbrt")},
    **{getattr(math, name): name for name in ("copysign", "fmod", "lgamma", "nextafter")},
}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_GROWING = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_TOO_LARGE = (
    "A Python integer has outgrown the 64 bits that it has in compiled code. Use a float, or "
    "np.int64 if it should wrap around."
)


def element_type(dtype: Any) -> str:
    known = attempt(np.dtype, str(dtype) if type(dtype).__module__.startswith("numba") else dtype)
    if known.name not in (*TYPES, *PARTS) or not known.isnative:
        raise InputError(f"Compiled code has no numbers of type {known}.")
    return str(known.name)


def constant_of(value: Any) -> Scalar:
    if isinstance(value, np.generic):
        element_type(value.dtype)
    if isinstance(value, complex | np.complexfloating):
        return Complex(number(value.real), number(value.imag))
    return number(value)


def is_known(function: Function) -> bool:
    return any(function in table for table in (OPERATIONS, COMPOSED, LIBM, complexes.NAMES))


def apply(w: Writer, function: Function, *args: Scalar) -> Scalar:
    terms = [arg for arg in args if not isinstance(arg, Complex)]
    if len(terms) < len(args) or function in complexes.ALWAYS:
        return complexes.apply(w, function, args)
    if function in (np.conjugate, np.positive):
        return cast(terms[0], terms[0].type)
    return on_reals(w, function, *terms)


def on_reals(w: Writer, function: Function, *args: Term) -> Term:
    function = operator.pow if function is pow else function
    if all(isinstance(arg, Number) for arg in args):
        if function not in _DIVISIONS or not all(arg.weak for arg in args) or sample(args[1]):
            if (folded := scalars.apply(function, *args)).type in PARTS:
                raise InputError("This power of real numbers is complex. Make its base complex.")
            return folded
        w.fail(DivisionByZero, "This divides by zero.")
    if function in LIBM and function not in OPERATIONS and function not in COMPOSED:
        result = number(attempt(function, *[_typical(function, arg) for arg in args]))
        if function is np.nextafter and result.type in HALVES:
            raise InputError("np.nextafter cannot be compiled for half floats.")
        operands = tuple(cast(arg, result.type) for arg in args)
        return Op(LIBM[function], operands, result.type, result.weak)
    if function not in OPERATIONS and function not in COMPOSED:
        raise InputError(f"{function.__name__} cannot be compiled for real numbers.")
    are_pythons = len(args) == 2 and all(arg.weak for arg in args)
    if function in COMPOSED or are_pythons:
        args = tuple(map(w.small, args))
    if are_pythons:
        _check_pythons(w, function, *args)
    found = scalars.apply(function, *args)
    if isinstance(found, Position) and w.width(found) > 62:  # no longer safe in an index
        operands = tuple(w.keep(operation("int64", arg)) for arg in args)
        return Op(OPERATIONS[function], operands, "int64", found.weak)
    if isinstance(found, Op) and found.name in ("and", "or") and found.args == args:
        return replace(found, name="bit" + found.name)  # both sides are evaluated
    return found


def _typical(function: Function, arg: Term) -> Any:
    """A sample inside the function's domain."""
    return sample(arg) * 0 if function is math.atanh else sample(arg)


def _check_pythons(w: Writer, function: Function, left: Term, right: Term) -> None:
    """In a `for` loop, floats divide as NumPy's do, so that the loop can run in vectors."""
    if function in _DIVISIONS and not (is_float(right.type) and w.in_counted_loop):
        nonzero = scalars.apply(operator.ne, right, number(0))
        w.check(nonzero, DivisionByZero, "This divides by zero.")
    if WIDEN.get() or not (is_integer(left.type) and is_integer(right.type)):
        return
    widths = w.width(left), w.width(right)
    if function in (operator.pow, operator.lshift, operator.rshift):
        problem = "The exponent or shift is {}. With a negative exponent, make the base a float."
        w.check(scalars.apply(operator.ge, right, number(0)), Overflow, problem, right)
    if function in _GROWING:
        # A running total of products, such as squares, outgrows 64 bits in a few million steps.
        is_total = any(isinstance(x, Read) and not x.tensor.is_final for x in (left, right))
        least = 40 if is_total else 63
        if sum(widths) > 63 if function is operator.mul else min(widths) >= least:
            operands = cast(left, "int64"), cast(right, "int64")
            w.check(Op(f"fits_{_GROWING[function]}", operands, "bool"), Overflow, _TOO_LARGE)
    elif function in (operator.pow, operator.lshift):
        base = widths[0] * right.value if isinstance(right, Number) else math.inf
        grown = base if function is operator.pow else widths[0] + getattr(right, "value", math.inf)
        if grown > 63:
            power = "a ** b" if function is operator.pow else "a * 2.0 ** b"
            exponent = right if isinstance(right, Number) else cast(right, "float64")
            size = build(f"abs({power}) < most", a=cast(left, "float64"), b=exponent, most=2.0**63)
            w.check(size, Overflow, _TOO_LARGE)


def convert(value: Scalar, type: str, weak: bool = False) -> Scalar:
    if type in PARTS:
        return complexes.convert(value, type, weak)
    if isinstance(value, Complex):
        raise InputError(f"A complex number does not fit {type}. Take its .real or its abs.")
    return cast(value, type, weak)


def stored(w: Writer, value: Scalar, type: str) -> Scalar:
    """As an array of this type takes it."""
    return convert(value, type) if w.in_counted_loop else adopted(w, value, type)


def adopted(w: Writer, value: Scalar, type: str) -> Scalar:
    """NumPy refuses a Python integer that does not fit the type that it meets."""
    if isinstance(value, Number | Complex) or not (value.weak and value.type == "int64"):
        return convert(value, type)
    if is_integer(type) and type != "int64" and not WIDEN.get():
        value, (low, high) = w.small(value), limits(type)
        ends = [(number(low), value), (value, number(min(high, (1 << 63) - 1)))]
        fits = Op("and", tuple(scalars.apply(operator.le, *pair) for pair in ends), "bool")
        w.check(fits, Overflow, f"The Python integer {{}} does not fit {type}.", value)
    return convert(value, type)


def common(*values: Scalar) -> tuple[str, bool]:
    """The type that holds them all, and whether it is Python's own."""
    both = scalars.common(*[each.real if isinstance(each, Complex) else each for each in values])
    if is_float(both.type) and all(is_integer(each.type) for each in values) and not WIDEN.get():
        raise InputError("This may be a uint64 or a signed integer. Cast one to the other's type.")
    is_complex = any(isinstance(each, Complex) for each in values)
    return complex_type(both.type) if is_complex else both.type, both.weak


def nonzero(w: Writer, value: Scalar) -> Term:
    if isinstance(value, Complex):
        return build("(a != 0) | (b != 0)", a=value.real, b=value.imag)
    return value if value.type == "bool" else on_reals(w, operator.ne, value, number(0))


def select(w: Writer, test: Term, then: Scalar, otherwise: Scalar) -> Scalar:
    type, weak = common(then, otherwise)
    if isinstance(then, Complex) or isinstance(otherwise, Complex):
        test = w.small(test)
        one, other = complexes.convert(then, type, weak), complexes.convert(otherwise, type, weak)
        pairs = (one.real, other.real), (one.imag, other.imag)
        return Complex(*[scalars.choose(test, *pair) for pair in pairs])
    return scalars.choose(test, then, otherwise)


def placeholder(
    w: Writer, type: str, weak: bool = False, is_final: bool = True, name: str = "value"
) -> Scalar:
    """A variable of this type that has no value yet."""
    if type in PARTS:
        return Complex(*[w.cell(name, PARTS[type], weak, is_final) for _ in range(2)])
    return w.cell(name, type, weak, is_final)


def parts(value: Scalar) -> tuple[Term, ...]:
    return (value.real, value.imag) if isinstance(value, Complex) else (value,)


def eager_select(w: Writer, test: Term, then: Scalar, otherwise: Scalar) -> Scalar:
    """Both are evaluated, as by `np.where`, so a loop of these needs no branch."""
    options = [
        Complex(*map(w.keep, parts(each))) if isinstance(each, Complex) else w.keep(each)
        for each in (then, otherwise)
    ]
    return select(w, nonzero(w, test), *options)
