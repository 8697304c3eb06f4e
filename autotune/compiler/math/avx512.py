"""AVX-512's instructions on exponents. Each gives the bits that the portable code does."""

from autotune.compiler.llvm.builder import I32, Type, Value, const
from autotune.compiler.llvm.shuffles import concatenate
from autotune.compiler.math.arithmetic import Arithmetic

NAN_IF_NEGATIVE = 0b1100  # vgetmant's sign control, with a result from 1 to 2


def applies(a: Arithmetic) -> bool:
    return "avx512f" in a.cpu.features and a.type.lanes * a.type.bits >= 512


def scaled(a: Arithmetic, x: Value, n: Value) -> Value:
    """x * 2**n, rounded once."""
    return _call(a, "scalef", x, n)


def exponent(a: Arithmetic, x: Value) -> Value:
    """floor(log2 |x|), of subnormals, zeros and infinities too."""
    return _call(a, "getexp", x)


def mantissa(a: Arithmetic, x: Value) -> Value:
    """x over 2**exponent(x). It is 1 for zeros and infinity, and NaN below zero."""
    return _call(a, "getmant", x, const(I32, NAN_IF_NEGATIVE))


def _call(a: Arithmetic, instruction: str, *args: Value) -> Value:
    name = f"llvm.x86.avx512.mask.{instruction}.{'ps' if a.single else 'pd'}.512"
    b, lanes = a.b, 512 // a.type.bits
    every_lane, current_rounding = const(Type(f"i{lanes}"), -1), const(I32, 4)
    results = []
    for start in range(0, a.type.lanes, lanes):
        span = range(start, start + lanes)
        parts = [b.shuffle(arg, None, span) if arg.type == a.type else arg for arg in args]
        results.append(b.call(name, parts[0].type, *parts, parts[0], every_lane, current_rounding))
    return concatenate(b, results)
