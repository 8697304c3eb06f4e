"""The rule for reductions, alone or with the stages that use them row by row, as in a softmax.

A block takes a few rows, and each row's columns are distributed over some of its threads. Every
stage has the same mapping, so a thread keeps its part of the row in registers between stages.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from space.gpu import WARP, power_of_two
from space.rules.access_summary import AccessSummary
from space.rules.builder import SpaceBuilder
from space.rules.gpu.operands import aligned_width, contiguous_axis
from space.rules.gpu.tiles import tile_axes
from space.rules.groups import Group

AlignedStage = tuple[
    AccessSummary, Mapping[str, str]
]  # a stage, and its own axis for each of the root's
MOST_ELEMENTS_A_TERM = 16


def row_axes(space: SpaceBuilder, group: Group) -> list[str]:
    """The root's axes that all of a group's stages follow, if the group is one for this rule."""
    (root, _), *members = stages = _aligned_stages(space, group)
    rows = [axis for axis in root.free if all(axis in follows for _, follows in members)]
    fused = {stage.plan.stage.tensor for stage, _ in members}
    for stage, follows in stages:
        beyond = set(stage.free) - {follows[axis] for axis in rows}
        if tile_axes(stage) or (stage.reduced and any(stage.extents[a] > 1 for a in beyond)):
            return []
        reads = [operand.load for operand in stage.operands if operand.tensor in fused]
        if any(index.terms and not index.name for load in reads for index in load.indices):
            return []
    # What only adds up a cut reduction's parts would confine a large stage to a block or two.
    terms = max([stage.elements * stage.terms for stage, _ in members if stage.reduced], default=0)
    return rows if terms and MOST_ELEMENTS_A_TERM * terms >= root.elements else []


def by_rows(space: SpaceBuilder, group: Group, rows: Sequence[str]) -> None:
    (root, _), *members = stages = _aligned_stages(space, group)
    main, follows = max(stages, key=lambda each: (each[0].terms, len(each[0].reduced)))
    along = contiguous_axis(main)
    row = next((axis for axis in rows if follows[axis] == along), rows[-1] if rows else None)
    mapping = _ThreadMapping.of(space, main, across_rows=row is not None and follows[row] == along)
    blocks = [axis for axis in rows if axis != row]
    if row is not None:
        outer, row_thread = space.split(row, row, "bt", mapping.rows)
        blocks.append(outer)
    mapping.columns(space, root, rows, blocks, [row_thread] if row else [])
    for stage, follows in members:
        assert row is not None
        space.step("compute_at", stage.name, at=blocks[-1])
        mapping.columns(space, stage, [follows[axis] for axis in rows], [], [follows[row]])


def _aligned_stages(space: SpaceBuilder, group: Group) -> list[AlignedStage]:
    own = {axis.name: axis.name for axis in group.root.plan.stage.axes}
    stages: list[AlignedStage] = []
    for op, follows in [(group.root, own), *[(m.op, m.follows) for m in group.members]]:
        stages.append((space.summary(op.plan), follows))
        if op.reduction:
            inner = {axis: op.inner_axes()[mine] for axis, mine in follows.items()}
            stages.append((space.summary(op.reduction), inner))
    return stages


@dataclass(frozen=True)
class _ThreadMapping:
    """The holes that a group's stages share."""

    rows: str  # in a block
    threads: str  # for a row
    width: str
    unrolled: str  # vectors of a thread
    across_rows: bool  # neighbouring rows, not columns, lie side by side

    @staticmethod
    def of(space: SpaceBuilder, main: AccessSummary, across_rows: bool) -> "_ThreadMapping":
        column = _column(main, main.reduced)
        if across_rows:
            threads = space.hole("sharers", [8, 16, 32, 4])
            unrolled = space.hole("turns", [8, 4, 16])
            return _ThreadMapping(
                space.hole("rows", [WARP, 16, 64]), threads, "1", unrolled, across_rows
            )
        width = aligned_width(space, main, column)
        most = power_of_two(-(-main.extents[column] // width))
        # Four vectors each keep loads in flight, and eight threads still read a whole cache line.
        guess = min(max(8, most // 4), most, 512)
        if most <= 8 * WARP:
            guess = min(guess, WARP)  # a row in one warp needs no barrier
        nearby = [
            min(max(1, n), most, 1024) for n in (guess // 2, guess * 2, guess * 4, guess // 4)
        ]
        threads = space.hole("sharers", [guess, *nearby])
        block = space.hole("block", [128, 256, 64, 512])
        width_hole = space.hole("width", [width, 1, main.lanes])
        unrolled = space.hole("turns", [8, 4, 16, 2])
        return _ThreadMapping(
            f"max(1, {block} // {threads})", threads, width_hole, unrolled, across_rows
        )

    def columns(
        self,
        space: SpaceBuilder,
        stage: AccessSummary,
        rows: Sequence[str],
        blocks: list[str],
        threads: list[str],
    ) -> None:
        """Map a stage's columns to threads, given the loops that its rows have become."""
        rest = [axis for axis in stage.free if axis not in rows] + list(stage.reduced)
        tile = []
        if columns := stage.reduced or rest:
            rest.remove(column := _column(stage, columns))
            vectors, lane = space.split(column, column, "wv", self.width)
            turns, thread = space.split(vectors, column, "rt", self.threads)
            threads = [thread, *threads] if self.across_rows else [*threads, thread]
            tile = [*space.split(turns, column, "ou", self.unrolled), lane]
        held = [axis for axis in rows if axis not in threads] if not blocks else []
        space.step("reorder", *blocks, *threads, *held, *rest, *tile)
        for loop in blocks:
            space.step("bind", block=loop)
        for loop in threads:
            space.step("bind", thread=loop)
        if tile:
            space.step("unroll", tile[1])
            space.step("vectorize", tile[2])


def _column(stage: AccessSummary, columns: Sequence[str]) -> str:
    along = contiguous_axis(stage)
    return max(reversed(columns), key=lambda axis: (axis == along, stage.extents[axis]))
