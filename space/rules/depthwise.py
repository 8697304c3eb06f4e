"""The rule for a window that slides over channels which it keeps apart, with lanes along those.

A depthwise convolution and pooling, channels last, are such. No product shares their loads, so a
tile spans both of the window's directions, and neighbouring results share them instead.
"""

from space.rules.access_summary import AccessSummary
from space.rules.register_tile import arithmetic
from space.rules.site import Level, Site
from space.rules.tiled import accumulate, in_registers

MOST_TAPS = 9  # a wider window has too many kinds of border to give each a tile of its own
MOST_CODE = 256  # instructions in a tile; each kind of border has a copy of it
# Rows and columns of results. Tall ones also keep more streams from memory going.
SHAPES = ((4, 2), (7, 2), (4, 4), (2, 4), (2, 2), (4, 1), (2, 1), (1, 8))


def is_depthwise(site: Site, along: str) -> bool:
    stage = site.inner
    if len(stage.free) < 3 or along != stage.free[-1] or stage.plan.parts:
        return False
    down, right, _ = stage.free[-3:]
    return (
        site.space.cpu.registers >= 32
        and stage.most_terms <= MOST_TAPS
        and stage.capacities.keys().isdisjoint(stage.reduced)
        and stage.terms * arithmetic(stage, site.space.cpu) <= MOST_CODE // 2
        and stage.dot_width(site.space.cpu) == 1
        and stage.extents[along] >= stage.lanes
        and all(stage.extents[axis] > 1 and stage.spread(axis) for axis in (down, right))
        and not stage.spread(along)
        and all(each.strides.get(along, 1) == 1 for each in stage.operands)
        and all(each.moves(along) for each in stage.operands if each.moves(right))
        and site.outer.free[-1] == site.to_outer[along]
    )


def depthwise(site: Site) -> None:
    space, stage, own = site.space, site.inner, site.to_outer
    axes = stage.free[-3:]
    sizes = [*space.holes(["rows", "columns"], _shapes(site, stage)), stage.lanes]
    pairs = [space.split(own[a], own[a], "oi", n) for a, n in zip(axes, sizes, strict=True)]
    (band, *tiles), inside = map(list, zip(*pairs, strict=True))
    tasks = [*[Level(own[axis], own[axis]) for axis in stage.free[:-3]], Level(band, own[axes[0]])]
    if site.op.reduction:
        site.arrange(tasks, [], tiles + inside)
        in_registers(space, inside, [])
        space.step("compute_at", stage.name, at=tiles[-1])
        space.step("reorder", *stage.free[:-3], *stage.reduced, *axes)
        accumulate(site, stage.free[-4] if stage.free[:-3] else None, list(axes), [])
    else:
        site.arrange(tasks, [], [*tiles, *stage.reduced, *inside])
        accumulate(site, tiles[-1], inside, [])
    for tap in stage.reduced:
        space.step("unroll", tap)
    for each in stage.operands:  # every tile reads the filter, which a copy aligns
        is_filter = each.moves(axes[-1]) and each.strides.keys().isdisjoint(stage.free[:-1])
        if is_filter and each.argument and stage.touched(each) <= space.cpu.l2 // 4:
            site.copy(each, space.cpu.vector_bytes > 16 and stage.reuse(each) >= 64, None)


def _shapes(site: Site, stage: AccessSummary) -> list[tuple[int, int]]:
    cpu, (down, right, _) = site.space.cpu, stage.free[-3:]
    most = min(cpu.registers // 2, MOST_CODE // (stage.terms * arithmetic(stage, cpu)))
    fitted = [(min(n, stage.most(down)), min(m, stage.most(right))) for n, m in SHAPES]
    return [(rows, columns) for rows, columns in dict.fromkeys(fitted) if rows * columns <= most]
