"""The rule for contractions and transposes: a block's tile passes through shared memory.

A thread's own tile is a few squares of a vector a side, spread over the block's tile, so that
a warp reads consecutive vectors of shared memory for each.
"""

from dataclasses import dataclass

from space.gpu import Gpu
from space.rules.access_summary import AccessSummary
from space.rules.builder import SpaceBuilder
from space.rules.gpu.operands import contiguous_axis
from space.rules.site import Site

LEAST = 8  # of each extent, for the copies to pay
# Threads down and across, and each one's squares down and across. Larger ones load less.
SHAPES = [(16, 16, 2, 2), (8, 16, 2, 2), (16, 8, 2, 2), (16, 16, 1, 1)]
SHAPES += [(8, 16, 1, 1), (16, 8, 1, 1), (8, 8, 1, 1), (4, 16, 1, 1), (4, 8, 1, 1)]


def tile_axes(stage: AccessSummary) -> tuple[str, str] | None:
    """The axes down and across a tile, if the stage reuses or transposes its operands."""
    axes = [axis for axis in stage.tileable if stage.extents[axis] >= LEAST]
    if len(axes) < 2:
        return None
    if not stage.reduced:
        along = contiguous_axis(stage)
        return (along, axes[-1]) if along and along in axes[:-1] else None
    term, across = _term_axis(stage), axes[-1]
    operands = [operand for operand in stage.operands if operand.moves(term)]
    for down in reversed(axes[:-1]) if stage.extents[term] >= LEAST else ():
        if {(True, False), (False, True)} <= {(o.moves(down), o.moves(across)) for o in operands}:
            return down, across
    return None


def tiled(site: Site, gpu: Gpu, down: str, across: str) -> None:
    space, outer, inner = site.space, site.outer, site.inner
    tile = _Tile.of(space, gpu, inner, down, across)
    rows, columns = site.to_outer[down], site.to_outer[across]
    blocks = [axis for axis in outer.free if axis not in (rows, columns)]
    above, row = space.split(rows, rows, "ob", tile.height)
    before, column = space.split(columns, columns, "ob", tile.width)
    blocks += [above, before]
    at = tile.arrange(space, outer, blocks, (row, rows), (column, columns))
    if site.op.reduction:
        space.step("compute_at", inner.name, at=before)
        at = tile.arrange(space, inner, [], (down, down), (across, across))
    for operand in inner.operands:
        reused = operand.moves(down) != operand.moves(across)
        if at and reused and operand.moves(_term_axis(inner)):
            site.copy(operand, None, at)
            if operand.argument:
                space.maybe(True, "prefetch", operand.tensor, at=at)
        elif not at and operand.gathered(across) and operand.moves(down):
            site.copy(operand, None, before)


@dataclass(frozen=True)
class _Tile:
    """Expressions of holes."""

    side: int
    threads: tuple[str, str]  # down and across
    height: str
    width: str
    pairs: str  # neighbouring threads that stand one above the other

    @staticmethod
    def of(space: SpaceBuilder, gpu: Gpu, stage: AccessSummary, down: str, across: str) -> "_Tile":
        side = min(4, stage.lanes)
        guess = _guess(gpu, stage, down, across, side) if stage.reduced else (16, 16, 1, 1)
        options = ((16, 8, 32, 4), (16, 8, 32), (1, 2, 4), (1, 2, 4))
        high, wide, tall, long = (
            space.hole(name, [first, *others])
            for name, first, others in zip(
                ("high", "wide", "tall", "long"), guess, options, strict=True
            )
        )
        # Shared memory serves a warp's 16-byte loads in half the time if pairs of threads agree.
        pairs = space.hole("pairs", [2, 1, 4] if stage.reduced else [1])
        height, width = f"{side} * {high} * {tall}", f"{side} * {wide} * {long}"
        return _Tile(side, (high, wide), height, width, pairs)

    def arrange(
        self,
        space: SpaceBuilder,
        stage: AccessSummary,
        blocks: list[str],
        rows: tuple[str, str],
        columns: tuple[str, str],
    ) -> str | None:
        """Share out a block's tile, given as loops and their axes. Returns the loop for copies."""
        squares, threads, sides = [], [], []
        for (loop, axis), count in zip((rows, columns), self.threads, strict=True):
            square, within = space.split(loop, axis, "sr", f"{self.side} * {count}")
            thread, side = space.split(within, axis, "tv", self.side)
            squares.append(square)
            threads.append(thread)
            sides.append(side)
        above, pair = space.split(threads[0], rows[1], "ap", self.pairs)
        threads = [above, threads[1], pair]
        held = [] if blocks else [a for a in stage.free if a not in (rows[1], columns[1])]
        terms = _terms(space, stage) if stage.reduced else []
        unrolled = [*terms[1:], squares[0], sides[0], squares[1]]
        space.step("reorder", *blocks, *threads, *held, *terms[:1], *unrolled, sides[1])
        for loop in blocks:
            space.step("bind", block=loop)
        for loop in threads:
            space.step("bind", thread=loop)
        for loop in unrolled:
            space.step("unroll", loop)
        space.step("vectorize", sides[1])
        return terms[0] if terms else None


def _terms(space: SpaceBuilder, stage: AccessSummary) -> list[str]:
    """One loop over slices of the terms, a window's offsets among them, and one within a slice."""
    axis = _term_axis(stage)
    others = [other for other in stage.reduced if other != axis]
    slices, within = space.split(axis, axis, "oi", space.choice([16, 8, 32]))
    if others:
        space.step("reorder", *others, slices, within)
    return [space.fuse([*others, slices], "slice"), within]


def _term_axis(stage: AccessSummary) -> str:
    return max(reversed(stage.reduced), key=stage.extents.__getitem__)


def _guess(gpu: Gpu, stage: AccessSummary, down: str, across: str, side: int) -> tuple[int, ...]:
    """The shape whose busiest multiprocessor is done first."""
    height, width = stage.extents[down], stage.extents[across]

    def cost(shape: tuple[int, int, int, int]) -> float:
        high, wide, tall, long = shape
        rows, columns = side * high * tall, side * wide * long
        blocks = stage.elements // (height * width) * -(-height // rows) * -(-width // columns)
        turn = side * side * tall * long + 4 * (tall + long) + 256 / min(rows, columns)
        return -(-blocks // gpu.multiprocessors) * max(128, high * wide) * turn

    return min(SHAPES, key=cost)
