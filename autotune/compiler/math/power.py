"""pow, as exp(y log x). exp magnifies errors, so the steps between keep ten more bits.

A value's `tail` is what its rounding has lost. With AVX-512, tables that fit in two registers
shorten both polynomials.
"""

from decimal import Context, Decimal
from fractions import Fraction
from math import factorial, inf, nan

from autotune.compiler.llvm.builder import Type, Value
from autotune.compiler.llvm.shuffles import fold
from autotune.compiler.math import avx512
from autotune.compiler.math.arithmetic import Arithmetic, pieces
from autotune.compiler.math.avx512 import ENTRIES
from autotune.compiler.math.coefficients import EXPM1, LONG_LOG
from autotune.compiler.math.exponential import LN2, times_power
from autotune.compiler.math.logarithm import split

DIGITS = Context(prec=40)


def power(a: Arithmetic, x: Value, y: Value) -> Value:
    b, lanes, whole = a.b, a.type.lanes, 512 // a.type.bits
    if "avx512f" in a.cpu.features and lanes < whole:  # every width has to give the same bits
        x, y = (b.shuffle(each, None, [n % lanes for n in range(whole)]) for each in (x, y))
        return b.shuffle(power(Arithmetic(b, a.cpu, x.type), x, y), None, range(lanes))

    log, exp = (_log_by_table, _exp_by_table) if avx512.applies(a) else (_log, _exp)
    logarithm, tail = log(a, *split(a, b.intrinsic("fabs", x)))
    rough, small = a.mul(y, logarithm), a.mul(y, tail)
    product = a.add(rough, small)
    size = exp(a, product, a.add(a.cancelling(y, logarithm, a.neg(product)), small))
    if lanes == 1:
        return _special(a, x, y, rough, size)
    result = b.branch(
        _any_special(a, x, rough), lambda: _special(a, x, y, rough, size), lambda: size, rarely=True
    )
    assert result is not None
    return result


def _log(a: Arithmetic, n: Value, fraction: Value) -> tuple[Value, Value]:
    """n ln 2 + 2 atanh(s), as `log` has it, but with a tail for each of the first two terms."""
    s, s_tail = _ratio(a, fraction, a.value(1))
    twice, square = a.add(s, s), a.mul(s, s)
    cube = a.mul(square, s)
    square_tail = a.cancelling(s, s, a.neg(square))
    cube_tail = a.fma(square_tail, s, a.cancelling(square, s, a.neg(cube)))

    series = a.quick_polynomial(square, LONG_LOG[a.type.element])
    upper, lower = pieces(Fraction(2, 3), [a.fraction_bits + 1] * 2)
    factor = a.fma(square, series, upper)
    factor_tail = a.add(a.fma(square, series, a.sub(upper, factor)), lower)
    near = a.fma(cube, factor, twice)
    tail = a.mul(s_tail, a.fma(square, 2.05, 2))  # the slope is 2 / (1 - s**2)
    tail = a.fma(cube, factor_tail, a.fma(cube_tail, factor, tail))
    tail = a.add(tail, a.cancelling(cube, factor, a.sub(twice, near)))

    upper, lower = pieces(LN2, a.exponent_widths)
    whole = a.mul(n, upper)
    total = a.add(whole, near)
    return total, a.add(a.add(a.sub(whole, total), near), a.fma(n, lower, tail))


def _log_by_table(a: Arithmetic, n: Value, fraction: Value) -> tuple[Value, Value]:
    """n ln 2 + log c + 2 atanh(s), where c is the sixteenth that is nearest to the fraction."""
    shifted = a.add(fraction, a.rounder / ENTRIES)
    s, s_tail = _ratio(a, fraction, a.sub(shifted, a.rounder / ENTRIES))
    # The fraction is from 11 to 23 sixteenths, and the last four bits pick the entry.
    logs = [Fraction(DIGITS.ln(Decimal(8 + (k + 8) % ENTRIES) / ENTRIES)) for k in range(ENTRIES)]
    entry, entry_tail = _entries(a, shifted, logs, a.exponent_widths[0])
    upper, lower = pieces(LN2, a.exponent_widths)
    whole, square = a.fma(n, upper, entry), a.mul(s, s)
    total = a.fma(s, 2, whole)
    tail = a.add(a.fma(s, 2, a.sub(whole, total)), a.fma(s_tail, 2, a.fma(n, lower, entry_tail)))
    series = a.polynomial(square, [2 / k for k in range(3, 7 if a.single else 13, 2)])
    return total, a.fma(a.mul(s, square), series, tail)


def _ratio(a: Arithmetic, x: Value, c: Value) -> tuple[Value, Value]:
    """s = (x - c) / (x + c), and its tail. x is near c."""
    f, reciprocal = a.sub(x, c), a.div(1, a.add(x, c))
    s = a.mul(f, reciprocal)
    rest = a.cancelling(a.neg(s), f, a.fma(a.neg(s), a.add(c, c), f))
    return s, a.mul(rest, reciprocal)


def _exp(a: Arithmetic, x: Value, tail: Value) -> Value:
    """exp(x + tail). It errs so little before its last rounding that an exact result stays so."""

    def rest(n: Value, factor: float) -> Value:
        upper, lower = pieces(LN2, a.exponent_widths)
        exact, small = a.fma(n, -upper, x), a.fma(n, -lower, tail)
        r, leading = a.add(exact, small), a.add(exact, 1)
        small = a.add(small, a.add(a.sub(1, leading), exact))
        series = a.quick_polynomial(r, EXPM1[a.type.element][1:])
        return a.mul(a.add(leading, a.fma(a.mul(r, r), series, small)), factor)

    return times_power(a, x, float(1 / LN2), rest)


def _exp_by_table(a: Arithmetic, x: Value, tail: Value) -> Value:
    """2**n exp(r), where n is a number of sixteenths."""
    shifted = a.fma(x, float(1 / LN2), a.rounder / ENTRIES)
    n = a.sub(shifted, a.rounder / ENTRIES)
    upper, lower = pieces(LN2, [a.fraction_bits + 1] * 2)
    r = a.add(a.fma(n, -upper, x), a.fma(n, -lower, tail))
    roots = [Fraction(DIGITS.power(2, Decimal(k) / ENTRIES)) for k in range(ENTRIES)]
    entry, entry_tail = _entries(a, shifted, roots, a.fraction_bits)
    series = a.polynomial(r, [1 / factorial(k) for k in range(1, 5 if a.single else 8)])
    return avx512.scaled(a, a.add(entry, a.fma(a.mul(entry, r), series, entry_tail)), n)


def _entries(a: Arithmetic, key: Value, table: list[Fraction], places: int) -> tuple[Value, Value]:
    """An entry to so many binary places, and its tail."""
    uppers = [Fraction(round(entry * 2**places), 2**places) for entry in table]
    lowers = [entry - upper for entry, upper in zip(table, uppers, strict=True)]
    return avx512.look_up(a, key, uppers), avx512.look_up(a, key, lowers)


def _far(a: Arithmetic) -> float:
    """Beyond it, exp is 0 or infinite."""
    return 120 if a.single else 800


def _any_special(a: Arithmetic, x: Value, exponent: Value) -> Value:
    """True at least if some base has a sign, or some exponent of e is far or NaN."""
    b = a.b
    signs, squares = (b.pure(v.type, f"freeze {v}") for v in (a.bits(x), a.mul(exponent, exponent)))
    while signs.type.lanes * a.type.bits > 8 * a.cpu.vector_bytes and signs.type.lanes > 2:
        signs, squares = b.binary("or", *fold(b, signs)), b.binary("fadd", *fold(b, squares))
    special = b.binary(
        "or", b.compare("slt", signs, 0), b.compare("uge", squares, _far(a) ** 2 / 2)
    )
    return b.compare("ne", b.bitcast(special, Type(f"i{special.type.lanes}")), 0)


def _special(a: Arithmetic, x: Value, y: Value, exponent: Value, size: Value) -> Value:
    """C's special cases. `size` is exp(exponent), if that is not far."""
    b = a.b
    limit = b.select(b.compare("olt", exponent, 0), a.value(0), a.mul(exponent, inf))
    size = b.select(b.compare("olt", b.intrinsic("fabs", exponent), _far(a)), size, limit)

    def is_whole(value: Value) -> Value:
        return b.compare("oeq", b.intrinsic("floor", value), value)

    # These are the cases in which y log |x| is NaN though the result is 1.
    unit_to_whole = b.binary("and", b.compare("oeq", x, -1), is_whole(y))
    trivial = b.binary("or", b.compare("oeq", x, 1), b.compare("oeq", y, 0))
    size = b.select(b.binary("or", trivial, unit_to_whole), a.value(1), size)

    to_whole = b.select(is_whole(a.mul(y, 0.5)), size, b.intrinsic("copysign", size, x))
    negative = b.binary("and", b.compare("olt", x, 0), b.compare("ogt", x, -inf))
    return b.select(is_whole(y), to_whole, b.select(negative, a.value(nan), size))
