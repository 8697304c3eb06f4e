"""exp, and the functions that are built on its argument reduction."""

from decimal import Context
from fractions import Fraction

from autotune.compiler.llvm.builder import I32, Type, Value, const
from autotune.compiler.llvm.shuffles import concatenate, fold
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.coefficients import ERF, ERFC, EXP, LOG_ERFC, TANH

LN2 = Fraction(Context(prec=40).ln(2))


def exp(a: Arithmetic, x: Value) -> Value:
    """2**n * exp(r), where x = n ln 2 + r."""
    # Far enough down that the result is 0 outright: a subnormal one is slow on Intel.
    x = a.at_least(x, -120 if a.single else -800)
    width = 8 * a.cpu.vector_bytes
    if a.cpu.gpu or width == 512 or a.type.lanes * a.type.bits <= width:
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
    b = a.b
    offset = a.rounder + a.bias - 1
    shifted = a.bits(a.fma(x, float(1 / LN2), offset))
    # Only n is capped. Beyond the cap r grows, and the result overflows as it should. A NaN, being
    # a large unsigned integer, is capped too, and lives on in r.
    shifted = b.intrinsic("umin", shifted, a.bits(offset + a.bias + 1))
    n = a.sub(a.from_bits(shifted), offset)
    r = _reduced(a, x, n)
    coefficients = EXP[a.type.element]
    if "avx512f" in a.cpu.features and a.type.lanes * a.type.bits >= 512:
        return _scale_avx512(a, a.polynomial(r, coefficients), n)

    # n spans more than the exponents of normal floats. At the top, 2 exp(r) * 2**(n - 1) stays
    # inside them. At the bottom, what the power cannot hold goes into the other factor's exponent.
    doubled = a.polynomial(r, [2 * coefficient for coefficient in coefficients])
    exponent = b.binary("shl", shifted, a.fraction_bits)
    power = b.intrinsic("smax", exponent, 1 << a.fraction_bits)
    lowered = b.binary("add", a.bits(doubled), b.binary("sub", exponent, power))
    return a.mul(a.from_bits(lowered), a.from_bits(power))


def _reduced(a: Arithmetic, x: Value, n: Value) -> Value:
    """x - n ln 2. Both ways to exp take it from here, since they must give the same bits."""
    return a.remainder(x, n, LN2, (16, 24) if a.single else (42, 53))


def _scale_avx512(a: Arithmetic, x: Value, n: Value) -> Value:
    """x * 2**n in one instruction. It rounds once, so it gives the same bits as the long way."""
    name = f"llvm.x86.avx512.mask.scalef.{'ps' if a.single else 'pd'}.512"
    b, lanes = a.b, 512 // a.type.bits
    every_lane, current_rounding = const(Type(f"i{lanes}"), -1), const(I32, 4)
    parts = []
    for start in range(0, a.type.lanes, lanes):
        part, power = (b.shuffle(each, None, range(start, start + lanes)) for each in (x, n))
        parts.append(b.call(name, part.type, part, power, part, every_lane, current_rounding))
    return concatenate(b, parts)


def expm1(a: Arithmetic, x: Value) -> Value:
    """In float64: 2**n (exp(r) - 1) + (2**n - 1), halved on the way so that 2**n is finite."""
    clamped = a.at_most(a.at_least(x, -40), 710)
    n, half = a.nearest_power(clamped, float(1 / LN2), shift=-1)
    r = a.remainder(clamped, n, LN2, (42, 53))
    rest = a.fma(a.mul(r, r), a.polynomial(r, EXP["double"][2:]), r)
    result = a.mul(a.fma(half, rest, a.sub(half, 0.5)), 2)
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
    upper = a.from_bits(b.binary("and", a.bits(z), -1 << 27))  # 26 bits, so its square is exact
    d = a.mul(a.sub(upper, z), a.add(upper, z))
    return exp(a, a.mul(a.neg(upper), upper)), a.mul(d, a.polynomial(d, (1, 1 / 2, 1 / 6)))
