"""What bounds inference gives: stages whose loops, regions and layouts are known."""

from collections.abc import Mapping
from dataclasses import dataclass

from space.analysis.ranges import Ranges
from space.ir.expr import Expr, Load
from space.ir.index import Index
from space.ir.loops import Kind
from space.lower.layout import Layout
from space.lower.region import Access, Region
from space.schedule.nest import StagePlan


@dataclass(frozen=True, slots=True)
class Loop:
    name: str
    extent: int
    kind: Kind
    reduced: bool
    cut_from: str | None = None  # a vectorized loop, if this runs over its vectors or their lanes

    @property
    def over_vectors(self) -> bool:
        return self.cut_from is not None and self.kind != "vector"


@dataclass(frozen=True, slots=True)
class Placed:
    """A stage with everything stated in terms of the loops that will run."""

    plan: StagePlan
    around: tuple[Loop, ...]
    loops: tuple[Loop, ...]
    region: Region
    layout: Layout
    values: Mapping[str, Index]  # of its axes
    target: tuple[Index, ...]  # the element that it writes
    body: Expr
    guards: tuple[Index, ...]
    term_guards: tuple[Index, ...]
    ranges: Ranges  # inside all of its loops and guards

    @property
    def path(self) -> tuple[Loop, ...]:
        return self.around + self.loops

    @property
    def unguarded(self) -> Ranges:
        """What holds inside its loops, before any guard."""
        return Ranges.of({loop.name: loop.extent for loop in self.path})

    def access(self, indices: tuple[Index, ...]) -> Access:
        return Access(indices, self.ranges, tuple([loop.name for loop in self.path]))


Reads = list[tuple[Placed, Load]]  # of one tensor
