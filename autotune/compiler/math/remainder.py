"""The exact remainder of a division of floats."""

from autotune.compiler.llvm.builder import Builder, Value
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.libm import call_in_rare_lanes, call_per_lane
from space.cpu import Cpu


def fmod(b: Builder, cpu: Cpu, x: Value, y: Value) -> Value:
    """C's `fmod`. While the quotient's whole part fits a float, a fused multiply-add is exact."""
    if not cpu.fma or cpu.gpu:  # a GPU's own `frem` is not exact
        return call_per_lane(b, "fmod", x, y)
    a = Arithmetic(b, cpu, x.type)
    ratio = b.intrinsic("fabs", a.div(x, y))
    dividend, divisor = b.intrinsic("fabs", x), b.intrinsic("fabs", y)
    rest = a.fma(a.neg(b.intrinsic("trunc", ratio)), divisor, dividend)
    rest = b.select(b.compare("olt", rest, 0), a.add(rest, divisor), rest)  # the ratio rounded up
    rest = b.select(b.compare("olt", dividend, divisor), x, b.intrinsic("copysign", rest, x))
    return call_in_rare_lanes(b, b.compare("oge", ratio, 2**a.fraction_bits), rest, "fmod", x, y)
