"""Loads and stores of a vector's first lanes, where only the run can tell how many.

These serve a CPU whose masked moves are absent or slow. Each bit of the count stands for one
plain move, so eight lanes take three tests, and those go the same way in every row.
"""

from collections.abc import Callable

from autotune.compiler.llvm.builder import POINTER, Builder, Type, Value, const
from autotune.compiler.llvm.shuffles import fold


def store_prefix(b: Builder, pointer: Value, value: Value, count: Value, may_fill: bool) -> None:
    """Unless it `may_fill` the vector, `count` is less than its lanes."""

    def write(part: Value, offset: int = 0) -> None:
        b.do(f"store {part}, {_moved(b, pointer, count, part.type, offset)}, align 1")

    def by_bits() -> None:
        rest = value
        while rest.type.lanes > 1:
            low, high = fold(b, rest)
            lanes = low.type.lanes

            def taken(low: Value = low, high: Value = high, lanes: int = lanes) -> Value:
                write(low, 2 * lanes * (2 * lanes < value.type.lanes))
                return high

            rest = _either(b, _has_bit(b, count, lanes), taken, low)

    if may_fill:
        b.branch(b.compare("sge", count, value.type.lanes), lambda: write(value), by_bits)
    else:
        by_bits()


def load_prefix(b: Builder, pointer: Value, type: Type, count: Value, may_fill: bool) -> Value:
    """The other lanes are zero."""

    def read(part: Type, offset: int = 0) -> Value:
        return b.effect(part, f"load {part}, {_moved(b, pointer, count, part, offset)}, align 1")

    def by_bits() -> Value:
        rest = const(Type(type.element), 0)
        while (lanes := rest.type.lanes) < type.lanes:

            def taken(rest: Value = rest, lanes: int = lanes) -> Value:
                low = read(rest.type, 2 * lanes * (2 * lanes < type.lanes))
                return b.shuffle(low, rest, range(2 * lanes))

            alone = b.shuffle(rest, const(rest.type, 0), range(2 * lanes))
            rest = _either(b, _has_bit(b, count, lanes), taken, alone)
        return rest

    if not may_fill:
        return by_bits()
    value = b.branch(b.compare("sge", count, type.lanes), lambda: read(type), by_bits)
    assert value is not None
    return value


def _has_bit(b: Builder, count: Value, bit: int) -> Value:
    return b.compare("ne", b.binary("and", count, bit), 0)


def _either(b: Builder, test: Value, then: Callable[[], Value], otherwise: Value) -> Value:
    value = b.branch(test, then, lambda: otherwise)
    assert value is not None
    return value


def _moved(b: Builder, pointer: Value, count: Value, part: Type, unit: int) -> Value:
    """Past the lanes that the count's bits from `unit` upwards stand for."""
    if not unit:
        return pointer
    lanes = b.binary("and", count, -unit)
    return b.pure(POINTER, f"getelementptr {part.element}, {pointer}, {lanes}")
