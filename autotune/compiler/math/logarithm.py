"""The logarithms."""

from decimal import Context
from fractions import Fraction
from math import inf, nan, sqrt

from autotune.compiler.llvm.builder import Type, Value
from autotune.compiler.llvm.shuffles import concatenate, fold
from autotune.compiler.math import avx512
from autotune.compiler.math.arithmetic import Arithmetic, pieces
from autotune.compiler.math.coefficients import LOG
from autotune.compiler.math.exponential import LN2

LN10 = Fraction(Context(prec=40).ln(10))


def log(a: Arithmetic, x: Value) -> Value:
    """n ln 2 + log(1 + f), where x = 2**n (1 + f)."""
    n, fraction = split(a, x)
    return a.fma(n, float(LN2), _log_near_one(a, fraction))


def log2(a: Arithmetic, x: Value) -> Value:
    n, fraction = split(a, x)
    return a.fma(_log_near_one(a, fraction), float(1 / LN2), n)


def log10(a: Arithmetic, x: Value) -> Value:
    """The multiple of log10(2) is rounded last, so that powers of ten come out whole."""
    n, fraction = split(a, x)
    upper, lower = pieces(LN2 / LN10, a.exponent_widths)
    rest = a.fma(_log_near_one(a, fraction), float(1 / LN10), a.mul(n, lower))
    return a.fma(n, upper, rest)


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


def split(a: Arithmetic, x: Value) -> tuple[Value, Value]:
    """x as 2**n times a fraction between sqrt(1/2) and sqrt(2).

    Where x is not a positive number, n is its logarithm, or else the fraction is NaN.
    """
    b = a.b
    if avx512.applies(a):
        n, fraction = avx512.exponent(a, x), avx512.mantissa(a, x)
        large = b.compare("oge", fraction, sqrt(2))
        return b.select(large, a.add(n, 1), n), b.select(large, a.mul(fraction, 0.5), fraction)
    if not a.worth_a_test:
        return _split_any(a, x)
    both = b.branch(
        _any_unusual(a, x),
        lambda: concatenate(b, _split_any(a, x)),
        lambda: concatenate(b, _split_normal(a, x)),
        rarely=True,
    )
    assert both is not None
    return fold(b, both)


def _any_unusual(a: Arithmetic, x: Value) -> Value:
    """Whether some lane is not a positive normal number, by the words that hold the exponents."""
    b, size, least = a.b, a.type.bits // 32, 1 << a.fraction_bits
    above = b.binary("sub", a.bits(b.pure(x.type, f"freeze {x}")), least)
    words = b.bitcast(above, Type("i32", a.type.lanes * size))
    while words.type.lanes * 4 > a.cpu.vector_bytes:
        words = b.intrinsic("umax", *fold(b, words))
    type = Type(above.type.element, words.type.lanes // size)
    unusual = b.compare("uge", b.bitcast(words, type), 2 * a.bias * least)
    return b.call(f"llvm.vector.reduce.or.v{type.lanes}i1", Type("i1"), unusual)


def _split_any(a: Arithmetic, x: Value) -> tuple[Value, Value]:
    b = a.b
    subnormal = b.compare("olt", x, 2.0 ** (1 - a.bias))
    normal = b.select(subnormal, a.mul(x, 2**a.fraction_bits), x)
    n, fraction = _split_normal(a, normal)
    n = b.select(subnormal, a.sub(n, a.fraction_bits), n)
    n = b.select(b.compare("olt", x, inf), n, x)
    undefined = b.select(b.compare("oeq", x, 0), a.value(-inf), nan)
    return b.select(b.compare("ole", x, 0), undefined, n), fraction


def _split_normal(a: Arithmetic, x: Value) -> tuple[Value, Value]:
    b, least = a.b, a.bits(sqrt(0.5))
    bits = b.binary("add", a.bits(x), b.binary("sub", a.bits(1), least))
    # Under the rounder's own bits, an integer is a float. AVX2 cannot convert a 64-bit one.
    exponent = b.binary("or", b.binary("lshr", bits, a.fraction_bits), a.bits(a.rounder))
    fraction = b.binary("add", b.binary("and", bits, (1 << a.fraction_bits) - 1), least)
    return a.sub(a.from_bits(exponent), a.rounder + a.bias), a.from_bits(fraction)
