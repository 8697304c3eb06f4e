"""Shapes for a tile of accumulators: so many rows of so many vectors."""

from collections import Counter

from space.cpu import CACHE_LINE, Cpu
from space.ir.loops import instructions
from space.rules.access_summary import AccessSummary

LATENCY, PORTS = 4, 2  # of a multiply-add, and how many of those or of loads start each cycle
MOST_SHAPES = 8
LARGEST_TILE = 200  # instructions for one term of every accumulator
LARGEST_WINDOW = 25  # terms that are worth unrolling whole


def tile_shapes(
    stage: AccessSummary,
    cpu: Cpu,
    across: str | None,
    along: str,
    width: int | None = None,
    in_place: bool = False,
) -> list[tuple[int, int]]:
    """Rows and lanes of the tiles that fit the registers, quickest first by a rough count.

    With `width`, only those of so many lanes. Vectors that are read `in_place` are not aligned.
    """
    height = max(1, stage.extents[across]) if across else 1
    length = max(1, -(-stage.extents[along] // stage.lanes))
    # Where an extent varies, a tile has to suit the extents around the typical one.
    heights = (
        _around(height, stage.most(across)) if across and across in stage.capacities else [height]
    )
    most = -(-stage.most(along) // stage.lanes)
    lengths = _around(length, most) if along in stage.capacities else [length]
    height, length = max(heights), max(lengths)
    work = arithmetic(stage, cpu)
    moving = [(each.moves(across), each.moves(along)) for each in stage.operands]

    def cycles(rows: int, vectors: int) -> float:
        loads = sum([(rows if down else 1) * (vectors if right else 1) for down, right in moving])
        loads += vectors * (in_place and cpu.vector_bytes == CACHE_LINE)  # each is of two lines
        return max(rows * vectors * work / PORTS, loads / PORTS, LATENCY) + 0.1 * loads

    def total(shape: tuple[int, int]) -> float:
        # Between near equals: an edge makes tasks unequal, and a wide panel strains the cache.
        is_awkward = length > 16 and not in_place and (length % shape[1] or shape[1] > 5)
        return (1.01 if is_awkward else 1) * sum(
            down * right * cycles(rows, vectors)
            for rows, down in _cover(heights, shape[0])
            for vectors, right in _cover(lengths, shape[1])
        )

    spare = spare_registers(stage, cpu)
    shapes = [
        (rows, vectors)
        for rows in range(1, min(height, 16) + 1)
        for vectors in range(1, min(length, 8) + 1)
        if rows * vectors + vectors * (rows > 1) <= spare
        and rows * vectors * work <= LARGEST_TILE + work
    ]
    shapes = [shape for shape in shapes if shape[0] <= 12 or shape[1] == 1]  # taller ones spill
    if stage.most_terms <= LARGEST_WINDOW:  # the window's own values want registers too
        shapes = [shape for shape in shapes if shape[0] * shape[1] <= cpu.registers // 2]
    if any(each.gathered(along) and stage.reuse(each) == 1 for each in stage.operands):
        shapes = [shape for shape in shapes if shape[1] <= 2]  # each keeps its transposed columns
    shapes = [shape for shape in shapes if width in (None, shape[1] * stage.lanes)]
    shapes.sort(key=lambda shape: (total(shape), -shape[1]))
    # The count cannot tell neighbouring heights apart, and a choice of widths matters more.
    varied = [s for n, s in enumerate(shapes) if [t[1] for t in shapes[:n]].count(s[1]) < 3]
    return [(rows, vectors * stage.lanes) for rows, vectors in varied[:MOST_SHAPES]]


def spare_registers(stage: AccessSummary, cpu: Cpu) -> int:
    """For accumulators and the vectors that rows share, once a term has those that it needs."""
    return cpu.registers - 1 - min(arithmetic(stage, cpu) - 1, 3)


def panel_width(stage: AccessSummary, cpu: Cpu, along: str) -> int:
    """The lanes of a packed constant's panels. The rows play no part, so all calls share a copy."""
    length = max(1, -(-stage.extents[along] // stage.lanes))
    options = (3, 4) if cpu.registers >= 32 else (3, 2)  # a tall tile needs few passes over one
    return min(length, next((n for n in options if length % n == 0), options[0])) * stage.lanes


def arithmetic(stage: AccessSummary, cpu: Cpu) -> int:
    """Instructions for each term, with one multiply taken as fused into the sum."""
    match stage.dot_width(cpu), stage.plan.stage.reduction:
        case 4, _:
            return 1
        case 2, _:
            return 2
        case _, "add":
            return max(1, instructions(stage.plan.stage.body))
    return instructions(stage.plan.stage.body) + 1


def _around(typical: int, most: int) -> list[int]:
    middle = min(typical, 64)  # beyond it, edges matter little
    return [
        n + typical - middle
        for n in range(-(-middle // 2), 2 * middle + 1)
        if n + typical - middle <= most
    ]


def _cover(extents: list[int], tile: int) -> list[tuple[int, int]]:
    """The sizes of the tiles that cover the extents, and how many there are of each."""
    edges = Counter([extent % tile for extent in extents if extent % tile])
    return [(tile, sum([extent // tile for extent in extents])), *edges.items()]
