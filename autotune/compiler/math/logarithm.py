"""log, and pow by way of it."""

from math import inf, nan, sqrt

from autotune.compiler.llvm.builder import Value
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.coefficients import LOG
from autotune.compiler.math.exponential import LN2, exp
from autotune.compiler.math.libm import call_per_lane


def log(a: Arithmetic, x: Value) -> Value:
    """n ln 2 + log(1 + f), where log(1 + f) = 2 atanh(s) and s = f / (2 + f)."""
    b = a.b
    n, fraction = _split(a, x)
    f = a.sub(fraction, 1)
    s = a.div(f, a.add(fraction, 1))
    square = a.mul(s, s)
    # 2 s = f - s f. Written so, the largest term is exact, and s's rounding hardly counts.
    correction = a.fma(square, a.polynomial(square, LOG[a.type.element]), a.neg(f))
    result = a.fma(n, float(LN2), a.fma(s, correction, f))

    result = b.select(b.compare("olt", x, inf), result, x)
    undefined = b.select(b.compare("oeq", x, 0), a.value(-inf), nan)
    return b.select(b.compare("ole", x, 0), undefined, result)


def _split(a: Arithmetic, x: Value) -> tuple[Value, Value]:
    """A positive x as 2**n times a fraction between sqrt(1/2) and sqrt(2)."""
    b = a.b
    subnormal = b.compare("olt", x, 2.0 ** (1 - a.bias))
    normal = b.select(subnormal, a.mul(x, 2**a.fraction_bits), x)
    bias = b.select(subnormal, a.value(a.bias + a.fraction_bits), a.bias)

    least = a.bits(sqrt(0.5))
    bits = b.binary("add", a.bits(normal), b.binary("sub", a.bits(1), least))
    # AVX2 converts only 32-bit integers.
    exponent = b.convert("trunc", b.binary("lshr", bits, a.fraction_bits), "i32")
    fraction = b.binary("add", b.binary("and", bits, (1 << a.fraction_bits) - 1), least)
    return a.sub(b.convert("sitofp", exponent, a.type.element), bias), a.from_bits(fraction)


def power(a: Arithmetic, x: Value, y: Value) -> Value:
    """exp(y log |x|), with C's special cases. It needs a wider type, which float64 lacks."""
    b = a.b
    if not a.single:
        return call_per_lane(b, "pow", x, y)
    wide = Arithmetic(b, a.cpu, a.type.of("double"))
    logarithm = log(wide, b.convert("fpext", b.intrinsic("fabs", x), "double"))
    size = exp(wide, wide.mul(b.convert("fpext", y, "double"), logarithm))
    size = b.convert("fptrunc", size, "float")

    def is_whole(value: Value) -> Value:
        return b.compare("oeq", b.intrinsic("floor", value), value)

    # These are the cases in which y log |x| is NaN though the result is 1.
    unit_to_whole = b.binary("and", b.compare("oeq", x, -1), is_whole(y))
    trivial = b.binary("or", b.compare("oeq", x, 1), b.compare("oeq", y, 0))
    size = b.select(b.binary("or", trivial, unit_to_whole), a.value(1), size)

    to_whole = b.select(is_whole(a.mul(y, 0.5)), size, b.intrinsic("copysign", size, x))
    negative = b.binary("and", b.compare("olt", x, 0), b.compare("ogt", x, -inf))
    return b.select(is_whole(y), to_whole, b.select(negative, a.value(nan), size))
