"""Blocks for an elementwise stage whose operands lie across the result's rows.

A few rows of the result are written from end to end of a block. They read a few bytes from each of
the operand's rows, and the next few find those lines in the first cache. If the operand's rows fall
into too few of that cache's sets, the block is first copied to a buffer with a better pitch.
"""

from dataclasses import dataclass
from math import gcd

from space.cpu import CACHE_LINE, Cpu
from space.ir.types import size_of
from space.rules.access_summary import AccessPattern, AccessSummary

WAY = 4096  # bytes, after which a first cache's sets repeat
LONGEST, USUAL, SHORTEST = 256, 64, 32  # elements in a block's row
RUN = 4096  # bytes of an operand's row: a page, at whose end the prefetchers stop anyway
COPIED_RUN = 1024  # the same for a copy, which has to fit the second cache


@dataclass(frozen=True)
class Transposition:
    operands: list[AccessPattern]
    copied: list[AccessPattern]  # those that are likely to gain from a copy
    heights: list[int]  # of a tile, the best guess first
    rows: list[int]  # of a block
    columns: list[int]

    @staticmethod
    def of(
        stage: AccessSummary, along: str, across: str, cpu: Cpu, shared: bool
    ) -> "Transposition":
        """A block is `shared` if other stages are computed in it."""
        operands = [o for o in stage.operands if o.gathered(along) and o.strides.get(across) == 1]
        heights = [n for n in (1, 2, 4, 8, 16, 32, 64) if 16 <= n * stage.item <= CACHE_LINE]
        rows, columns = [USUAL, 16, 32, 128, 256, 1024], [USUAL, 16, 32, 128, 256, 512]
        if shared or stage.capacities:  # the pitch is not known, so read each line at once
            return Transposition(operands, [], heights[::-1], rows, columns)
        fitting = [_rows_in_cache(each, along, cpu) for each in operands]
        length = min(fitting, default=0) // max(1, len(operands))
        wide = stage.extents[across] * stage.item > 2 * CACHE_LINE
        copied = [
            each
            for each, count in zip(operands, fitting, strict=True)
            if wide and count < SHORTEST < stage.extents[along] and each.argument
        ]
        if copied:
            length = cpu.l2 // 4 // COPIED_RUN // len(copied)
        elif length < USUAL:
            heights.reverse()
        rows.insert(0, (COPIED_RUN if copied else RUN) // stage.item)
        columns.insert(0, max(SHORTEST, min(LONGEST, length)))
        return Transposition(operands, copied, heights, rows, columns)


def _rows_in_cache(operand: AccessPattern, along: str, cpu: Cpu) -> int:
    """Of how many rows a line each fits in half of the first cache."""
    pitch = operand.strides[along] * size_of(operand.load.type)
    return cpu.l1 // 2 // max(CACHE_LINE, gcd(pitch, WAY))
