"""Complex arithmetic, as arithmetic on the real and the imaginary parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import exp, inf

import numpy as np

from space.ir.expr import Const, Expr, Op
from space.reference.evaluate import operate


@dataclass(frozen=True)
class Real:
    """An expression with Python's operators. A number beside it takes its type."""

    expr: Expr

    def op(self, name: str, *others: Real | float, type: str = "") -> Real:
        args = (self.expr, *[self.like(other).expr for other in others])
        type, numbers = type or self.expr.type, [arg for arg in args if isinstance(arg, Const)]
        if len(numbers) < len(args):
            return Real(Op(name, args, type))
        with np.errstate(all="ignore"):
            value = operate(name, type, [np.asarray(each.value, each.type) for each in numbers])
        return Real(Const(int(value) if type == "bool" else float(value), type))

    def like(self, other: Real | float) -> Real:
        if isinstance(other, Real):
            return other
        return Real(Const(float(np.dtype(self.expr.type).type(other)), self.expr.type))

    def test(self, name: str, other: Real | float) -> Real:
        return self.op(name, other, type="bool")

    def where(self, condition: Real, instead: Real | float) -> Real:
        """Itself, but `instead` where the condition holds."""
        if isinstance(condition.expr, Const):
            return self.like(instead) if condition.expr.value else self
        return condition.op("select", self.like(instead), self, type=self.expr.type)

    def __add__(self, other: Real | float) -> Real:
        return self.op("add", other)

    def __sub__(self, other: Real | float) -> Real:
        return self.op("sub", other)

    def __mul__(self, other: Real | float) -> Real:
        return self.op("mul", other)

    def __truediv__(self, other: Real | float) -> Real:
        return self.op("div", other)

    def __neg__(self) -> Real:
        return self.op("neg")

    def __abs__(self) -> Real:
        return self.op("abs")


Pair = tuple[Real, Real]
# By type: the sizes whose squares are safe, and the even powers of 2 that bring others there.
_SCALES = {"float32": (-50, 60, 90, -70), "float64": (-450, 500, 600, -600)}
_EXP_STEP = {"float32": 64, "float64": 512}  # above it, exp is taken in two factors


@dataclass(frozen=True)
class ComplexArithmetic:
    """`share` is given each value that is used several times, and may replace it by a read."""

    share: Callable[[Real], Real]

    def apply(self, name: str, args: Sequence[Pair]) -> Pair:
        (a, b), (c, d) = args[0], args[-1]
        match name:
            case "add" | "sub":
                return a.op(name, c), b.op(name, d)
            case "neg":
                return -a, -b
            case "conj":
                return a, -b
            case "exp":
                return self._exp(*self._shared(a, b))
            case "sqrt":
                return self._sqrt(*self._shared(a, b))
            case "div":
                return self._divide(*self._shared(a, b, c, d))
        a, b, c, d = self._shared(a, b, c, d)
        # With all four products rounded, z * w equals w * z, and z * conj(z) is real.
        ac, bd, ad, bc = (product.op("round") for product in (a * c, b * d, a * d, b * c))
        return ac - bd, ad + bc

    def power(self, base: Pair, count: int) -> Pair:
        one = base[0].like(1), base[0].like(0)
        if count < 0:
            return self.apply("div", [one, self.power(base, -count)])
        if count < 2:
            return base if count else one
        half = self.power(base, count // 2)
        square = self.apply("mul", [half, half])
        return self.apply("mul", [square, base]) if count % 2 else square

    def size(self, a: Real, b: Real) -> Real:
        a, b = self._shared(a, b)
        length = _length(a, b) * _scale(a, b, -1)
        return length.where(abs(a).test("eq", inf).op("or", abs(b).test("eq", inf)), inf)

    def _shared(self, *values: Real) -> list[Real]:
        return list(map(self.share, values))

    def _divide(self, a: Real, b: Real, c: Real, d: Real) -> Pair:
        """Smith's method, as NumPy has it: the divisor's larger part divides its smaller."""
        wide = abs(d).test("le", abs(c))
        long, short = d.where(wide, c), c.where(wide, d)
        ratio = self.share(short / long)
        scale = self.share(a.like(1) / (long + short * ratio))
        real = (a * ratio + b).where(wide, a + b * ratio) * scale
        imaginary = (b * ratio - a).where(wide, b - a * ratio) * scale
        is_zero = long.test("eq", 0).op("and", wide)
        return real.where(is_zero, a * inf), imaginary.where(is_zero, b * inf)

    def _exp(self, a: Real, b: Real) -> Pair:
        step = _EXP_STEP[a.expr.type]
        is_large = a.like(step).test("lt", a)
        grown = self.share(a.where(is_large, a - step).op("exp"))
        rest = a.like(1).where(is_large, exp(step))
        imaginary = grown * b.op("sin") * rest
        return grown * b.op("cos") * rest, imaginary.where(b.test("eq", 0), b)

    def _sqrt(self, a: Real, b: Real) -> Pair:
        """The root's larger part comes from a sum, in which nothing cancels."""
        half = (abs(a) * _scale(a, b, 1) + _length(a, b)) * 0.5
        large = half.op("sqrt") * _scale(a, b, -0.5)
        large = self.share(
            large.where(abs(a).test("eq", inf).op("or", abs(b).test("eq", inf)), inf)
        )
        small = (abs(b) / (large + large)).where(large.test("eq", 0), 0)
        small = self.share(small.where(abs(b).test("eq", inf), inf))
        is_left = a.test("lt", 0)
        return large.where(is_left, small), small.where(is_left, large).op("copysign", b)


def _scale(a: Real, b: Real, power: float) -> Real:
    """A power of the factor that keeps the parts' squares from overflowing or vanishing."""
    least, most, up, down = _SCALES[a.expr.type]
    size = abs(a) + abs(b)
    scale = a.like(1).where(size.test("lt", 2.0**least), 2.0 ** (up * power))
    return scale.where(a.like(2.0**most).test("lt", size), 2.0 ** (down * power))


def _length(a: Real, b: Real) -> Real:
    """The absolute value times its scale."""
    x, y = a * _scale(a, b, 1), b * _scale(a, b, 1)
    return (x * x + y * y).op("sqrt")
