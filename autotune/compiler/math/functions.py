"""The math functions by name. docs/internals/math.md has their methods and errors."""

import math
from collections.abc import Callable, Sequence

from autotune.compiler.llvm.builder import Builder, Value
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.exponential import erf, erfc, exp, expm1, tanh
from autotune.compiler.math.libm import call_per_lane
from autotune.compiler.math.logarithm import log, log1p, log2, power
from autotune.compiler.math.trigonometry import atan2, cos, sin
from space.cpu import Cpu

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{each.__name__: each for each in (exp, expm1, log, log2, log1p, sin, cos)},
    **{each.__name__: each for each in (tanh, erf, erfc, atan2)},
    "pow": power,
}


def _sinh(a: Arithmetic, x: Value) -> Value:
    return a.mul(a.sub(expm1(a, x), expm1(a, a.neg(x))), 0.5)


def _cosh(a: Arithmetic, x: Value) -> Value:
    grown = exp(a, x)
    return a.mul(a.add(grown, a.div(1, grown)), 0.5)


# Formulas in float64 whose roundings a float32 result does not show.
IN_FLOAT64: dict[str, Callable[[Arithmetic, Value], Value]] = {
    "exp2": lambda a, x: exp(a, a.mul(x, math.log(2))),
    "expm1": expm1,
    "log10": lambda a, x: a.mul(log(a, x), math.log10(math.e)),
    "tan": lambda a, x: a.div(sin(a, x), cos(a, x)),
    "sinh": _sinh,
    "cosh": _cosh,
}


def math_function(b: Builder, cpu: Cpu, name: str, args: Sequence[Value]) -> Value:
    a = Arithmetic(b, cpu, args[0].type)
    if name in IN_FLOAT64 and a.single:
        wide = IN_FLOAT64[name](a.widened(), b.convert("fpext", args[0], "double"))
        return b.convert("fptrunc", wide, "float")
    return FUNCTIONS[name](a, *args) if name in FUNCTIONS else call_per_lane(b, name, *args)
