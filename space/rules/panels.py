"""The rule for a product of few rows with a large constant, which is read once from far away.

The constant is packed in panels, each a register tile wide and the whole reduction long. All the
rows take their turns on one panel, and meanwhile the next is fetched. From the outside in:

    tasks:   axes that move every operand; the panels' side; a run of panels for each thread
    blocks:  panels; blocks of the reduction, if a panel is too large for the second cache
    tiles:   the rows' side; the reduction; rows; panels side by side, if rows are few; lanes
"""

from dataclasses import dataclass
from math import prod

from space.analysis.ranges import Ranges
from space.cpu import Cpu
from space.ir.index import variable
from space.rules.access_summary import AccessPattern, AccessSummary
from space.rules.builder import even_factors
from space.rules.register_tile import (
    LARGEST_TILE,
    LATENCY,
    PORTS,
    arithmetic,
    panel_width,
    spare_registers,
)
from space.rules.site import Level, Site
from space.rules.tiled import (
    LONGEST_CHAIN,
    Tile,
    accumulate,
    copies,
    depth_axis,
    reduction_loops,
    sides,
    threads_part,
)

MOST_ROWS = 512  # with more, the rows want cache blocks too, and the constant's way matters little
NEAR_BYTES = 4096  # how far ahead to fetch, where one pass over a panel is all there is
TALLEST = 8  # rows of a tile. More may not fit one set of the first cache, as some strides need
FETCHING_ROWS = 32  # their work on one panel takes long enough to fetch the next from main memory


@dataclass(frozen=True)
class Panels:
    tile: Tile
    constants: list[AccessPattern]
    shapes: list[tuple[int, int, int]]  # a tile's rows, a panel's lanes, and the tile's lanes
    passes: int  # over each panel, in a typical call
    depths: list[int]  # the sizes of the reduction's blocks, if it needs any

    @staticmethod
    def of(stage: AccessSummary, along: str, cpu: Cpu) -> "Panels | None":
        if along not in stage.free:
            return None
        tile = Tile.of(stage, along, cpu)
        constants = [each for each in tile.columns if each.constant]
        size = sum(map(stage.touched, constants))
        if size <= cpu.l1 or (rows := min(map(stage.reuse, constants))) > MOST_ROWS:
            return None
        width = panel_width(stage, cpu, along)
        height = max(1, stage.extents[tile.across]) if tile.across else 1
        vectors, work = width // stage.lanes, arithmetic(stage, cpu)
        fitting = min(spare_registers(stage, cpu) // vectors - 1, LARGEST_TILE // (vectors * work))
        tallest = max(1, min(TALLEST, fitting))
        if tile.across not in stage.capacities:
            tallest = -(-height // -(-height // tallest))  # as many passes, of even heights
        shapes = [
            (down, lanes, lanes * count)
            for down, lanes in dict.fromkeys([(tallest, width), *tile.shapes])
            for count in _side_by_side(stage, cpu, along, down, lanes)
        ]
        passes = rows // height * -(-height // shapes[0][0])
        depth, panel = depth_axis(stage), size * width // stage.extents[along]
        depths = []
        if passes > 1 and panel > cpu.l2 // 4:
            fitting = stage.extents[depth] * (cpu.l2 // 8) // panel
            depths = even_factors(
                stage.extents[depth], [fitting, fitting // 2, 2 * fitting], _group(stage) or 4
            )
        return Panels(tile, constants, shapes, passes, depths)


def panels(site: Site, plan: Panels) -> None:
    space, stage, own, tile = site.space, site.inner, site.to_outer, plan.tile
    along, depth = tile.along, depth_axis(stage)
    rows, width, span = space.holes(["rows", "width", "span"], plan.shapes)
    shared, lane_side, row_side = (
        [Level(own[axis], own[axis]) for axis in side] for side in sides(stage, tile)
    )
    panel, lanes = space.split(own[along], own[along], "oi", span)
    inside = [lanes]
    if tile.across:
        down, row = space.split(own[tile.across], own[tile.across], "oi", rows)
        row_side.append(Level(down, own[tile.across]))
        inside.insert(0, row)
    if site.threads > 1:
        count = -(-stage.extents[along] // plan.shapes[0][2])
        supply = count * prod([site.outer.extents[level.loop] for level in shared + lane_side])
        if supply < site.threads and row_side:
            shared.append(threads_part(site, row_side, supply))
        parts = space.choice(["threads", "2 * threads", "4 * threads"])
        part, panel = space.split(panel, own[along], "pt", parts=parts)
        lane_side.append(Level(part, own[along]))
    blocks, terms = [Level(panel, own[along])], depth
    if plan.depths and not site.op.reduction:
        block, terms = space.split(depth, depth, "oi", space.choice(plan.depths))
        blocks.append(Level(block, depth))
    holders = [level.loop for level in blocks + row_side]

    if site.op.reduction:
        site.arrange(shared + lane_side, blocks + row_side, inside)
        space.step("vectorize", lanes)
        for loop in inside[:-1]:
            space.step("unroll", loop)
        space.step("compute_at", stage.name, at=holders[-1])
        inside = [axis for axis in (tile.across, along) if axis]
        holders = [axis for axis in stage.free if axis not in inside]
    groups: list[str] = []
    if size := _group(stage):
        *groups, terms = space.split(terms, depth, "gh", size)
    outside, summed, dot = reduction_loops(site, depth, terms)
    fetch_at = summed[-2 if len(summed) > 1 else 0]
    (outside if stage.most_terms > LONGEST_CHAIN else summed)[:0] = groups
    if any(shape[1] != shape[2] for shape in plan.shapes):
        inside[-1:] = space.split(inside[-1], along, "sl", width)
    if site.op.reduction:
        space.step("reorder", *holders, *outside, *summed, *inside, *dot)
    else:
        site.arrange(shared + lane_side, blocks + row_side, outside + summed + inside + dot)
    accumulate(site, (holders + outside)[-1] if holders + outside else None, inside, dot)
    copies(site, tile, [panel, (blocks + row_side)[-1].loop], summed[0])
    _prefetch(site, plan, fetch_at, blocks[-1].loop)


def _prefetch(site: Site, plan: Panels, at: str, block: str) -> None:
    """It is no hole, since a timer may find in a near cache what a model's other layers evict."""
    stage = site.inner
    for tensor, operand in {each.tensor: each for each in plan.constants}.items():
        if 4 * stage.touched(operand) < max(map(stage.touched, plan.constants)):
            continue
        if plan.passes > 1:
            # A share that no pass fetches costs more than passes that have nothing to fetch.
            over = max(1, min(_fewest_rows(site, operand), FETCHING_ROWS) // plan.shapes[0][0])
            site.space.step("prefetch", tensor, at=at, of=block, over=over)
        else:
            row = stage.touched(operand) * plan.shapes[0][1] // stage.extents[plan.tile.along]
            ahead = NEAR_BYTES * stage.terms // max(1, 2 * row)
            site.space.step("prefetch", tensor, at=at, ahead=min(max(1, ahead), 256))


def _fewest_rows(site: Site, operand: AccessPattern) -> int:
    """In any call of a range."""
    stage = (site.space.ranged or site.space.nest).plan(site.inner.name).stage
    return prod([Ranges().bounds(a.stop)[0] for a in stage.axes if not operand.moves(a.name)])


def _side_by_side(stage: AccessSummary, cpu: Cpu, along: str, rows: int, lanes: int) -> list[int]:
    """How many panels a tile may take. More hide a multiply-add's latency, and then memory's."""
    enough = max(LATENCY * PORTS, 3 * cpu.registers // 8) // (rows * lanes // stage.lanes)
    enough = min(enough, LARGEST_TILE // (rows * lanes // stage.lanes * arithmetic(stage, cpu)))
    counts = [n for n in (4, 2) if n <= enough and stage.extents[along] >= 2 * n * lanes]
    return [*counts, 1]


def _group(stage: AccessSummary) -> int | None:
    """How many terms in a row share an element of an operand, as quantized weights do a scale."""
    along = variable(depth_axis(stage))
    pieces = [p for each in stage.operands for index in each.load.indices for p in index.pieces()]
    sizes = [p.right.const for p in pieces if (p.op, p.left, p.right.terms) == ("//", along, ())]
    return min([size for size in sizes if size >= 4], default=None)
