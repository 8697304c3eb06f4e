"""The logarithms, and pow by way of them."""

from math import inf, nan, sqrt

from autotune.compiler.llvm.builder import Value
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.coefficients import LOG
from autotune.compiler.math.exponential import LN2, exp
from autotune.compiler.math.libm import call_per_lane


def log(a: Arithmetic, x: Value) -> Value:
    """n ln 2 + log(1 + f), where x = 2**n (1 + f)."""
    n, fraction = _split(a, x)
    return _mend_ends(a, x, a.fma(n, float(LN2), _log_near_one(a, fraction)))


def log2(a: Arithmetic, x: Value) -> Value:
    n, fraction = _split(a, x)
    return _mend_ends(a, x, a.fma(_log_near_one(a, fraction), float(1 / LN2), n))


def log1p(a: Arithmetic, x: Value) -> Value:
    """log(1 + x), corrected to first order for the rounding of that sum."""
    b, total = a.b, a.add(x, 1)
    correction = a.div(a.sub(x, a.sub(total, 1)), total)
    correction = b.select(b.compare("ord", correction, correction), correction, 0)
    return b.select(b.compare("oeq", total, 1), x, a.add(log(a, total), correction))


def _log_near_one(a: Arithmetic, fraction: Value) -> Value:
    """log(1 + f) = 2 atanh(s), where s = f / (2 + f)."""
    f = a.sub(fraction, 1)
    s = a.div(f, a.add(fraction, 1))
    square = a.mul(s, s)
    # 2 s = f - s f. Written so, the largest term is exact, and s's rounding hardly counts.
    correction = a.fma(square, a.polynomial(square, LOG[a.type.element]), a.neg(f))
    return a.fma(s, correction, f)


def _mend_ends(a: Arithmetic, x: Value, result: Value) -> Value:
    """A logarithm's values where x is not a positive number."""
    b = a.b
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
    wide = a.widened()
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
