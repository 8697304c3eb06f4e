"""The math functions by name. docs/math.md has their methods and their errors."""

from collections.abc import Callable, Sequence

from autotune.compiler.llvm.builder import Builder, Value
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.exponential import erf, exp, tanh
from autotune.compiler.math.logarithm import log, power
from autotune.compiler.math.trigonometry import cos, sin
from space.cpu import Cpu

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "log": log,
    "tanh": tanh,
    "erf": erf,
    "sin": sin,
    "cos": cos,
    "pow": power,
}


def math_function(b: Builder, cpu: Cpu, name: str, args: Sequence[Value]) -> Value:
    return FUNCTIONS[name](Arithmetic(b, cpu, args[0].type), *args)
