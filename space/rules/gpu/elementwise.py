"""The rule that gives each thread a few elements, with any reduction run in the thread alone.

Neighbouring threads take neighbouring vectors, and a thread's loads are all in flight together.
"""

from collections.abc import Sequence

from space.ir.program import row_major
from space.rules.draft import Draft
from space.rules.gpu.operands import aligned_width
from space.rules.site import Site
from space.rules.sketch import Sketch

THREADS = (256, 128, 512)
MOST_UNROLLED_TERMS = 32
PLENTY = 1 << 20  # elements, from which a thread can take several vectors and leave no GPU idle


def elementwise(site: Site) -> None:
    draft, unit, stage, inner, to_inner = (
        site.draft,
        site.unit,
        site.outer,
        site.inner,
        site.to_inner,
    )
    if not stage.free:
        return
    *rows, last = stage.free
    if rows:
        draft.step("reorder", *stage.free, *stage.reduced)
    width = min(aligned_width(draft, stage, last), aligned_width(draft, inner, to_inner[last]))
    if rows and _is_flat(stage) and not unit.reduction:
        rows, last, width = [], draft.fuse(stage.free, "flat"), stage.lanes
    guess = 4 // min(2, width) if stage.elements >= PLENTY else 1
    repeats = draft.choice([guess, 1, 2, 4, 8] if rows or not unit.reduction else [1])
    vectors, lane = draft.split(last, last, "ov", draft.choice([width, 1, stage.lanes]))
    if rows:
        above, repeat = draft.split(rows[-1], rows[-1], "ou", repeats)
        draft.step("reorder", above, vectors, repeat)
        every = draft.fuse([*rows[:-1], above, vectors], "all")
        block, thread = draft.split(every, last, "bt", draft.choice(THREADS))
    else:
        turns, thread = draft.split(vectors, last, "rt", draft.choice(THREADS))
        block, repeat = draft.split(turns, last, "bu", repeats)
    draft.step("reorder", block, thread, *stage.reduced, repeat, lane)
    draft.step("bind", block=block, thread=thread)
    _tile(draft, stage, [repeat], lane)
    if unit.reduction:
        draft.step("compute_at", inner.name, at=thread)
        *tile, lane = [to_inner[axis] for axis in stage.free]
        draft.step("reorder", *inner.reduced, *tile, lane)
        _tile(draft, inner, tile, lane)


def _tile(draft: Draft, stage: Sketch, unrolled: Sequence[str], lane: str) -> None:
    if stage.terms <= MOST_UNROLLED_TERMS:
        unrolled = [*stage.reduced, *unrolled]
    else:
        last = stage.reduced[-1]
        unrolled = [draft.split(last, last, "ou", draft.choice([4, 1, 8]))[1], *unrolled]
    for loop in unrolled:
        draft.step("unroll", loop)
    draft.step("vectorize", lane)


def _is_flat(stage: Sketch) -> bool:
    """Whether all its arrays are dense and lie alike, so that rows need not be told apart."""
    shape = tuple([stage.extents[axis] for axis in stage.free])
    dense = {a: s for a, s, n in zip(stage.free, row_major(shape), shape, strict=True) if n > 1}
    return not stage.reduced and all(
        {a: s for a, s in operand.strides.items() if stage.extents[a] > 1} in ({}, dense)
        and not operand.load.border
        for operand in (*stage.operands, stage.result)
    )
