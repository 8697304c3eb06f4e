"""exp, and the functions that are built on its argument reduction."""

from collections.abc import Callable
from decimal import Context
from fractions import Fraction

from autotune.compiler.llvm.builder import Type, Value
from autotune.compiler.llvm.shuffles import fold
from autotune.compiler.math import avx512
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.coefficients import COSH, ERF, ERFC, EXP, EXPM1, LOG_ERFC, SINH, TANH

LN2 = Fraction(Context(prec=40).ln(2))


def exp(a: Arithmetic, x: Value) -> Value:
    """2**n * exp(r), where x = n ln 2 + r."""
    # Far enough down that the result is 0 outright: a subnormal one is slow on Intel.
    x = a.at_least(x, -120 if a.single else -800)
    if not a.worth_a_test:
        return _exp_anywhere(a, x)
    value = a.b.branch(
        _any_above(a, x, a.bias // 3),
        lambda: _exp_anywhere(a, x),
        lambda: _exp_of_moderate(a, x),
        rarely=True,
    )
    assert value is not None
    return value


def _any_above(a: Arithmetic, x: Value, bound: float) -> Value:
    """Over several vectors, by the words that hold the signs and the exponents."""
    b, size = a.b, a.type.bits // 32
    words = b.bitcast(b.pure(x.type, f"freeze {x}"), Type("i32", a.type.lanes * size))
    while words.type.lanes * 4 > a.cpu.vector_bytes:
        words = b.intrinsic("smax", *fold(b, words))
    type = Type(a.type.element, words.type.lanes // size)
    above = b.compare("ugt", b.bitcast(words, type), bound)
    return b.call(f"llvm.vector.reduce.or.v{type.lanes}i1", Type("i1"), above)


def _exp_of_moderate(a: Arithmetic, x: Value) -> Value:
    """The same bits in fewer steps. With no large n, part of 2**n can go into the polynomial."""
    shift = a.bias // 2
    n, power = a.nearest_power(x, float(1 / LN2), shift)
    r = _reduced(a, x, n)
    return a.mul(a.polynomial(r, [c * 2.0**-shift for c in EXP[a.type.element]]), power)


def _exp_anywhere(a: Arithmetic, x: Value) -> Value:
    def rest(n: Value, factor: float) -> Value:
        return a.polynomial(_reduced(a, x, n), [factor * c for c in EXP[a.type.element]])

    return times_power(a, x, float(1 / LN2), rest)


def exp2(a: Arithmetic, x: Value) -> Value:
    terms = [float(Fraction(c) * LN2**k) for k, c in enumerate(EXP[a.type.element])]
    if avx512.applies(a):  # the same bits, and both instructions take care of the extremes
        r = avx512.fraction(a, x)
        return avx512.scaled(a, a.polynomial(r, terms), a.sub(x, r))
    x = a.at_least(x, -170 if a.single else -1150)
    return times_power(a, x, 1, lambda n, by: a.polynomial(a.sub(x, n), [by * c for c in terms]))


def times_power(
    a: Arithmetic, x: Value, scale: float, rest: Callable[[Value, float], Value]
) -> Value:
    """2**n * rest(n, 1), for the n that is nearest to x * scale. `rest` takes a factor."""
    b = a.b
    offset = a.rounder + a.bias - 1
    shifted = a.bits(a.fma(x, scale, offset))
    # Only n is capped. Beyond the cap r grows, and the result overflows as it should. A NaN, being
    # a large unsigned integer, is capped too, and lives on in r.
    shifted = b.intrinsic("umin", shifted, a.bits(offset + a.bias + 1))
    n = a.sub(a.from_bits(shifted), offset)
    if avx512.applies(a):
        return avx512.scaled(a, rest(n, 1), n)

    # n spans more than the exponents of normal floats. At the top, 2 exp(r) * 2**(n - 1) stays
    # inside them. At the bottom, what the power cannot hold goes into the other factor's exponent.
    exponent = b.binary("shl", shifted, a.fraction_bits)
    power = b.intrinsic("smax", exponent, 1 << a.fraction_bits)
    lowered = b.binary("add", a.bits(rest(n, 2)), b.binary("sub", exponent, power))
    return a.mul(a.from_bits(lowered), a.from_bits(power))


def _reduced(a: Arithmetic, x: Value, n: Value) -> Value:
    """x - n ln 2. Both ways to exp take it from here, since they must give the same bits."""
    return a.remainder(x, n, LN2, a.exponent_widths)


def expm1(a: Arithmetic, x: Value) -> Value:
    """2**n (exp(r) - 1) + (2**n - 1), halved on the way so that 2**n is finite."""
    clamped = a.at_most(a.at_least(x, -40), float((a.bias + 1.25) * LN2))
    n, half = a.nearest_power(clamped, float(1 / LN2), shift=-1)
    r = _reduced(a, clamped, n)
    rest = a.fma(a.mul(r, r), a.polynomial(r, EXPM1[a.type.element][1:]), r)
    return _unless_tiny(a, x, a.mul(a.fma(half, rest, a.sub(half, 0.5)), 2))


def sinh(a: Arithmetic, x: Value) -> Value:
    return _unless_tiny(a, x, a.b.intrinsic("copysign", _hyperbolic(a, x, odd=True), x))


def cosh(a: Arithmetic, x: Value) -> Value:
    return _hyperbolic(a, x, odd=False)


def _hyperbolic(a: Arithmetic, x: Value, odd: bool) -> Value:
    """The addition formula, with |x| = n ln 2 + r. It is halved on the way, as in `expm1`."""
    b, element = a.b, a.type.element
    size = a.at_most(b.intrinsic("fabs", x), float((a.bias + 2.25) * LN2))
    n, rising = a.nearest_power(size, float(1 / LN2), shift=-2)
    falling = b.binary("sub", a.bits(1 / 4), b.binary("sub", a.bits(rising), a.bits(1 / 4)))
    falling = a.from_bits(b.intrinsic("smax", falling, 0))
    main, other = a.add(rising, falling), a.sub(rising, falling)
    if odd:
        main, other = other, main
    r = _reduced(a, size, n)
    square = a.mul(r, r)
    even = a.mul(a.mul(main, square), a.polynomial(square, COSH[element][1:]))
    return a.mul(a.add(main, a.fma(other, a.odd_polynomial(r, square, SINH[element]), even)), 2)


def _unless_tiny(a: Arithmetic, x: Value, result: Value) -> Value:
    """A tiny x is its own result. Halving it would lose a digit, or a zero's sign."""
    return a.b.select(a.b.compare("olt", a.b.intrinsic("fabs", x), 2.0**-54), x, result)


def tanh(a: Arithmetic, x: Value) -> Value:
    """The addition formula, with x = n ln 2 / 2 + r.

    The first part's tanh is (2**n - 1) / (2**n + 1), so with t = tanh(r) the whole is
    ((2**n + 1) t + (2**n - 1)) / ((2**n - 1) t + (2**n + 1)), which does not cancel near 0.
    """
    saturated = 10 if a.single else 20
    x = a.at_most(a.at_least(x, -saturated), saturated)
    n, power = a.nearest_power(x, float(2 / LN2))
    r = a.fma(n, float(-LN2 / 2), x)  # one piece will do: tanh flattens faster than its error grows
    t = a.mul(r, a.polynomial(a.mul(r, r), TANH[a.type.element]))
    above = a.add(power, 1)
    below = a.neg(a.sub(1, power))  # -0 at n = 0, which leaves the sign of a zero x alone
    return a.div(a.fma(above, t, below), a.fma(below, t, above))


def erf(a: Arithmetic, x: Value) -> Value:
    """An odd polynomial below 1, and 1 - exp(polynomial) from there on."""
    b, element = a.b, a.type.element
    near = a.fma(x, a.polynomial(a.mul(x, x), ERF[element]), x)

    size = a.at_most(b.intrinsic("fabs", x), 4 if a.single else 6)  # where erf rounds to 1
    log_erfc = a.polynomial(a.sub(size, 1), LOG_ERFC[element])
    n, power = a.nearest_power(log_erfc, float(1 / LN2))
    r = a.fma(n, float(-LN2), log_erfc)
    far = a.fma(a.neg(power), a.polynomial(r, EXP[element]), 1)
    return b.select(b.compare("oge", size, 1), b.intrinsic("copysign", far, x), near)


def erfc(a: Arithmetic, x: Value) -> Value:
    """exp(-z**2) (1 + P) / (1 + 2 z) for z = |x|, and 2 minus that for a negative x."""
    b = a.b
    z = a.at_most(b.intrinsic("fabs", x), 11 if a.single else 28)  # where erfc rounds to 0
    p = a.polynomial(a.fma(a.div(z, a.add(z, 4)), 2, -1), ERFC[a.type.element])
    gauss, rest = _gaussian(a, z)
    divisor = a.fma(z, 2, 1)
    rest = a.sub(rest, a.div(a.fma(z, 2, a.sub(1, divisor)), divisor))  # and the divisor's rounding
    tail = a.div(a.fma(gauss, a.add(a.fma(p, rest, rest), p), gauss), divisor)
    return b.select(b.compare("olt", x, 0), a.sub(2, tail), tail)


def _gaussian(a: Arithmetic, z: Value) -> tuple[Value, Value]:
    """exp(-z**2) as g (1 + rest). exp would magnify any rounding of the square."""
    b = a.b
    if a.single:
        wide, z = a.widened(), b.convert("fpext", z, "double")
        return b.convert("fptrunc", exp(wide, wide.mul(wide.neg(z), z)), "float"), a.value(0)
    upper, lower = a.halves(z)
    d = a.mul(a.neg(lower), a.add(upper, z))
    return exp(a, a.mul(a.neg(upper), upper)), a.mul(d, a.polynomial(d, (1, 1 / 2, 1 / 6)))
