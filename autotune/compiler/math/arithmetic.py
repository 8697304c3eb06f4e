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

    def polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        """Horner's rule, which takes the fewest instructions. The constant term comes first."""
        total = self.value(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.fma(total, x, coefficient)
        return total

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
        """x - n * period, with the period cut into pieces of so many bits (Cody and Waite).

        The pieces are rounded down, so all are positive and x = -0 keeps its sign.
        """
        for width in widths:
            unit = Fraction(2) ** (frexp(period)[1] - width)
            piece = floor(period / unit) * unit
            x = self.fma(n, -float(piece), x)
            period -= piece
        return x
