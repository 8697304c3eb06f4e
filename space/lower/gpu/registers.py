"""Register promotion: a result stays in registers if each thread reads only what it computed.

That is so for a product's tile under its activation, and for a row's maximum, which all the
threads of the row have after the cross-thread reduction.
"""

from collections.abc import Sequence

from space.ir.expr import loads
from space.ir.index import Index, variable
from space.ir.loops import TILE_KINDS
from space.lower.gpu.teams import Team, Teams
from space.lower.layout import Digit, Layout, locate
from space.lower.placed import Placed


def own_layout(stage: Placed, stages: Sequence[Placed], teams: Teams) -> Layout | None:
    """The layout of each thread's own elements, if no other thread wants them."""
    digits, team = _digits(stage), teams.around(stage)
    free = [loop for loop in stage.loops if loop.extent > 1 and not loop.reduced]
    if any(a.name not in digits or a.kind not in ("thread", *TILE_KINDS) for a in free):
        return None
    if not _finds(stage, stage.target, stage, digits):
        return None
    for reader in stages:
        reads = [load for load in loads(reader.body) if load.tensor == stage.plan.stage.tensor]
        others = teams.around(reader)
        if reads and _shape(others) != _shape(team):
            return None
        pairs = zip(_spread(team), _spread(others), strict=False)
        wanted = {theirs: digits[ours] for ours, theirs in pairs if ours in digits}
        if not all(_finds(reader, load.indices, stage, wanted) for load in reads):
            return None
    return tuple([digits[loop.name] for loop in free if loop.kind != "thread"])


def _digits(stage: Placed) -> dict[str, Digit]:
    """The digit of the stage's indices that each of its loops counts."""
    extents = {loop.name: loop.extent for loop in stage.loops}
    digits = {}
    for dim, index in enumerate(stage.region.relative(stage.target)):
        for atom, unit in index.terms:
            if isinstance(atom, str) and atom in extents and unit > 0:
                leading = unit == max([c for _, c in index.terms])
                digits[atom] = Digit(dim, unit, extents[atom], leading)
    return digits


def _finds(
    reader: Placed, indices: tuple[Index, ...], stage: Placed, digits: dict[str, Digit]
) -> bool:
    """Whether these digits of an element of `stage` are the reader's own loop variables."""
    found = locate(tuple(digits.values()), stage.region.relative(indices), reader.ranges)
    simplify = reader.ranges.simplify
    return [simplify(each) for each in found] == [simplify(variable(name)) for name in digits]


def _shape(team: Team) -> list[int]:
    return [size for size in team.sizes if size > 1]


def _spread(team: Team) -> list[str]:
    return [loop.name for loop, size in zip(team.loops, team.sizes, strict=True) if size > 1]
