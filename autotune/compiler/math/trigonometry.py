"""sin, cos and atan2."""

from fractions import Fraction

from autotune.compiler.llvm.builder import Type, Value
from autotune.compiler.math.arithmetic import Arithmetic
from autotune.compiler.math.coefficients import ATAN, COS, SIN
from autotune.compiler.math.libm import call_per_lane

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
    square = a.mul(t, t)
    angle = a.fma(a.mul(t, square), a.polynomial(square, ATAN[a.type.element][1:]), t)

    angle = a.add(angle, b.select(turned, a.value(float(HALF_PI / 2)), 0))
    angle = b.select(steep, a.sub(float(HALF_PI), angle), angle)
    angle = b.select(b.compare("slt", a.bits(x), 0), a.sub(float(2 * HALF_PI), angle), angle)
    return b.intrinsic("copysign", angle, y)


def _sine(a: Arithmetic, x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2), as the sine or cosine of r, where x = n pi / 2 + r."""
    b, element = a.b, a.type.element
    _, widths = REDUCTIONS[element, a.cpu.fma]
    offset = a.rounder + quarter_turns
    shifted = a.fma(x, float(1 / HALF_PI), offset)
    r = a.remainder(x, a.sub(shifted, offset), HALF_PI, widths)
    square = a.mul(r, r)
    sine = a.mul(r, a.polynomial(square, SIN[element]))
    cosine = a.polynomial(square, COS[element])

    quadrant = a.bits(shifted)
    odd = b.compare("slt", b.binary("shl", quadrant, a.type.bits - 1), 0)
    sign = b.binary("shl", b.binary("lshr", quadrant, 1), a.type.bits - 1)
    return a.from_bits(b.binary("xor", a.bits(b.select(odd, cosine, sine)), sign))


def _mend_huge(a: Arithmetic, name: str, x: Value, quick: Value) -> Value:
    """Ask libm about huge arguments. Other lanes keep their result, whatever is beside them."""
    b = a.b
    limit, _ = REDUCTIONS[a.type.element, a.cpu.fma]
    huge = b.compare("ogt", b.intrinsic("fabs", x), limit)
    huge = b.pure(huge.type, f"freeze {huge}")
    any_huge = b.compare("ne", b.bitcast(huge, Type(f"i{a.type.lanes}")), 0)
    result = b.branch(
        any_huge, lambda: b.select(huge, call_per_lane(b, name, x), quick), lambda: quick
    )
    assert result is not None
    return result
