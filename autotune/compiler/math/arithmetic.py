"""The float arithmetic that the math functions are written in."""

from collections.abc import Sequence
from fractions import Fraction
from math import floor, frexp

from autotune.compiler.llvm.builder import Builder, Type, Value, const
from space.cpu import Cpu

ValueOrNumber = Value | float


class Arithmetic:
    """Operations on one float type. A number stands for itself in every lane."""

    def __init__(self, b: Builder, cpu: Cpu, type: Type) -> None:
        self.b, self.cpu, self.type = b, cpu, type
        self.single = type.element == "float"
        self.fraction_bits, self.bias = (23, 127) if self.single else (52, 1023)
        # Floats of this size are one apart, so adding it rounds to an integer, which is then in
        # the low bits of the sum.
        self.rounder: float = 1.5 * 2**self.fraction_bits
        # A constant in pieces of these widths: the first one's product with an exponent is exact.
        self.exponent_widths = (16, 24) if self.single else (42, 53)

    @property
    def worth_a_test(self) -> bool:
        """Whether to branch around rare cases: one test serves several vectors, with no masks."""
        width = 8 * self.cpu.vector_bytes
        return not self.cpu.gpu and width < 512 and self.type.lanes * self.type.bits > width

    def widened(self) -> "Arithmetic":
        return Arithmetic(self.b, self.cpu, self.type.of("double"))

    def value(self, x: ValueOrNumber) -> Value:
        return x if isinstance(x, Value) else const(self.type, x)

    def add(self, x: ValueOrNumber, y: ValueOrNumber) -> Value:
        return self.b.binary("fadd", self.value(x), y)

    def sub(self, x: ValueOrNumber, y: ValueOrNumber) -> Value:
        return self.b.binary("fsub", self.value(x), y)

    def mul(self, x: ValueOrNumber, y: ValueOrNumber) -> Value:
        return self.b.binary("fmul", self.value(x), y)

    def div(self, x: ValueOrNumber, y: ValueOrNumber) -> Value:
        return self.b.binary("fdiv", self.value(x), y)

    def neg(self, x: Value) -> Value:
        return self.b.pure(self.type, f"fneg {x}")

    def fma(self, x: ValueOrNumber, y: ValueOrNumber, z: ValueOrNumber) -> Value:
        """x * y + z. It rounds twice on a CPU that cannot fuse them."""
        if self.cpu.fma:
            return self.b.intrinsic("fma", self.value(x), y, z)
        return self.add(self.mul(x, y), z)

    def cancelling(self, x: Value, y: ValueOrNumber, z: Value) -> Value:
        """x * y + z where they nearly cancel, so that the product must not be rounded (Dekker)."""
        if self.cpu.fma:
            return self.fma(x, y, z)
        (x1, x2), (y1, y2), product = self.halves(x), self.halves(self.value(y)), self.mul(x, y)
        lost = self.fma(x1, y1, self.neg(product))
        for left, right in (x1, y2), (x2, y1), (x2, y2):
            lost = self.fma(left, right, lost)
        return self.add(self.add(product, z), lost)

    def halves(self, x: Value) -> tuple[Value, Value]:
        """The leading digits, so few that their square is exact, and the rest."""
        upper = self.from_bits(self.b.binary("and", self.bits(x), -2 << self.fraction_bits // 2))
        return upper, self.sub(x, upper)

    def odd_polynomial(self, x: Value, square: Value, coefficients: Sequence[float]) -> Value:
        """x P(x**2), where P(0) is 1. The largest term is added last, and is exact."""
        return self.fma(self.mul(x, square), self.polynomial(square, coefficients[1:]), x)

    def polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        """Horner's rule, which takes the fewest instructions. The constant term comes first."""
        total = self.value(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.fma(total, x, coefficient)
        return total

    def quick_polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        """The odd and the even terms apart, which halves the chain of dependent instructions."""
        even, odd = (self.polynomial(self.mul(x, x), coefficients[n::2]) for n in (0, 1))
        return self.fma(odd, x, even)

    def at_least(self, x: Value, bound: ValueOrNumber) -> Value:
        """One instruction, which keeps a NaN in `x` but on x86 ignores one in `bound`."""
        if self.cpu.x86:
            return self.b.select(self.b.compare("olt", x, bound), self.value(bound), x)
        return self.b.intrinsic("maximum", x, bound)

    def at_most(self, x: Value, bound: ValueOrNumber) -> Value:
        if self.cpu.x86:
            return self.b.select(self.b.compare("ogt", x, bound), self.value(bound), x)
        return self.b.intrinsic("minimum", x, bound)

    def bits(self, x: ValueOrNumber) -> Value:
        return self.b.convert("bitcast", self.value(x), f"i{self.type.bits}")

    def from_bits(self, bits: Value) -> Value:
        return self.b.bitcast(bits, self.type)

    def nearest_power(self, x: Value, scale: float, shift: int = 0) -> tuple[Value, Value]:
        """The integer n that is nearest to x * scale, and 2**(n + shift), a normal float."""
        offset = self.rounder + self.bias + shift
        shifted = self.fma(x, scale, offset)
        power = self.b.binary("shl", self.bits(shifted), self.fraction_bits)
        return self.sub(shifted, offset), self.from_bits(power)

    def remainder(self, x: Value, n: Value, period: Fraction, widths: Sequence[int]) -> Value:
        """x - n * period, with the period cut into pieces of so many bits (Cody and Waite)."""
        for piece in pieces(period, widths):
            x = self.fma(n, -piece, x)
        return x


def pieces(number: Fraction, widths: Sequence[int]) -> list[float]:
    """Terms of so many bits each. They are rounded down, so that -0 less 0 times each is -0."""
    terms = []
    for width in widths:
        unit = Fraction(2) ** (frexp(number)[1] - width)
        terms.append(float(floor(number / unit) * unit))
        number -= Fraction(terms[-1])
    return terms
