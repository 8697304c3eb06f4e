"""The rule for a reduction with lanes along a free axis: a register tile inside cache blocks.

With `along` the lanes' axis and `across` the rows', the loops are, from the outside in:

    tasks:   axes that move every operand; parts of the rows' side; the lanes' side; lane blocks
    blocks:  reduction blocks [copy the lanes' operand]; the rows' side; row blocks [copy theirs]
    tiles:   along and across, in either order; the reduction; rows; lanes
"""

from dataclasses import dataclass
from math import isqrt, prod

from space.cpu import Cpu
from space.ir.loops import instructions
from space.ir.triangles import share, term_guards
from space.ir.types import HALVES, is_float, size_of
from space.rules.access_summary import AccessPattern, AccessSummary
from space.rules.builder import SpaceBuilder, even_factors
from space.rules.register_tile import LARGEST_WINDOW, arithmetic, panel_width, tile_shapes
from space.rules.site import Level, Site

LONGEST_CHAIN = 4096  # float additions in a row; longer sums go in blocks, or they lose digits
UNEVEN = 0.75  # a stage with a smaller share of its box is a triangle
SWEPT_ROWS = 8  # with fewer, adding each block to the result costs too much
FEW_ROWS = 32  # with no more, copying the other operand costs more than it saves
PACKING_ROWS = 48  # from which the copy is the best guess
LONG_SUM = 512  # terms, beside which it costs little to write a far result in narrow strips
EVEN_BLOCKS = 0.85  # how full blocks must be, on average, to be equal tasks
WIDE_TILE = 256  # bytes of lanes, whose work takes as long as the tile's rows do to arrive


def across_axis(stage: AccessSummary, along: str) -> str | None:
    """The free axis along which most vector loads can be reused, if any can."""
    vectors = [each for each in stage.operands if each.moves(along)]

    def merit(axis: str) -> tuple[int, int, int]:
        shared = sum([not each.moves(axis) for each in vectors])
        return shared, min(stage.extents[axis], 12), stage.free.index(axis)

    others = [axis for axis in stage.tileable if axis != along and stage.extents[axis] > 1]
    return max(others, key=merit, default=None)


def depth_axis(stage: AccessSummary) -> str:
    return max(stage.reduced, key=stage.extents.__getitem__)


@dataclass(frozen=True)
class Tile:
    along: str  # the inner stage's axis for the lanes
    across: str | None  # and for the rows
    columns: list[AccessPattern]  # the vectors that all the rows share
    shapes: list[tuple[int, int]]
    streams: bool  # those are large and hardly reused: best read in place, a few rows at a time
    has_near_rows: bool  # they stay in some cache, so that many narrow blocks can pass over them

    @staticmethod
    def of(stage: AccessSummary, along: str, cpu: Cpu) -> "Tile":
        across = across_axis(stage, along)
        columns = [o for o in stage.operands if o.moves(along) and not o.moves(across)]
        thin = [
            stage.reuse(each) <= FEW_ROWS
            and stage.touched(each) > cpu.l1
            and not each.gathered(along)
            for each in columns
        ]
        streams = across is None or (bool(thin) and all(thin))
        shapes = tile_shapes(stage, cpu, across, along, in_place=streams)
        if any(each.constant and stage.touched(each) > cpu.l1 for each in columns):
            usual = tile_shapes(stage, cpu, across, along, panel_width(stage, cpu, along))
            shapes, streams = list(dict.fromkeys(usual[:1] + shapes)), False
        rows = sum([stage.touched(each) for each in stage.operands if each not in columns])
        is_near = rows <= min(cpu.l3 // 2, 8 * cpu.l2) and not stage.capacities
        is_near &= stage.touched(stage.result) <= cpu.l2 or stage.terms >= LONG_SUM
        return Tile(along, across, columns, shapes, streams, is_near)


def tiled(site: Site, along: str) -> None:
    """`along` is an axis of the site's inner stage."""
    space, stage, own = site.space, site.inner, site.to_outer
    tile = Tile.of(stage, along, space.cpu)
    rows, width = space.holes(["rows", "width"], tile.shapes)
    whole_rows = site.would_recompute(own[along], own.get(tile.across or ""))
    depth = depth_axis(stage)
    swept = bool(site.followers(depth))  # members work on each block of whole rows
    blocked = site.op.reduction is None and (swept or (stage.most_terms > 32 and not whole_rows))
    depths = _depths(stage, depth, tile, space.cpu) if blocked else []
    if depths and swept and tile.across is None and stage.terms > 2 * SWEPT_ROWS:
        depths.insert(0, _swept_rows(stage, along, space.cpu, depths[0]))
    shared, lane_side, row_side = (
        [Level(own[axis], own[axis]) for axis in side] for side in sides(stage, tile)
    )
    supply = prod([site.outer.extents[level.loop] for level in shared + lane_side])

    right, lanes = space.split(own[along], own[along], "oi", width)
    count = -(-stage.extents[along] // tile.shapes[0][1])
    if stage.most(along) > tile.shapes[0][1] and not (whole_rows or swept):
        terms = stage.terms * depths[0] // stage.extents[depth] if depths else stage.terms
        factors = _lane_blocks(site, tile, count, terms, supply)
        block, right = space.split(right, own[along], "bt", space.choice(factors))
        lane_side.append(Level(block, own[along]))
        site.blocks[own[along]] = factors[0] * tile.shapes[0][1]
        supply *= _tasks_in_blocks(site, tile, site.blocks[own[along]])
    tiles, inside = [right], [lanes]

    if tile.across:
        down, row = space.split(own[tile.across], own[tile.across], "oi", rows)
        row_side.append(Level(down, own[tile.across]))
        inside.insert(0, row)
    if site.threads > 1 and row_side:
        shared.append(threads_part(site, row_side, supply))
    if tile.across:
        axis, count = own[tile.across], -(-stage.extents[tile.across] // tile.shapes[0][0])
        guess = 4 if site.followers(axis) else count if tile.streams else 1
        factors = [guess, 1, 2, 4, 8, 16, count]
        factors = factors if tile.across in stage.capacities else even_factors(count, factors)
        block, down = space.split(row_side[-1].loop, axis, "bt", space.choice(factors))
        row_side[-1] = Level(block, axis)
        site.blocks[axis] = factors[0] * tile.shapes[0][0]
        tiles.append(down)

    if site.op.reduction:
        site.arrange(shared + lane_side, row_side, tiles + inside)
        in_registers(space, _along_result(site, tile, inside), [])
        summed = _under_epilogue(site, tile, depth, tiles[-1])
    else:
        terms_loop = depth
        if depths:
            block, terms_loop = space.split(depth, depth, "oi", space.choice(depths))
            row_side.insert(0, Level(block, depth))
            site.blocks[depth] = depths[0]
        outside, summed, dot = reduction_loops(site, depth, terms_loop)
        site.arrange(shared + lane_side, row_side, tiles + outside + summed + inside + dot)
        accumulate(site, (tiles + outside)[-1], inside, dot)
    copies(site, tile, tiles, summed[0])


def _along_result(site: Site, tile: Tile, inside: list[str]) -> list[str]:
    """An epilogue's loops. A tile that lies across the result is read a few columns at a time."""
    stage, across, along = (
        site.outer,
        site.to_outer.get(tile.across or ""),
        site.to_outer[tile.along],
    )
    is_across = stage.result.strides.get(across or "") == 1 and stage.result.argument
    is_light = instructions(stage.plan.stage.body) <= 8 and not stage.capacities
    if not (is_across and is_light and tile.shapes[0][0] * stage.item >= 16):
        return inside
    return [site.space.split(inside[1], along, "gc", 16 // stage.item)[1], inside[0]]


def _under_epilogue(site: Site, tile: Tile, depth: str, at: str) -> list[str]:
    """The reduction as a stage of its own, one tile at a time. Returns its loops of terms."""
    space, stage = site.space, site.inner
    space.step("compute_at", stage.name, at=at)
    outside, summed, dot = reduction_loops(site, depth, depth)
    inside = [axis for axis in (tile.across, tile.along) if axis]
    outside = [axis for axis in stage.free if axis not in inside] + outside
    space.step("reorder", *outside, *summed, *inside, *dot)
    accumulate(site, outside[-1] if outside else None, inside, dot)
    return summed


def sides(stage: AccessSummary, tile: Tile) -> tuple[list[str], list[str], list[str]]:
    """The other free axes: those that move all operands, the shared vectors, or the rest."""
    found: tuple[list[str], list[str], list[str]] = ([], [], [])
    for axis in stage.free:
        moved = [each for each in stage.operands if each.moves(axis)]
        if axis in (tile.along, tile.across):
            continue
        if stage.extents[axis] == 1 or len(moved) == len(stage.operands):
            found[0].append(axis)
        else:
            found[1 if any(each in tile.columns for each in moved) else 2].append(axis)
    return found


def _lane_blocks(site: Site, tile: Tile, count: int, terms: int, supply: int) -> list[int]:
    """How many of the `count` tiles make a block. Rows from far away want half of the second cache.

    A smaller block's copy is still there when the next overwrites it. Threads that take different
    blocks copy nothing twice, but they share the result's cache lines where their blocks meet.
    """
    stage, cpu = site.inner, site.space.cpu
    panel = max(1, terms * tile.shapes[0][1] * stage.item // stage.dot_width(cpu))
    each, fitting = count // site.threads, max(1, cpu.l2 // 2 // panel)
    targets = [each if tile.streams else fitting, fitting // 2, 2 * fitting, 4 * fitting]
    if tile.has_near_rows and not (tile.streams or site.members):
        width = tile.shapes[0][1] * stage.item
        narrow = max(1, fitting // 4 if width >= WIDE_TILE else fitting)
        if supply % site.threads and each * width >= 2 * WIDE_TILE:
            narrow = -(-count // (site.threads * -(-count // (site.threads * narrow))))
        targets.insert(0, narrow)
    whole = count * tile.shapes[0][1] // stage.lanes  # one block, however narrow the tile
    if tile.along in stage.capacities:
        return [max(1, n) for n in (*targets, 1, 2, 4, 8, each, whole)]
    return [*even_factors(count, [*targets, 1, 2, 4, 8, each, count]), whole]


def _tasks_in_blocks(site: Site, tile: Tile, columns: int) -> int:
    """The blocks of so many columns, or 1 if the last is too short to keep its thread busy."""
    extent = site.inner.extents[tile.along]
    blocks = -(-extent // columns)
    return 1 if extent < EVEN_BLOCKS * blocks * columns and not tile.streams else blocks


def threads_part(site: Site, row_side: list[Level], supply: int) -> Level:
    """Cut the rows' side into parts too, by default if the `supply` of other tasks is uneven."""
    options = ["1", "threads", "2 * threads", "4 * threads"]
    if (supply % site.threads or site.inner.capacities) and supply < 8 * site.threads:
        options.insert(0, "threads")
    plan = site.inner.plan
    tests = plan.needed + term_guards(plan.stage.body, plan.stage.reduction)[0]
    if share(tests, plan.stage.extents) < UNEVEN:  # a thread with short rows then takes more parts
        options.insert(0, "4 * threads")
    long = (n for n, level in enumerate(row_side) if site.outer.extents[level.axis or ""] > 3)
    at = next(long, -1)
    axis = row_side[at].axis or ""
    part, rest = site.space.split(row_side[at].loop, axis, "pr", parts=site.space.choice(options))
    row_side[at] = Level(rest, axis)
    return Level(part, axis)


def _depths(stage: AccessSummary, depth: str, tile: Tile, cpu: Cpu) -> list[int]:
    """Block sizes for the reduction. The guess keeps a tile's rows well inside the first cache."""
    beside = prod([stage.extents[axis] for axis in _other_sums(stage, depth)[1]])
    usual = cpu.l1 // 32 // stage.item * stage.dot_width(cpu)
    targets = [usual, usual // 2, usual * 3 // 2, 2 * usual, 4 * usual, usual // 4]
    if tile.streams:
        halves = any(stage.streams_halves(each, cpu) for each in tile.columns)
        is_far = stage.dot_width(cpu) == 1 and sum(map(stage.touched, tile.columns)) > cpu.l2
        guess = max(32, cpu.vector_bytes) if tile.across else 8 if halves or is_far else 16
        targets = [guess, 32, 16, 8, 64, *targets]
    elif beside > 1:
        targets.insert(0, 4 * usual)
    elif tile.has_near_rows and (width := tile.shapes[0][1] * stage.item) >= WIDE_TILE:
        # A block is one tile wide, so no tile finds its rows in the first cache in any case.
        targets.insert(0, max(usual, cpu.l2 // 4 // width * stage.dot_width(cpu)))
    least = stage.terms // max(LONGEST_CHAIN, _chain(stage))  # or the blocks' own sum is long
    per_block = [-(-max(target, least, 1) // beside) for target in targets]
    if depth in stage.capacities:  # no block size cuts every extent evenly
        return [size + -size % 4 if size > 16 else size for size in per_block]
    unit = 4 if min(stage.extents[depth], max(per_block)) > 16 else 1  # whole words and unrollings
    return even_factors(stage.extents[depth], per_block, unit)


def _swept_rows(stage: AccessSummary, along: str, cpu: Cpu, usual: int) -> int:
    """Fewer rows, if then the stages that share them find them in the first cache."""
    row, is_short = stage.extents[along] * stage.item, stage.terms <= SWEPT_ROWS * LONGEST_CHAIN
    return SWEPT_ROWS if is_short and SWEPT_ROWS * row <= cpu.l1 < 2 * usual * row else usual


def _chain(stage: AccessSummary) -> int:
    """Terms for a block of a long sum, which keeps short both its own sum and that of blocks."""
    return max(LONGEST_CHAIN // 4, isqrt(stage.terms))


def _other_sums(stage: AccessSummary, depth: str) -> tuple[list[str], list[str]]:
    """The reduced axes besides `depth`: those outside the accumulators, and those inside."""
    others, cut = [axis for axis in stage.reduced if axis != depth], 0
    while prod(map(stage.most, others[cut:])) > _chain(stage):
        cut += 1
    return others[:cut], others[cut:]


def reduction_loops(site: Site, depth: str, loop: str) -> tuple[list[str], list[str], list[str]]:
    """The reduction's loops outside and inside the accumulators, and the one inside each lane.

    `loop` runs over the axis `depth`, or over a block of it.
    """
    space, stage = site.space, site.inner
    outside, others = _other_sums(stage, depth)
    if loop == depth and stage.most_terms > LONGEST_CHAIN and is_float(stage.plan.stage.body.type):
        beside = prod([stage.extents[axis] for axis in others])
        block, loop = space.split(depth, depth, "bt", max(1, _chain(stage) // beside))
        outside.append(block)
    dot = []
    if (width := stage.dot_width(space.cpu)) > 1:
        loop, within = space.split(loop, depth, "qw", width)
        dot = [within]
    if stage.most_terms <= LARGEST_WINDOW:
        inner = [loop if axis == depth else axis for axis in stage.reduced if axis not in outside]
        for each in inner:
            space.maybe(stage.terms <= 9 or each == inner[-1], "unroll", each)
        return outside, inner, dot
    # A sum whose terms need registers of their own tends to spill once it is unrolled.
    crowded = stage.plan.stage.reduction == "add" and arithmetic(stage, space.cpu) > 1
    loop, turn = space.split(loop, depth, "su", space.choice([1 if crowded else 2, 2, 1, 4]))
    space.step("unroll", turn)
    return outside, [*others, loop, turn], dot


def accumulate(site: Site, at: str | None, inside: list[str], dot: list[str]) -> None:
    resume = {"resume": False} if site.inner.most_terms > 32 else {}
    site.space.step("cache_write", site.inner.name, at=at, **resume)
    in_registers(site.space, inside, dot)


def in_registers(space: SpaceBuilder, inside: list[str], dot: list[str]) -> None:
    space.step("vectorize", inside[-1], *dot)
    for loop in inside[:-1]:
        space.step("unroll", loop)


def copies(site: Site, tile: Tile, tiles: list[str], terms: str) -> None:
    space, stage, cpu, along = site.space, site.inner, site.space.cpu, tile.along
    width = stage.dot_width(cpu)
    innermost = site.levels[-1].loop if site.levels else None
    for operand in stage.operands:
        reuse, size = stage.reuse(operand), stage.touched(operand)
        narrow = width == 2 and size_of(operand.load.type) == 1
        if operand.constant and (operand in tile.columns or operand.gathered(along)):
            site.copy(operand, None, None, type="int16" if narrow else None)  # so no call makes it
            continue
        widened = operand.load.type in HALVES and reuse > FEW_ROWS  # once, and not in every tile
        type = "int16" if narrow else "float32" if widened else None
        if operand in tile.columns and stage.streams_halves(operand, cpu):
            ahead = space.choice([4, 2, 8])
            space.maybe(True, "prefetch", operand.tensor, at=terms, ahead=ahead, of=tiles[0])
        if not operand.strides or (reuse < 2 and not operand.load.border):
            continue
        if operand in tile.columns:
            places = [site.copy_level(operand)]
            if site.threads > 1 and size <= cpu.l3 and operand.tensor not in site.fused:
                places.append(None)
            is_interleaved = space.nest.tensors[operand.tensor].is_complex and not tile.streams
            needed = operand.gathered(along) or width > 1 or is_interleaved
            likely = _is_worth_packing(site, tile, operand)
            site.copy(operand, None if needed else likely, space.choice(places), type=type)
            if operand.argument and not needed and not likely and size > cpu.l2:
                at, ahead = space.choice([terms, tiles[0]]), space.choice([4, 2, 8])
                space.maybe(False, "prefetch", operand.tensor, at=at, ahead=ahead, of=tiles[0])
        elif operand.argument or narrow:
            packed = space.choice([False, True]) if not operand.moves(along) else None
            needed = narrow or (width > 1 and not any(s == 1 for s in operand.strides.values()))
            likely = (
                widened or _border_is_costly(stage, operand, along)
            ) and stage.terms > LARGEST_WINDOW
            place = None if operand.constant else innermost
            site.copy(operand, None if needed else likely, place, packed=packed, type=type)
    if site.group and stage.touched(stage.result) > cpu.l2 // 2 and site.outer.result.argument:
        space.maybe(stage.terms > 32, "prefetch", site.outer.result.tensor, at=tiles[-1], ahead=0)


def _is_worth_packing(site: Site, tile: Tile, operand: AccessPattern) -> bool:
    """Whether enough rows pass over it. A small matrix is nearly as quick to read where it lies."""
    stage, cpu = site.inner, site.space.cpu
    reuse, size = stage.reuse(operand), stage.touched(operand)
    if cpu.vector_bytes < 64:  # these go down its columns in more strips
        return reuse >= PACKING_ROWS and size > cpu.l1 // 2
    stack = prod([stage.extents[axis] for axis in sides(stage, tile)[0]])
    is_dense = operand.strides.get(depth_axis(stage), 0) <= stage.extents[tile.along]
    if size // stack > 2 * cpu.l1 or stage.capacities or not is_dense or len(site.fused) > 2:
        return reuse >= PACKING_ROWS and size > cpu.l1
    each = reuse // -(-site.threads // stack)  # threads that share the rows each make the copy
    return each >= PACKING_ROWS * (2 if size // stack > cpu.l1 else 4) and size > cpu.l1


def _border_is_costly(stage: AccessSummary, operand: AccessPattern, along: str) -> bool:
    """A scalar's tests are hoisted out of the tiles, if its window leaves few kinds of edge."""
    window = stage.terms // max([1, *[stage.extents[axis] for axis in stage.reduced]])
    return bool(operand.load.border and (operand.moves(along) or stage.capacities or window > 9))
