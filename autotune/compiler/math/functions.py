"""The math functions by name. docs/internals/math.md has their methods and errors."""

from collections.abc import Callable, Sequence

from autotune.compiler.llvm.builder import Builder, Value
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.exponential import cosh, erf, erfc, exp, exp2, expm1, sinh, tanh
from autotune.compiler.math.logarithm import log, log1p, log2, log10
from autotune.compiler.math.power import power
from autotune.compiler.math.trigonometry import acos, asin, atan, atan2, cos, sin, tan
from space.cpu import Cpu

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{each.__name__: each for each in (exp, exp2, expm1, sinh, cosh, tanh, erf, erfc)},
    **{each.__name__: each for each in (log, log2, log10, log1p)},
    **{each.__name__: each for each in (sin, cos, tan, asin, acos, atan, atan2)},
    "pow": power,
}


def math_function(b: Builder, cpu: Cpu, name: str, args: Sequence[Value]) -> Value:
    return FUNCTIONS[name](Arithmetic(b, cpu, args[0].type), *args)
