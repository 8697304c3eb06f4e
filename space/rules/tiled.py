"""The rule for a reduction with lanes along a free axis: a register tile inside cache blocks.

With `along` the lanes' axis and `across` the rows', the loops are, from the outside in:

    tasks:   axes that move every operand; parts of the rows' side; the lanes' side; lane blocks
    blocks:  reduction blocks [copy the lanes' operand]; the rows' side; row blocks [copy theirs]
    tiles:   along and across, in either order; the reduction; rows; lanes
"""

from math import prod

from space.ir.expr import TYPE_BYTES, is_float
from space.rules.draft import even_factors
from space.rules.register_tile import LARGEST_WINDOW, tile_shapes
from space.rules.site import Level, Site
from space.rules.sketch import Operand, Sketch

LONGEST_CHAIN = 4096  # float additions in a row; longer sums go in blocks, or they lose digits
FEW_ROWS = 32  # with no more, copying the other operand costs more than it saves


def across_axis(stage: Sketch, along: str) -> str | None:
    """The free axis along which most vector loads can be reused, if any can."""
    vectors = [each for each in stage.operands if each.moves(along)]

    def merit(axis: str) -> tuple[int, int, int]:
        shared = sum([not each.moves(axis) for each in vectors])
        return shared, min(stage.extents[axis], 12), stage.free.index(axis)

    others = [axis for axis in stage.free if axis != along and stage.extents[axis] > 1]
    return max(others, key=merit, default=None)


def tiled(site: Site, along: str) -> None:
    """`along` is an axis of the site's inner stage."""
    draft, stage, cpu = site.draft, site.inner, site.draft.cpu
    own = {inner: outer for outer, inner in site.to_inner.items()}
    across = across_axis(stage, along)
    columns = [o for o in stage.operands if o.moves(along) and not o.moves(across)]
    shapes = tile_shapes(stage, cpu, across, along)
    rows, width = draft.holes(["rows", "width"], shapes)
    whole_rows = site.spoils(own[along], own.get(across or ""))
    depth = max(stage.reduced, key=lambda axis: stage.extents[axis])
    blocked = site.unit.reduction is None and stage.terms > 32 and not whole_rows
    # An operand that is large and hardly reused is best read in place, a few whole rows at a time.
    streams = not across or (
        bool(columns)
        and all(
            stage.reuse(o) <= FEW_ROWS and stage.touched(o) > cpu.l1 and not o.gathered(along)
            for o in columns
        )
    )
    depths = _depths(stage, depth, across, streams, cpu.l1, stage.dot_width(cpu)) if blocked else []

    shared, lane_side, row_side = _sides(stage, along, across, columns)
    tiles, lanes = draft.split(own[along], own[along], "oi", width)
    inside, tile = [tiles], [lanes]
    row_levels = [Level(own[axis], own[axis]) for axis in row_side]
    if across:
        down, row = draft.split(own[across], own[across], "oi", rows)
        row_levels.append(Level(down, own[across]))
        tile.insert(0, row)

    lane_levels = [Level(own[axis], own[axis]) for axis in lane_side]
    count = -(-stage.extents[along] // shapes[0][1])
    if not whole_rows and count > 1:
        terms = (
            stage.terms * (depths[0] if depths else 1) // (stage.extents[depth] if depths else 1)
        )
        panel = max(1, terms * shapes[0][1] * stage.item // stage.dot_width(cpu))
        fitting = max(1, cpu.l2 // 2 // panel) if not streams else count
        targets = [
            fitting,
            fitting // 2,
            2 * fitting,
            4 * fitting,
            1,
            2,
            4,
            8,
            count // site.threads,
            count,
        ]
        if site.threads > 1 and streams:
            targets.insert(0, count // site.threads)
        factors = [*even_factors(count, targets), count * shapes[0][1] // stage.lanes]
        block, inside[0] = draft.split(tiles, own[along], "bt", draft.choice(factors))
        lane_levels.append(Level(block, own[along]))
        site.blocks[own[along]] = factors[0] * shapes[0][1]
        count = -(-count // factors[0])
    else:
        count = 1

    tasks = [Level(own[axis], own[axis]) for axis in shared]
    if site.threads > 1 and row_levels:
        supply = count * prod([stage.extents[axis] for axis in shared + lane_side])
        enough = supply % site.threads == 0 or supply >= 8 * site.threads
        options = ["1", "threads", "2 * threads", "4 * threads"]
        options.insert(0, options[not enough])
        first = next((n for n, axis in enumerate(row_side) if stage.extents[axis] > 3), -1)
        axis = row_levels[first].axis or ""
        part, rest = draft.split(row_levels[first].loop, axis, "pr", parts=draft.choice(options))
        tasks.append(Level(part, axis))
        row_levels[first] = Level(rest, axis)
    if across:
        count = -(-stage.extents[across] // shapes[0][0])
        factors = even_factors(
            count,
            [4 if site.followers(own[across]) else count if streams else 1, 1, 2, 4, 8, 16, count],
        )
        block, down = draft.split(row_levels[-1].loop, own[across], "bt", draft.choice(factors))
        row_levels[-1] = Level(block, own[across])
        site.blocks[own[across]] = factors[0] * shapes[0][0]
        inside.append(down)

    tasks += lane_levels
    if site.unit.reduction is None:
        blocks, terms_at = [], depth
        if depths:
            block, terms_at = draft.split(depth, depth, "oi", draft.choice(depths))
            blocks = [Level(block, depth)]
        sums, dot = _reduction_loops(site, depth, terms_at)
        summed = [Level(loop, None) for loop in sums[0]]
        site.arrange(tasks, blocks + row_levels, [*inside, *sums[0], *sums[1], *tile, *dot])
        _finish(site, summed[-1].loop if summed else inside[-1], tile, dot)
    else:
        site.arrange(tasks, row_levels, [*inside, *tile])
        draft.step("vectorize", lanes)
        for loop in tile[:-1]:
            draft.step("unroll", loop)
        draft.step("compute_at", stage.name, at=inside[-1])
        sums, dot = _reduction_loops(site, depth, depth)
        tile = [axis for axis in (across, along) if axis]
        rest_axes = [axis for axis in stage.free if axis not in tile]
        draft.step("reorder", *rest_axes, *sums[0], *sums[1], *tile, *dot)
        _finish(site, next(reversed(rest_axes + sums[0]), None), tile, dot)
    _copies(site, along, across, columns, inside)


def _sides(
    stage: Sketch, along: str, across: str | None, columns: list[Operand]
) -> tuple[list[str], list[str], list[str]]:
    """The other free axes: those that move all operands, only the lanes', or the rest."""
    shared: list[str] = []
    lane_side: list[str] = []
    row_side: list[str] = []
    for axis in stage.free:
        moved = [each for each in stage.operands if each.moves(axis)]
        if axis in (along, across):
            continue
        if stage.extents[axis] == 1 or len(moved) == len(stage.operands):
            shared.append(axis)
        else:
            (lane_side if any(each in columns for each in moved) else row_side).append(axis)
    return shared, lane_side, row_side


def _depths(
    stage: Sketch, depth: str, across: str | None, streams: bool, l1: int, unit: int
) -> list[int]:
    """Block sizes for the reduction. With little reuse, a few rows at a time stream best."""
    beside = stage.terms // stage.extents[depth]
    usual = l1 // 32 // stage.item * unit
    targets = [usual, usual // 2, usual * 3 // 2, 2 * usual, 4 * usual, usual // 4]
    if streams:
        targets = [32, 16, 8, 64, *targets] if across else [16, 8, 32, 64, *targets]
    elif beside > 1:
        targets.insert(0, 4 * usual)
    least = stage.terms // LONGEST_CHAIN**2 * 64
    per_block = [max(1, max(target, least) // beside) for target in targets]
    return even_factors(stage.extents[depth], per_block, 4 if stage.extents[depth] > 16 else 1)


def _reduction_loops(
    site: Site, depth: str, loop: str
) -> tuple[tuple[list[str], list[str]], list[str]]:
    """The reduction's loops outside and inside the accumulators, and the one inside each lane.

    `loop` runs over the axis `depth`, or over a block of it.
    """
    draft, stage = site.draft, site.inner
    others = [axis for axis in stage.reduced if axis != depth]
    outside: list[str] = []
    if is_float(stage.plan.stage.body.type):
        if loop == depth and stage.extents[depth] > LONGEST_CHAIN // 4:
            block, loop = draft.split(depth, depth, "bt", LONGEST_CHAIN // 4)
            outside = [block]
        while prod([stage.extents[axis] for axis in others]) > LONGEST_CHAIN // 4:
            outside.append(others.pop(0))
    dot = []
    if (width := stage.dot_width(draft.cpu)) > 1:
        loop, within = draft.split(loop, depth, "qw", width)
        dot = [within]
    if stage.terms <= LARGEST_WINDOW:
        inner = [loop if axis == depth else axis for axis in stage.reduced]
        for each in inner:
            draft.maybe(stage.terms <= 9 or each == inner[-1], "unroll", each)
        return (outside, inner), dot
    loop, copies = draft.split(loop, depth, "su", draft.choice([2, 1, 4]))
    draft.step("unroll", copies)
    return (outside, [*others, loop, copies]), dot


def _finish(site: Site, at: str | None, tile: list[str], dot: list[str]) -> None:
    draft, stage = site.draft, site.inner
    resume = {"resume": False} if stage.terms > 32 else {}
    draft.step("cache_write", stage.name, at=at, **resume)
    draft.step("vectorize", tile[-1], *dot)
    for loop in tile[:-1]:
        draft.step("unroll", loop)


def _copies(
    site: Site, along: str, across: str | None, columns: list[Operand], tiles: list[str]
) -> None:
    draft, stage, cpu = site.draft, site.inner, site.draft.cpu
    width = stage.dot_width(cpu)
    innermost = site.levels[-1].loop if site.levels else None
    for operand in reversed(stage.operands):
        reuse, size = stage.reuse(operand), stage.touched(operand)
        narrow = width == 2 and TYPE_BYTES[operand.load.type] == 1
        type = "int16" if narrow else None
        if not operand.strides or (reuse < 2 and not operand.load.border):
            continue
        if operand in columns:
            places = [site.once(operand)]
            if site.threads > 1 and size <= cpu.l3 and operand.tensor not in site.fused:
                places.append(None)
            needed = operand.gathered(along) or width > 1
            likely = reuse >= 48 and size > cpu.l1 // 2
            site.copy(operand, None if needed else likely, draft.choice(places), type=type)
            if operand.argument and not needed and not likely and size > cpu.l2:
                ahead = draft.choice([2, 1, 4])
                draft.maybe(False, "prefetch", operand.tensor, at=tiles[0], ahead=ahead)
        elif operand.argument or narrow:
            packed = draft.choice([False, True]) if not operand.moves(along) else None
            needed = narrow or (width > 1 and not any(s == 1 for s in operand.strides.values()))
            likely = bool(operand.load.border) and stage.terms > LARGEST_WINDOW
            site.copy(operand, None if needed else likely, innermost, packed=packed, type=type)
    if site.group and stage.touched(stage.result) > cpu.l2 // 2 and site.outer.result.argument:
        draft.maybe(stage.terms > 32, "prefetch", site.outer.result.tensor, at=tiles[-1], ahead=0)
