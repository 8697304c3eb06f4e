"""How a stage's region lies in its buffer.

Each dimension of a buffer is a digit of one of the tensor's indices. B[k, n] packed in panels
of 16 columns is the digits (n // 16, k, n % 16). Any layout is correct; a good one makes the
divisions vanish for both the writer and the reader.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from space.analysis.ranges import Ranges
from space.ir.index import Index, constant, linear
from space.lower.region import Access, Region


@dataclass(frozen=True, slots=True)
class Digit:
    dim: int
    unit: int
    size: int
    leading: bool = True  # the most significant digit of its index

    def count(self, region: Region) -> Index:
        """How many values it takes: `size`, or fewer as the run-time sizes decide."""
        dim = region.dims[self.dim]
        return (
            (dim + (self.unit - 1)) // self.unit
            if self.leading and dim.terms
            else constant(self.size)
        )


Layout = tuple[Digit, ...]


def plain_layout(shape: tuple[int, ...]) -> Layout:
    return tuple([Digit(dim, 1, size) for dim, size in enumerate(shape) if size != 1])


def packed_layout(region: Region, reads: Sequence[Access]) -> Layout:
    """The digits in the order of the loops that read them."""
    if len({(tuple([i.terms for i in read.indices]), read.loops) for read in reads}) != 1:
        return plain_layout(region.shape)
    read = reads[0]
    ranked: list[tuple[int, Digit]] = []
    for dim, index in enumerate(region.relative(read.indices)):
        if region.shape[dim] <= 1:
            continue
        units = _units(index, read.ranges, region.shape[dim])
        for unit, above in zip(units, [*units[1:], None], strict=True):
            terms = [t for t in index.terms if (unit == 1 or abs(t[1]) >= unit)]
            moving = linear([t for t in terms if above is None or abs(t[1]) < above]).variables()
            size = above // unit if above else -(-region.shape[dim] // unit)
            depth = max(map(read.loops.index, moving), default=-1)
            ranked.append((depth, Digit(dim, unit, size, leading=above is None)))
    digits: list[Digit] = []
    for _, digit in sorted(ranked, key=lambda pair: pair[0]):
        if digits and (digits[-1].dim, digits[-1].unit) == (digit.dim, digit.unit * digit.size):
            upper = digits.pop()
            size = min(upper.size * digit.size, -(-region.shape[digit.dim] // digit.unit))
            digit = Digit(digit.dim, digit.unit, size, upper.leading)
        digits.append(digit)
    return tuple(digits)


def _units(index: Index, ranges: Ranges, size: int) -> list[int]:
    """The places at which an index can be cut so that no lower part carries into a higher."""
    units = [1]
    for unit in sorted({c for _, c in index.terms if 1 < c < size}):
        low, high = ranges.bounds(linear([t for t in index.terms if t[1] < unit], index.const))
        whole = all(c % unit == 0 for _, c in index.terms if c >= unit)
        if low >= 0 and high < unit and whole and unit % units[-1] == 0:
            units.append(unit)
    return units


def locate(layout: Layout, indices: tuple[Index, ...], ranges: Ranges) -> tuple[Index, ...]:
    """Where the element at `indices` of the region is stored."""
    digits = []
    for digit in layout:
        index = indices[digit.dim]
        if digit.unit > 1:
            index = ranges.simplify(index // digit.unit)
        digits.append(index if digit.leading else ranges.simplify(index % digit.size))
    return tuple(digits)
