"""The rule for a stage with no reduction: vectors along the result's rows."""

from dataclasses import replace
from math import gcd, lcm, prod

from space.cpu import CACHE_LINE
from space.ir.expr import MATH, Op, walk
from space.ir.loops import instructions
from space.rules.access_summary import AccessSummary
from space.rules.builder import even_factors
from space.rules.site import Level, Site
from space.rules.stencils import PAGE, offer_shifts
from space.rules.transposition import Transposition

# With no more, each vector holds both parts of complex results, and each lane computes both.
FEW_INSTRUCTIONS = 2
SHORT_MATH = 32  # instructions; eight vectors a turn gain a little, and cost twice the code


def elementwise(site: Site, variant: int) -> None:
    space, parts, host = site.space, [], site.levels[-1].loop if site.levels else None
    if space.nest.tensors[site.outer.result.tensor].is_complex:
        parts = [site.outer.plan.stage.axes[-1].name]
        site.outer = replace(site.outer, free=tuple(a for a in site.outer.free if a not in parts))
    stage = site.outer
    if not stage.free:
        site.arrange([], [], [])
        return
    if not (variant or parts) and _has_short_rows(site):
        _short_rows(site)
        return
    ways = vector_axes(stage, flatten=not site.members)
    lanes_along = ways[min(variant, len(ways) - 1)]
    axis, rest = lanes_along[-1], [a for a in stage.free if a not in lanes_along]
    extent = prod([stage.extents[each] for each in lanes_along])
    if len(lanes_along) > 1:
        space.step("reorder", *rest, *lanes_along, *parts)
    row = space.fuse(lanes_along, "row")

    across = _second_axis(site, axis, rest)
    transposed = None
    if across and any(each.gathered(axis) for each in stage.operands):
        transposed = Transposition.of(stage, axis, across, space.cpu, bool(site.members))
    widths = _widths(stage, lanes_along, across, bool(transposed))
    width = space.hole("width", widths)
    along, lanes = space.split(row, axis, "oi", width)
    tasks = [Level(a, a) for a in rest if a != across]
    rows: list[str] = []
    unrolled: list[str] = []
    if across:
        block, *rows = _row_blocks(site, across, transposed)
        tasks.append(Level(block, across))
        rows, unrolled = rows[:1], rows[1:]
    followed = site.followers(axis) or transposed
    if followed and not site.would_recompute(axis, across):
        targets = _column_targets(site, axis, across, rest, extent, transposed)
        factors = [max(1, t // widths[0]) for t in targets]
        if axis not in stage.capacities:
            factors = even_factors(-(-extent // widths[0]), factors)
        block, along = space.split(along, axis, "bt", space.choice(factors))
        site.blocks[axis] = factors[0] * widths[0]
        tasks.insert(len(tasks) - bool(transposed), Level(block, axis))
    inside = [space.any_order(*rows, along)] if transposed else [*rows, along]
    if not any(stage.extents[level.axis or ""] > 1 for level in tasks) and not site.members:
        tasks.append(Level(inside.pop(), axis))

    tasks.sort(key=lambda level: (stage.extents[level.axis or ""] > 1, -site.followers(level.axis)))
    if parts and instructions(stage.plan.stage.body) > FEW_INSTRUCTIONS:
        unrolled, parts = unrolled + parts, []
    site.arrange(tasks, [], [*inside, *unrolled, lanes, *parts], swap=bool(across))
    space.step("vectorize", space.fuse([lanes, *parts], "pairs"))
    for loop in unrolled:
        space.step("unroll", loop)
    site.spare_divider()
    if lanes_along == stage.free[-1:] and not transposed:
        offer_shifts(space, stage)
    for operand in transposed.operands if transposed and site.levels else ():
        if transposed and operand.argument:
            site.copy(operand, operand in transposed.copied, site.levels[-1].loop, packed=False)
    if site.group:
        # Lines that are only partly streamed are slower than lines that are not.
        even = extent * stage.item % 16 == 0 and axis not in stage.capacities
        in_order = across is None and (even or (bool(stage.capacities) and not rest))
        site.stream(in_order, scattered=even and bool(transposed) and not site.members)
    site.align(axis)
    site.prefetch((*stage.operands, stage.result), along)
    site.prefetch_next_block(along, host or (site.levels[-1].loop if site.levels else None))


def _has_short_rows(site: Site) -> bool:
    """Whether it is the root of reductions over dense rows that do not fill a vector."""
    stage = site.outer
    if len(stage.free) < 2 or not stage.capacities.keys().isdisjoint(stage.free[-2:]):
        return False
    *_, across, axis = stage.free
    length = stage.extents[axis]
    dense = [(length, 1), (1, None), (None, 1), (None, None)]
    return (
        1 < length < stage.lanes <= stage.extents[across]
        and site.would_recompute(axis, across)
        and not stage.spread(across)
        and all(
            (each.strides.get(across), each.strides.get(axis)) in dense and not each.load.border
            for each in (stage.result, *stage.operands)
        )
    )


def _short_rows(site: Site) -> None:
    """Vectors that run on from row to row, within each block of rows."""
    space, stage = site.space, site.outer
    *rest, across, axis = stage.free
    height = stage.lanes // gcd(stage.lanes, stage.extents[axis])  # rows that make whole vectors
    tiles, rows = space.split(across, across, "oi", height)
    factors = [n * stage.lanes // height for n in (4, 1, 2, 16)]
    block, tiles = space.split(tiles, across, "bt", space.choice(factors))
    site.blocks[across] = factors[0] * height
    site.arrange([*[Level(a, a) for a in rest], Level(block, across)], [], [tiles, rows, axis])
    space.step("vectorize", space.fuse([rows, axis], "row"))


def _second_axis(site: Site, axis: str, rest: list[str]) -> str | None:
    """The axis to cut into blocks of rows, if an operand, a member or an overlap calls for one."""
    across = _transposed_axis(site.outer, axis, rest)
    if across is None and rest and (site.members or any(map(site.outer.spread, rest))):
        return max(reversed(rest), key=site.followers)
    return across


def _widths(
    stage: AccessSummary, lanes_along: tuple[str, ...], across: str | None, transposed: bool
) -> list[int]:
    """Elements for one turn of the innermost loop."""
    unit, length = stage.lanes, stage.extents[lanes_along[-1]]
    vectors = [2, 4, 1] if stage.spread(across) else [4, 2, 1]
    if _is_short_math(stage):
        vectors.insert(0, 8)
    if transposed:
        vectors = [max(1, CACHE_LINE // (stage.item * stage.lanes)), 1, 2, 4]
    if len(lanes_along) > 1 and length < stage.lanes and lanes_along[-1] not in stage.capacities:
        # A whole number of short rows, so that each vector meets the same columns every time.
        unit, vectors = lcm(stage.lanes, max(1, length)), [1, 2]
    extent = max(1, prod([stage.extents[each] for each in lanes_along]))
    return [n * unit for n in dict.fromkeys(vectors) if (n - 1) * unit < extent]


def _is_short_math(stage: AccessSummary) -> bool:
    """Whether vectors of a cache line each go through a math function and little else."""
    body = stage.plan.stage.body
    has_math = any(isinstance(node, Op) and node.name in MATH for node in walk(body))
    is_whole = stage.extents[stage.free[-1]] % (8 * stage.lanes) == 0 and not stage.capacities
    is_wide = stage.lanes * stage.item == CACHE_LINE
    return has_math and is_whole and is_wide and instructions(body) <= SHORT_MATH


def _row_blocks(site: Site, across: str, transposed: Transposition | None) -> list[str]:
    """The loops over blocks, over a block's tiles and, if it may have several, a tile's rows."""
    space, stage = site.space, site.outer
    heights = [1, 2, 4] if stage.spread(across) else [1]
    targets = [8, 1, 2, 4, 16, 32, 64] if site.members else [32, 8, 16, 64, 128]
    if any(plan.stage.reduction for member in site.members for plan in member.op.plans):
        targets.insert(0, _rows_in_cache(site, across))
    if transposed:
        share = max(64, stage.extents[across] // site.threads)
        heights, targets = transposed.heights, [min(transposed.rows[0], share), *transposed.rows]
    tiles, *rows = (
        space.split(across, across, "oi", space.choice(heights)) if len(heights) > 1 else [across]
    )
    if across not in stage.capacities:
        targets = even_factors(stage.extents[across], targets)
    factors = [max(1, t // heights[0]) for t in targets]
    site.blocks[across] = factors[0] * heights[0]
    return [*space.split(tiles, across, "bt", space.choice(factors)), *rows]


def _rows_in_cache(site: Site, across: str) -> int:
    """Rows for a block that reductions go over too. More hide the latency of their last steps."""
    stage, cpu = site.outer, site.space.cpu
    moving = [each for each in (*stage.operands, stage.result) if each.moves(across)]
    row = sum([site.space.nest.tensors[name].bytes for name in {each.tensor for each in moving}])
    row //= max(1, stage.elements // max(1, stage.extents[stage.free[-1]]))
    limits = {16: cpu.l1 // 2, 8: cpu.l1, 4: cpu.l2 // 2}
    return next((rows for rows, limit in limits.items() if rows * row <= limit), 1)


def _column_targets(
    site: Site,
    axis: str,
    across: str | None,
    rest: list[str],
    extent: int,
    transposed: Transposition | None,
) -> list[int]:
    """About how many elements of a row make a block."""
    stage, cpu = site.outer, site.space.cpu
    if site.would_recompute(across or axis, axis):  # several stages go down a strip in turn
        targets = [64, 32, 128, 256, 1024]
        if stage.touched(stage.result) <= cpu.l3 // 4:  # so long runs matter more than a near cache
            targets.insert(0, max(64, min(PAGE // stage.item, extent // site.threads)))
        return targets
    targets = [*transposed.columns, extent] if transposed else [2048, 64, 256, 512, extent]
    if prod([stage.extents[a] for a in rest]) < 8 * site.threads:  # few rows to share out
        targets.insert(0, min(targets[0], extent // site.threads))
    return targets


def vector_axes(stage: AccessSummary, flatten: bool) -> list[tuple[str, ...]]:
    """The axes that could fill the lanes, best first. Several together are fused."""
    last = stage.free[-1]
    flat = [last]
    for axis in reversed(stage.free[:-1] if flatten else ()):
        length = stage.extents[flat[0]]
        if stage.extents[axis] == 1 or any(
            each.strides.get(axis, 0) != each.strides.get(flat[0], 0) * length or each.load.border
            for each in (stage.result, *stage.operands)
        ):
            break
        flat.insert(0, axis)
    varies = last in stage.capacities  # then lanes that wrap around rows would need divisions
    narrow = 1 < stage.extents[last] < stage.lanes and not varies
    if flatten and len(flat) == 1 and len(stage.free) > 1 and narrow:
        flat.insert(0, stage.free[-2])
    short = stage.extents[last] < 2 * stage.lanes or varies
    if len(flat) > 1:
        return [tuple(flat), (last,)] if short else [(last,), tuple(flat)]
    longest = max(reversed(stage.free), key=lambda axis: stage.extents[axis])
    return [(last,), (longest,)] if 2 * stage.extents[last] <= stage.lanes else [(last,)]


def _transposed_axis(stage: AccessSummary, axis: str, rest: list[str]) -> str | None:
    """An axis along which an operand lies that the lanes would have to gather."""
    for operand in stage.operands:
        for other in rest:
            if operand.gathered(axis) and operand.strides.get(other) == 1:
                return other if stage.extents[other] > 1 else None
    return None
