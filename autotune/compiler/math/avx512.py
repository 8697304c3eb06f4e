"""AVX-512's instructions on exponents and tables."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from autotune.compiler.llvm.builder import I32, Type, Value, const, const_vector
from autotune.compiler.llvm.shuffles import concatenate
from autotune.compiler.math.arithmetic import Arithmetic

ENTRIES = 16  # of a table
TO_NEAREST = 0b1000  # vreduce's rounding, with no exception for an inexact result
NAN_IF_NEGATIVE = 0b1100  # vgetmant's sign control, with a result from 1 to 2


def applies(a: Arithmetic) -> bool:
    return "avx512f" in a.cpu.features and a.type.lanes * a.type.bits >= 512


def scaled(a: Arithmetic, x: Value, n: Value) -> Value:
    """x * 2**n, rounded once."""
    return _call(a, "scalef", x, n)


def fraction(a: Arithmetic, x: Value) -> Value:
    """x less the nearest integer, and 0 for an infinity."""
    return _call(a, "reduce", x, const(I32, TO_NEAREST))


def exponent(a: Arithmetic, x: Value) -> Value:
    """floor(log2 |x|), of subnormals, zeros and infinities too."""
    return _call(a, "getexp", x)


def mantissa(a: Arithmetic, x: Value) -> Value:
    """x over 2**exponent(x). It is 1 for zeros and infinity, and NaN below zero."""
    return _call(a, "getmant", x, const(I32, NAN_IF_NEGATIVE))


def look_up(a: Arithmetic, key: Value, table: Sequence[Fraction]) -> Value:
    """The entry that the last four bits of a float pick."""
    name = f"llvm.x86.avx512.vpermi2var.{'ps' if a.single else 'pd'}.512"
    lanes, entries = 512 // a.type.bits, [float(entry) for entry in table]
    low, high = (const_vector(a.type.element, part) for part in (entries[:lanes], entries[-lanes:]))
    return concatenate(
        a.b, [a.b.call(name, low.type, low, k, high) for k in _parts(a, a.bits(key))]
    )


def _call(a: Arithmetic, instruction: str, x: Value, *rest: Value) -> Value:
    name = f"llvm.x86.avx512.mask.{instruction}.{'ps' if a.single else 'pd'}.512"
    every_lane, current_rounding = const(Type(f"i{512 // a.type.bits}"), -1), const(I32, 4)
    results = [
        a.b.call(name, first.type, first, *others, first, every_lane, current_rounding)
        for first, *others in zip(*[_parts(a, each) for each in (x, *rest)], strict=True)
    ]
    return concatenate(a.b, results)


def _parts(a: Arithmetic, value: Value) -> Iterator[Value]:
    """A value's part for each machine vector. A scalar serves them all."""
    lanes = 512 // a.type.bits
    for start in range(0, a.type.lanes, lanes):
        yield (
            a.b.shuffle(value, None, range(start, start + lanes)) if value.type.lanes > 1 else value
        )
