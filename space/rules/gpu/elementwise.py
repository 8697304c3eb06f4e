"""The rule that gives each thread a few elements, with any reduction run in the thread alone.

Neighbouring threads take neighbouring vectors, and a thread's loads are all in flight together.
"""

from collections.abc import Sequence

from space.ir.program import row_major
from space.rules.access_summary import AccessSummary
from space.rules.builder import SpaceBuilder
from space.rules.gpu.operands import aligned_width
from space.rules.site import Site

THREADS = (256, 128, 512)
MOST_UNROLLED_TERMS = 32
PLENTY = 1 << 20  # elements, from which a thread can take several vectors and leave no GPU idle


def elementwise(site: Site) -> None:
    space = site.space
    op = site.op
    stage = site.outer
    inner = site.inner
    to_inner = site.to_inner
    if not stage.free:
        return
    *rows, last = stage.free
    if rows:
        space.step("reorder", *stage.free, *stage.reduced)
    width = min(aligned_width(space, stage, last), aligned_width(space, inner, to_inner[last]))
    if rows and _is_flat(stage) and not op.reduction:
        rows, last, width = [], space.fuse(stage.free, "flat"), stage.lanes
    guess = 4 // min(2, width) if stage.elements >= PLENTY else 1
    repeats = space.choice([guess, 1, 2, 4, 8] if rows or not op.reduction else [1])
    vectors, lane = space.split(last, last, "ov", space.choice([width, 1, stage.lanes]))
    if rows:
        above, repeat = space.split(rows[-1], rows[-1], "ou", repeats)
        space.step("reorder", above, vectors, repeat)
        every = space.fuse([*rows[:-1], above, vectors], "all")
        block, thread = space.split(every, last, "bt", space.choice(THREADS))
    else:
        turns, thread = space.split(vectors, last, "rt", space.choice(THREADS))
        block, repeat = space.split(turns, last, "bu", repeats)
    space.step("reorder", block, thread, *stage.reduced, repeat, lane)
    space.step("bind", block=block, thread=thread)
    _tile(space, stage, [repeat], lane)
    if op.reduction:
        space.step("compute_at", inner.name, at=thread)
        *tile, lane = [to_inner[axis] for axis in stage.free]
        space.step("reorder", *inner.reduced, *tile, lane)
        _tile(space, inner, tile, lane)


def _tile(space: SpaceBuilder, stage: AccessSummary, unrolled: Sequence[str], lane: str) -> None:
    if stage.terms <= MOST_UNROLLED_TERMS:
        unrolled = [*stage.reduced, *unrolled]
    else:
        last = stage.reduced[-1]
        unrolled = [space.split(last, last, "ou", space.choice([4, 1, 8]))[1], *unrolled]
    for loop in unrolled:
        space.step("unroll", loop)
    space.step("vectorize", lane)


def _is_flat(stage: AccessSummary) -> bool:
    """Whether all its arrays are dense and lie alike, so that rows need not be told apart."""
    shape = tuple([stage.extents[axis] for axis in stage.free])
    dense = {a: s for a, s, n in zip(stage.free, row_major(shape), shape, strict=True) if n > 1}
    return not stage.reduced and all(
        {a: s for a, s in operand.strides.items() if stage.extents[a] > 1} in ({}, dense)
        and not operand.load.border
        for operand in (*stage.operands, stage.result)
    )
