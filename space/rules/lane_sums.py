"""The rule for a reduction with lanes along a reduced axis: several vectors of partial results."""

from space.cpu import CACHE_LINE, Cpu
from space.ir.types import is_float, size_of
from space.rules.access_summary import AccessSummary
from space.rules.register_tile import arithmetic
from space.rules.site import Level, Site
from space.rules.tiled import LONGEST_CHAIN, in_registers

WHOLE_TILES = 512  # elements; a run of a multiple of them has no edge, whatever the tile
LONG_ROW = 24  # vectors, beside which a row's own horizontal reduction costs little
RUN = 1 << 14  # elements of one stream, where the length is read at run time


def lane_sums(site: Site, along: str) -> None:
    """`along` is a reduced axis of the site's inner stage."""
    space, stage, outer = site.space, site.inner, site.outer
    own, host = site.to_outer, site.levels[-1].loop if site.levels else None
    free = [axis for axis in stage.tileable if stage.extents[axis] > 1]
    across = max(reversed(free), key=lambda axis: site.followers(own[axis]), default=None)
    beside = _sharing_axis(stage, free, across, space.cpu)
    tiled = [axis for axis in (beside, across) if axis]
    if across and beside:
        *heights, width = space.holes(["depth", "rows", "width"], _blocks(site, beside, across))
    else:
        *heights, width = space.holes(["rows", "width"], _shapes(site, across, along))

    tasks = [Level(axis, axis) for axis in outer.free if axis not in map(own.get, tiled)]
    tile, downs = [], []
    for axis, height in zip(tiled, heights, strict=False):
        down, row = space.split(own[axis], own[axis], "oi", height)
        site.blocks[own[axis]] = 4
        downs.append(Level(down, own[axis]))
        tile.append(row)
    # The longer side goes outside, so that its operand is read once and the other stays in cache.
    tasks += sorted(downs, key=lambda level: -outer.extents[level.axis or ""])
    tasks.sort(key=lambda level: (outer.extents[level.axis or ""] > 1, -site.followers(level.axis)))

    loop, dot = along, []
    streams: list[str] = []
    blocks: list[str] = []
    if across is None and stage.extents[along] * stage.item > 2 * space.cpu.l2:
        *blocks, stream, loop = _in_streams(site, along)
        streams = [stream]
    if (terms := _dot_width(site)) > 1:
        loop, within = space.split(loop, along, "qw", terms)
        dot = [within]
    steps, lanes = space.split(loop, along, "oi", width)
    loops = [(axis, axis, stage.most(axis)) for axis in stage.reduced if axis != along]
    loops += [(block, along, stage.most(along)) for block in blocks]
    loops.append((steps, along, -(-(RUN if blocks else stage.most(along)) // stage.lanes)))
    outside, inside = _in_blocks(site, loops)
    fetch_at, inside = inside[-1], inside + streams

    if site.op.reduction is None:
        site.arrange(tasks, [], [*outside, *inside, *tile, lanes, *dot])
        holders = [level.loop for level in site.levels[len(site.levels) - len(tasks) :]] + outside
    else:
        site.arrange(tasks, [], tile)
        if site.levels:
            space.step("compute_at", stage.name, at=site.levels[-1].loop)
        if tile:
            in_registers(space, tile, [])
        tile = tiled
        holders = [axis for axis in stage.free if axis not in tiled] + outside
        space.step("reorder", *holders, *inside, *tile, lanes, *dot)
    space.step("cache_write", stage.name, at=holders[-1] if holders else None)
    space.step("vectorize", lanes, *dot)
    for row in streams + tile:
        space.step("unroll", row)
    for operand in stage.operands:
        if operand.gathered(along) and operand.constant:
            site.copy(operand, None, None)
        elif operand.gathered(along) and stage.reuse(operand) > 1:
            site.copy(operand, True, site.copy_level(operand))
    site.align(along)
    if site.group:
        site.prefetch(stage.operands, fetch_at, streams=bool(streams))
    else:
        site.prefetch_next_block(fetch_at, host)


def _in_streams(site: Site, along: str) -> tuple[str, ...]:
    """Split a long reduction into streams, since one alone keeps too few loads in flight."""
    stage, cpu = site.inner, site.space.cpu
    counts = [4, 2, 1] if len(stage.operands) == 1 else [2, 1, 4]
    # Where every load straddles two lines, even the last cache is too far for one stream.
    is_far = cpu.vector_bytes == CACHE_LINE or sum(map(stage.touched, stage.operands)) > cpu.l3
    counts = counts if is_far and arithmetic(stage, cpu) < 8 else [1, 2]
    if along in stage.capacities:  # streams of a fixed length, in as many blocks as it takes
        block, rest = site.space.split(
            along, along, "gh", site.space.choice([n * RUN for n in counts])
        )
        return block, *site.space.split(rest, along, "sr", RUN)
    lengths = [-(-stage.extents[along] // (count * WHOLE_TILES)) * WHOLE_TILES for count in counts]
    return site.space.split(along, along, "sr", site.space.choice(lengths))


def _shapes(site: Site, across: str | None, along: str) -> list[tuple[int, ...]]:
    """Rows and lanes, starting with enough accumulators to hide the latency of an addition."""
    stage, cpu = site.inner, site.space.cpu
    height = stage.extents[across] if across else 1
    height = min(height, max(1, stage.elements // site.threads))  # leave each thread a task
    length = max(1, -(-stage.extents[along] // (stage.lanes * _dot_width(site))))
    heavy = arithmetic(stage, cpu) >= 8
    shapes = [
        (rows, vectors)
        for rows in (4, 2, 1, 8)
        for vectors in (1, 2, 4, 8)
        if rows <= height and vectors <= length and rows * vectors <= max(4, cpu.registers // 2)
    ]
    shapes.sort(
        key=lambda shape: (
            (shape[0], abs(shape[1] - 4)) if heavy else (0, 8 - min(8, shape[0] * shape[1]))
        )
    )
    if across and length >= LONG_ROW and _streams_from_second_cache(stage, across, cpu):
        shapes.sort(key=lambda shape: shape != (1, 4))
    return [(rows, vectors * stage.lanes) for rows, vectors in shapes]


def _sharing_axis(
    stage: AccessSummary, free: list[str], across: str | None, cpu: Cpu
) -> str | None:
    """A second axis for the tile, where each of two operands serves all of the other's rows."""

    def moves_only(axis: str | None, other: str | None) -> bool:
        return any(each.moves(axis) and not each.moves(other) for each in stage.operands)

    found = [axis for axis in free if moves_only(axis, across) and moves_only(across, axis)]
    return found[-1] if found and arithmetic(stage, cpu) <= 4 else None


def _blocks(site: Site, beside: str, across: str) -> list[tuple[int, ...]]:
    """Tiles of two axes, with a vector of partial sums for each pair of rows."""
    stage, most = site.inner, (site.space.cpu.registers - 8) // 4
    length = stage.extents[beside]
    tallest = most if beside in stage.capacities else -(-length // -(-length // most))
    shapes = [(tallest, 4, 1), (2, 4, 1), (most, 2, 2), (4, 2, 1), (1, 4, 2), (most // 2, 8, 1)]
    shapes = [(min(n, stage.most(beside)), min(m, stage.most(across)), v) for n, m, v in shapes]
    return list(dict.fromkeys((n, m, vectors * stage.lanes) for n, m, vectors in shapes))


def _streams_from_second_cache(stage: AccessSummary, across: str, cpu: Cpu) -> bool:
    """With a line in each load, the first cache's prefetcher then keeps up best with one row."""
    shared = sum([stage.touched(each) for each in stage.operands if not each.moves(across)])
    rows = [each for each in stage.operands if each.moves(across)]
    is_near = all(stage.reuse(each) == 1 for each in rows) and shared <= cpu.l1 // 2
    return cpu.vector_bytes == CACHE_LINE and is_near and sum(map(stage.touched, rows)) <= cpu.l2


def _dot_width(site: Site) -> int:
    """The terms in a dot-product instruction. Operands are not copied, so they must fit it."""
    width = site.inner.dot_width(site.space.cpu)
    fits = all(size_of(each.load.type) * width == 4 for each in site.inner.operands)
    return width if fits else 1


def _in_blocks(site: Site, loops: list[tuple[str, str, int]]) -> tuple[list[str], list[str]]:
    """The loops outside and inside the accumulators, so that no chain of additions is long."""
    names, chain = [loop for loop, _, _ in loops], 1
    if is_float(site.inner.plan.stage.body.type):
        for at, (loop, axis, extent) in reversed(list(enumerate(loops))):
            if chain * extent > LONGEST_CHAIN:
                block, rest = site.space.split(loop, axis, "bt", LONGEST_CHAIN // chain)
                return [*names[:at], block], [rest, *names[at + 1 :]]
            chain *= max(1, extent)
    return [], names
