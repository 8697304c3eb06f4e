"""Complex numbers, as pairs of real terms."""

import cmath
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.scalars import OPERATIONS, Function, attempt, cast, sample
from space.frontend.programs.code import complex_type
from space.frontend.programs.writer import Writer
from space.frontend.terms.nodes import Number, Term
from space.frontend.terms.operations import build
from space.frontend.terms.promotion import WIDEN, number
from space.ir.types import PARTS

MULTIPLIED_POWERS = 100  # as in Python and NumPy, smaller whole exponents become multiplies


@dataclass(frozen=True)
class Complex:
    real: Term
    imag: Term

    @property
    def type(self) -> str:
        return complex_type(self.real.type)

    @property
    def weak(self) -> bool:
        return self.real.weak


Scalar = Term | Complex

# On a + bi and c + di. After any named steps come the result's parts, or its one real value.
_LENGTH = "p = max(abs(a), abs(b)); q = min(abs(a), abs(b)) / p; "
_LENGTH += "r = inf if isinf(a) | isinf(b) else p if p == 0 else p * sqrt(1 + q * q); "
_FORMULAS = {
    "add": "a + c; b + d",
    "sub": "a - c; b - d",
    "mul": "a * c - b * d; a * d + b * c",
    "scale": "a * c; b * c",
    # Smith's method, in which no square overflows.
    "div": "w = abs(c) >= abs(d); p = c if w else d; q = d if w else c; r = 0 if p == 0 else q / p;"
    "s = p + q * r; (a + b * r if w else a * r + b) / s; (b - a * r if w else b * r - a) / s",
    "neg": "-a; -b",
    "pos": "a; b",
    "conjugate": "a; -b",
    "square": "a * a - b * b; 2 * a * b",
    "abs": _LENGTH + "r",
    "angle": "atan2(b, a)",
    "exp": "r = exp(a); r * cos(b); b if b == 0 else r * sin(b)",
    "log": _LENGTH + "log(r); atan2(b, a)",
    "sqrt": _LENGTH + "s = sqrt(0.5 * r + 0.5 * abs(a)); t = s if s == 0 else 0.5 * abs(b) / s;"
    "s if a >= 0 else t; copysign(t if a >= 0 else s, b)",
    "sin": "sin(a) * cosh(b); cos(a) * sinh(b)",
    "cos": "cos(a) * cosh(b); -sin(a) * sinh(b)",
    "sinh": "sinh(a) * cos(b); cosh(a) * sin(b)",
    "cosh": "cosh(a) * cos(b); sinh(a) * sin(b)",
    "pow": _LENGTH + "t = atan2(b, a); z = (r == 0) & (c >= 0) & (d == 0); u = c * t + d * log(r);"
    "s = r ** c * exp(-d * t); (1 if c == 0 else 0) if z else s * cos(u); 0 if z else s * sin(u)",
    "eq": "(a == c) & (b == d)",
    "ne": "(a != c) | (b != d)",
    "isnan": "isnan(a) | isnan(b)",
    "isinf": "isinf(a) | isinf(b)",
    "isfinite": "isfinite(a) & isfinite(b)",
}
NAMES: dict[Function, str] = {
    **{function: name for function, name in OPERATIONS.items() if name in _FORMULAS},
    **{getattr(cmath, name): name for name in _FORMULAS if hasattr(cmath, name)},
    **{np.conjugate: "conjugate", np.square: "square", np.angle: "angle", cmath.phase: "angle"},
    **{operator.pos: "pos", np.positive: "pos", pow: "pow"},
}
# These take a real number as a complex one.
ALWAYS = {np.angle, *[each for each in NAMES if getattr(cmath, each.__name__, None) is each]}


def convert(value: Scalar, type: str, weak: bool = False) -> Complex:
    real, imag = (value.real, value.imag) if isinstance(value, Complex) else (value, number(0))
    return Complex(cast(real, PARTS[type], weak), cast(imag, PARTS[type], weak))


def apply(w: Writer, function: Function, args: Sequence[Scalar]) -> Scalar:
    if function not in NAMES:
        raise InputError(f"{function.__name__} cannot be compiled for complex numbers.")
    samples = list(map(_sample, args))
    result = attempt(function, *samples)
    weak = not isinstance(result, np.generic)
    type = np.result_type(*(map(np.asarray, samples) if WIDEN.get() else samples), 1j).name
    name, last = NAMES[function], args[-1]
    if name == "pow" and isinstance(last, Number) and last.value in range(1, MULTIPLIED_POWERS):
        return _power(w, convert(args[0], type, weak), int(last.value))
    if name == "mul" and not all(isinstance(arg, Complex) for arg in args):
        name, args = "scale", sorted(args, key=lambda arg: not isinstance(arg, Complex))
    return _evaluated(w, name, [convert(arg, type) for arg in args], weak)


def _sample(value: Scalar) -> Any:
    if not isinstance(value, Complex):
        return sample(value)
    return 1 + 1j if value.weak else np.dtype(value.type).type(1 + 1j)


def _power(w: Writer, base: Complex, exponent: int) -> Scalar:
    if exponent == 1:
        return base
    half = _power(w, base, exponent // 2)
    square = apply(w, operator.mul, [half, half])
    return apply(w, operator.mul, [square, base]) if exponent % 2 else square


def _evaluated(w: Writer, name: str, args: Sequence[Complex], weak: bool) -> Scalar:
    terms = [w.small(part) for arg in args for part in (arg.real, arg.imag)]
    known, results = dict(zip("abcd", terms, strict=False)), []
    for step in _FORMULAS[name].split(";"):
        target, _, template = step.strip().rpartition(" = ")
        term = build(template, **known)
        if target:
            known[target] = w.keep(term, target)
        else:
            results.append(cast(term, "bool" if term.type == "bool" else terms[0].type, weak))
    return Complex(*results) if len(results) == 2 else results[0]
