"""Rearranging vectors in registers."""

from collections.abc import Callable, Sequence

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


def reduce_each(
    b: Builder, rows: Sequence[Value], combine: Callable[[Value, Value], Value]
) -> Value:
    """The horizontal reductions of a power of two of vectors, as one vector.

    Each step combines a row's lower half with its upper half. The halves of two rows then fill one
    vector, so that all the rows together take little longer than one.
    """
    count, width = len(rows), rows[0].type.lanes
    if count == 1:
        return rows[0] if width == 1 else reduce_each(b, [combine(*fold(b, rows[0]))], combine)
    span = width  # the lanes that each row still has
    while span > 1:
        span //= 2
        lower = [n - span + width if n & span else n for n in range(width)]
        upper = [n + span for n in lower]
        if half := len(rows) // 2:
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [combine(b.shuffle(*pair, lower), b.shuffle(*pair, upper)) for pair in pairs]
        else:
            rows = [combine(rows[0], b.shuffle(rows[0], None, [n ^ span for n in range(width)]))]
    step = width * len(rows) // count
    places = [n % len(rows) * width + n // len(rows) * step for n in range(count)]
    return b.shuffle(concatenate(b, rows), None, places)
