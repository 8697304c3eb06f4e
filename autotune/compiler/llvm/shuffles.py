"""Rearranging vectors in registers."""

from collections.abc import Sequence

from autotune.compiler.llvm.builder import Builder, Value, const


def concatenate(b: Builder, parts: Sequence[Value]) -> Value:
    """Vectors of one type, end to end, and zeros up to a power of two of them."""
    while len(parts) > 1:
        parts = [*parts, const(parts[0].type, 0)]
        lanes = range(2 * parts[0].type.lanes)
        parts = [b.shuffle(parts[n], parts[n + 1], lanes) for n in range(0, len(parts) - 1, 2)]
    return parts[0]


def transposed_column(b: Builder, rows: Sequence[Value], column: int) -> Value:
    """Element `column` of each 16-byte row, as one vector.

    Rows are stacked so that each 16-byte block of a vector holds a square to transpose, which
    takes only the interleaves that never cross a block.
    """
    side = rows[0].type.lanes
    stacked = [concatenate(b, rows[n::side]) for n in range(side)]
    width, half = len(rows), side // 2

    def after(rounds: int, number: int) -> Value:
        if rounds == 0:
            return stacked[number]
        first, second = after(rounds - 1, number // 2), after(rounds - 1, number // 2 + half)
        picks = [
            block + number % 2 * half + n + source
            for block in range(0, width, side)
            for n in range(half)
            for source in (0, width)
        ]
        return b.shuffle(first, second, picks)

    return after(side.bit_length() - 1, column)


def fold(b: Builder, vector: Value) -> tuple[Value, Value]:
    """A vector's lower and upper halves."""
    lanes = vector.type.lanes
    halves = (range(lanes // 2), range(lanes // 2, lanes))
    return b.shuffle(vector, None, halves[0]), b.shuffle(vector, None, halves[1])
