"""The rule for stencils and pipelines of them: a band of rows that moves down the grid.

The rows of a band are unrolled, so they share their loads and whatever is inlined, and each is a
stream of its own from memory. Producers slide along with the band.
"""

from math import prod

from space.cpu import CACHE_LINE
from space.ir.loops import instructions
from space.rules.access_summary import AccessSummary
from space.rules.builder import SpaceBuilder, even_factors
from space.rules.site import Level, Site

MOST_CODE = 256  # instructions in a band, for each vector
MOST_STREAMS = 24  # rows of all arrays; the hardware's prefetchers follow few more
PAGE = 4096  # bytes; rows that lie a multiple of this apart share their sets of the first cache
LEAST_TASK = 32  # rows, since each task computes its producers' first windows whole
LINES_AHEAD = (8, 4, 32)  # of prefetches along each row of a band
MANY_LOADS = 9
LIGHT = 2  # instructions for each load
MOST_UNROLLED_TERMS = 32


def band_axis(site: Site) -> str | None:
    """The outermost axis along which the op or its producers read neighbours, if the rule fits."""
    stage, space = site.outer, site.space
    if site.op.reduction or not (site.group and has_long_rows(space, stage)):
        return None
    members = [(member, space.summary(member.op.plan)) for member in site.members]
    for axis in stage.free[:-1]:
        owns = [(stage, axis), *[(own, member.follows.get(axis)) for member, own in members]]
        if all(own for _, own in owns) and any(each.spread(own) for each, own in owns):
            return axis if all(member.beside is None for member in site.members) else None
    return None


def has_long_rows(space: SpaceBuilder, stage: AccessSummary) -> bool:
    """Whether plain vectors along its last axis fill their lanes."""
    if len(stage.free) < 2 or space.nest.tensors[stage.result.tensor].is_complex:
        return False
    row = stage.free[-1]
    if stage.reduced and not _is_window(space, stage):
        return False
    is_gathered = any(each.gathered(row) for each in stage.operands)
    return stage.extents[row] >= 2 * stage.lanes and not is_gathered


def _is_window(space: SpaceBuilder, stage: AccessSummary) -> bool:
    """Whether a reduction is a stencil's taps. A product shares whole vectors along some axis."""
    long = [axis for axis in stage.free if stage.extents[axis] > 1]
    in_lanes = [each for each in stage.operands if each.moves(stage.free[-1])]
    return (
        stage.most_terms <= MOST_UNROLLED_TERMS
        and all(each.moves(axis) for each in in_lanes for axis in long)
        and stage.capacities.keys().isdisjoint(stage.reduced)
        and stage.dot_width(space.cpu) == 1
        and stage.plan.parts is None
    )


def _size(stage: AccessSummary) -> int:
    """Instructions for each vector of results."""
    return stage.terms * (instructions(stage.plan.stage.body) + bool(stage.reduced))


def band_height(size: int) -> int:
    """The most rows of a stage that takes so many instructions."""
    return next((rows for rows in (8, 4, 2) if rows * size <= MOST_CODE), 1)


def stencil(site: Site, across: str) -> None:
    space, stage = site.space, site.outer
    at = stage.free.index(across)
    outside, inside, row = stage.free[:at], list(stage.free[at + 1 :]), stage.free[-1]
    heights, width = _heights(site, across), _line(stage)
    inside[-1], lanes = space.split(row, row, "oi", space.choice([width, 2 * width, 4 * width]))
    bands, *rows = space.split(across, across, "oi", space.choice(heights))
    site.blocks[across], cut, depths = heights[0], stage.free[at + 1], [1]
    if cut != row and stage.spread(cut):  # a band in three dimensions shares loads both ways
        fits = 2 * heights[0] * _size(stage) <= MOST_CODE
        depths = [2, 1, 3] if fits else [1, 2]
        inside[0], second = space.split(cut, cut, "oi", space.choice(depths))
        rows.append(second)
    tasks = [Level(axis, axis) for axis in outside]
    if site.threads > 1:
        share = max(LEAST_TASK if site.members else 1, stage.extents[across] // (4 * site.threads))
        factors = [-(-share * n // heights[0]) for n in (1, 2)]
        block, bands = space.split(bands, across, "bt", space.choice(factors))
        tasks.append(Level(block, across))
    unit = width if cut == row else depths[0]
    if site.followers(cut) == len(site.members) and (sizes := _strips(site, across, heights[0])):
        factors = even_factors(-(-stage.extents[cut] // unit), [n // unit for n in sizes])
        strip, inside[0] = space.split(inside[0], cut, "bt", space.choice(factors))
        site.blocks[cut] = factors[0] * unit
        tasks.append(Level(strip, cut))
    site.arrange(tasks, [Level(bands, across)], [*inside, *_taps(stage), *rows, lanes])
    site.sliding, along = Level(bands, across), inside[-1]
    space.step("vectorize", lanes)
    for loop in (*rows, *stage.reduced):
        space.step("unroll", loop)
    offer_alignment(space, stage)
    offer_shifts(space, stage)
    site.spare_divider()
    site.stream(in_order=False)
    if stage.reduced:  # each tap would prefetch the same lines again
        return
    row_bytes = stage.extents[row] * stage.item
    if len(inside) > 1 and row_bytes < PAGE // 2:  # the lines ahead lie in later rows
        turns = max(1, PAGE // 4 // (row_bytes * depths[0]))
        site.prefetch(
            (*stage.operands, stage.result), along, [turns, 4 * turns, 2 * turns], inside[-2]
        )
    else:
        site.prefetch((*stage.operands, stage.result), along, LINES_AHEAD)


def window(site: Site, across: str) -> None:
    """A producer in the band. Its window is a whole number of its own rows, as far as is known."""
    stage = site.outer
    heights = [2, 1] if stage.spread(across) > 1 else [1, 2]
    rows = {across: site.space.choice(heights)} if across != stage.free[-1] else {}
    along = sweep(site.space, stage, site.space.choice([_line(stage) * n for n in (1, 2, 4)]), rows)
    site.spare_divider()
    if not stage.reduced:
        site.prefetch(stage.operands, along, LINES_AHEAD)


def sweep(space: SpaceBuilder, stage: AccessSummary, width: str, tile: dict[str, str]) -> str:
    """Loops in the order of memory, around a tile. None is fused, so any can be narrowed.

    It returns the loop along the rows.
    """
    free, unrolled = list(stage.free), []
    for axis, size in tile.items():
        free[free.index(axis)], inner = space.split(axis, axis, "oi", size)
        unrolled.append(inner)
    if space.nest.tensors[stage.result.tensor].is_complex and len(free) > 1:
        unrolled.append(stage.plan.stage.axes[-1].name)
        free.remove(unrolled[-1])
    free[-1], lanes = space.split(free[-1], free[-1], "oi", width)
    space.step("reorder", *free, *_taps(stage), *unrolled, lanes)
    space.step("vectorize", lanes)
    for loop in [*stage.reduced] * (stage.most_terms <= MOST_UNROLLED_TERMS) + unrolled:
        space.step("unroll", loop)
    offer_shifts(space, stage)
    return free[-1]


def offer_alignment(space: SpaceBuilder, stage: AccessSummary) -> None:
    """It pays where the rows above and below are then aligned too."""
    strides = [
        n for each in (stage.result, *stage.operands) for n in each.strides.values() if n > 1
    ]
    likely = all(stride * stage.item % space.cpu.vector_bytes == 0 for stride in strides)
    space.maybe(likely, "align", stage.name)


def offer_shifts(space: SpaceBuilder, stage: AccessSummary) -> None:
    """A shift takes an arithmetic unit's turn, so it pays where the loads take longer."""
    if space.cpu.vector_bytes == CACHE_LINE and stage.item >= 4 and stage.spread(stage.free[-1]):
        is_light = instructions(stage.plan.stage.body) <= LIGHT * len(stage.operands)
        space.maybe(is_light and not stage.reduced, "shift_loads", stage.name)


def _line(stage: AccessSummary) -> int:
    """A cache line, or just a vector if more would keep too many shared loads in registers."""
    is_crowded = stage.terms * len(stage.operands) >= MANY_LOADS
    return stage.lanes if is_crowded else max(stage.lanes, CACHE_LINE // stage.item)


def _taps(stage: AccessSummary) -> list[str]:
    """Those along the row first, so that the band is done with one column before the next."""
    moves = [each for each in stage.operands if each.moves(stage.free[-1])]
    return sorted(stage.reduced, key=lambda r: min([x.strides.get(r, 0) for x in moves], default=0))


def _heights(site: Site, across: str) -> list[int]:
    stage = site.outer
    arrays = {each.tensor: each for each in (stage.result, *stage.operands) if each.moves(across)}
    most = min(band_height(_size(stage)), MOST_STREAMS // len(arrays))
    if site.members or stage.reduced or across != stage.free[-2]:
        most = min(most, 4)
    if any(each.strides[across] * stage.item % PAGE == 0 for each in arrays.values()):
        most = min(most, 3)
    return [n for n in (max(1, most), 4, 2, 8, 1, 6, 3) if n <= stage.most(across)] or [1]


def _strips(site: Site, across: str, height: int) -> list[int]:
    """Widths along the next axis at which a band and its windows stay in cache, if it needs any."""
    stage, space = site.outer, site.space
    cut, *rest = stage.free[stage.free.index(across) + 1 :]
    stages = [stage, *[space.summary(member.op.plan) for member in site.members]]
    arrays = {each.tensor for one in stages for each in (one.result, *one.operands)}
    rows = len(arrays) * (height + len(stages) + stage.spread(across))
    fits = space.cpu.l2 // 2 // (rows * stage.item * prod([stage.extents[axis] for axis in rest]))
    widest = min(max(fits, 8 if rest else 8 * stage.lanes), stage.extents[cut])
    return [widest, widest // 2, stage.extents[cut]] if fits < 2 * stage.extents[cut] else []
