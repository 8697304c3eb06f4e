"""The trigonometric functions and their inverses."""

from fractions import Fraction

from autotune.compiler.llvm.builder import Value
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.coefficients import ASIN, ATAN, COS, SIN, TAN
from autotune.compiler.math.libm import call_in_rare_lanes

HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459") / 2

# By type and whether the CPU has FMA: the greatest argument that is reduced here, and the widths
# of the pieces of pi / 2. Without FMA, a piece must be so short that its multiples are exact.
REDUCTIONS = {
    ("float", True): (2**17, (24, 24, 24)),
    ("float", False): (2**10, (14, 14, 14, 24)),
    ("double", True): (2**30, (53, 53, 53)),
    ("double", False): (2**20, (33, 33, 33, 53)),
}


def sin(a: Arithmetic, x: Value) -> Value:
    return _mend_huge(a, "sin", x, _sine(a, x, quarter_turns=0))


def cos(a: Arithmetic, x: Value) -> Value:
    return _mend_huge(a, "cos", x, _sine(a, x, quarter_turns=1))


def tan(a: Arithmetic, x: Value) -> Value:
    """tan(r) in the even quadrants, and -1 / tan(r) in the odd ones."""
    r, _, odd = _in_quadrant(a, x, quarter_turns=0)
    t = a.b.intrinsic("copysign", a.odd_polynomial(r, a.mul(r, r), TAN[a.type.element]), r)
    return _mend_huge(a, "tan", x, a.b.select(odd, a.div(-1, t), t))


def asin(a: Arithmetic, x: Value) -> Value:
    far, angle = _small_arcsine(a, x)
    angle = a.b.select(far, a.fma(angle, -2, float(HALF_PI)), angle)
    return a.b.intrinsic("copysign", angle, x)


def acos(a: Arithmetic, x: Value) -> Value:
    b, (far, angle) = a.b, _small_arcsine(a, x)
    angle = b.intrinsic("copysign", angle, x)
    start = b.select(b.compare("olt", x, 0), a.value(float(2 * HALF_PI)), 0)
    return b.select(far, a.fma(angle, 2, start), a.sub(float(HALF_PI), angle))


def _small_arcsine(a: Arithmetic, x: Value) -> tuple[Value, Value]:
    """Whether |x| is over 1/2. If it is, half of acos |x|, and if not, asin |x|."""
    b, size = a.b, a.b.intrinsic("fabs", x)
    far = b.compare("ogt", size, 0.5)
    square = b.select(far, a.fma(size, -0.5, 0.5), a.mul(x, x))
    sine = b.select(far, b.intrinsic("sqrt", square), size)
    return far, a.odd_polynomial(sine, square, ASIN[a.type.element])


def atan(a: Arithmetic, x: Value) -> Value:
    """The angle is measured from the nearest of the two axes and the diagonal."""
    b, size = a.b, a.b.intrinsic("fabs", x)
    turned, steep = b.compare("ogt", size, 0.5), b.compare("ogt", size, 2)

    def pick(flat: Value, diagonal: Value, upright: Value) -> Value:
        return b.select(steep, upright, b.select(turned, diagonal, flat))

    t = a.div(pick(size, a.sub(size, 1), a.value(-1)), pick(a.value(1), a.add(size, 1), size))
    start = pick(*[a.value(float(HALF_PI * n / 2)) for n in range(3)])
    angle = a.add(start, a.odd_polynomial(t, a.mul(t, t), ATAN[a.type.element]))
    return b.intrinsic("copysign", angle, x)


def atan2(a: Arithmetic, y: Value, x: Value) -> Value:
    """The angle in the first octant, from one division, and then reflected into its own."""
    b = a.b
    across, up = b.intrinsic("fabs", x), b.intrinsic("fabs", y)
    steep = b.compare("ogt", up, across)
    short, long = b.select(steep, across, up), b.select(steep, up, across)
    scale = b.select(b.compare("ogt", long, 2.0 ** (a.bias - 2)), a.value(0.25), 1)
    short, long = a.mul(short, scale), a.mul(long, scale)  # so that no sum overflows

    # From a slope of 1/2, it is measured from the diagonal. The difference is exact there.
    turned = b.binary(
        "and", b.compare("oge", a.add(short, short), long), b.compare("ogt", short, 0)
    )
    rise = b.select(turned, a.sub(short, long), short)
    t = a.div(rise, b.select(turned, a.add(short, long), long))
    t = b.select(b.compare("oeq", short, long), a.value(0), t)  # two zeros or two infinities
    angle = a.odd_polynomial(t, a.mul(t, t), ATAN[a.type.element])

    angle = a.add(angle, b.select(turned, a.value(float(HALF_PI / 2)), 0))
    angle = b.select(steep, a.sub(float(HALF_PI), angle), angle)
    angle = b.select(b.compare("slt", a.bits(x), 0), a.sub(float(2 * HALF_PI), angle), angle)
    return b.intrinsic("copysign", angle, y)


def _sine(a: Arithmetic, x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2), as the sine or cosine of r."""
    b, element = a.b, a.type.element
    r, quadrant, odd = _in_quadrant(a, x, quarter_turns)
    square = a.mul(r, r)
    sine = a.mul(r, a.polynomial(square, SIN[element]))
    cosine = a.polynomial(square, COS[element])
    sign = b.binary("shl", b.binary("lshr", quadrant, 1), a.type.bits - 1)
    return a.from_bits(b.binary("xor", a.bits(b.select(odd, cosine, sine)), sign))


def _in_quadrant(a: Arithmetic, x: Value, quarter_turns: int) -> tuple[Value, Value, Value]:
    """With x = n pi / 2 + r: r, the quadrant in an integer's low bits, and whether it is odd."""
    _, widths = REDUCTIONS[a.type.element, a.cpu.fma]
    offset = a.rounder + quarter_turns
    shifted = a.fma(x, float(1 / HALF_PI), offset)
    r, quadrant = a.remainder(x, a.sub(shifted, offset), HALF_PI, widths), a.bits(shifted)
    return r, quadrant, a.b.compare("slt", a.b.binary("shl", quadrant, a.type.bits - 1), 0)


def _mend_huge(a: Arithmetic, name: str, x: Value, quick: Value) -> Value:
    limit, _ = REDUCTIONS[a.type.element, a.cpu.fma]
    huge = a.b.compare("ogt", a.b.intrinsic("fabs", x), limit)
    return call_in_rare_lanes(a.b, huge, quick, name, x)
