"""What bounds inference gives: stages whose loops, regions and layouts are known."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from space.analysis.ranges import Ranges
from space.ir.expr import Expr, Load
from space.ir.index import Index, constant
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
    actual: Index | None = field(default=None, repr=False)  # where it ends, if sizes decide that
    # The value and the count of each loop that was fused into it, or else its own.
    digits: tuple[tuple[Index, Index], ...] = field(default=(), repr=False, compare=False)

    @property
    def stop(self) -> Index:
        return self.actual or constant(self.extent)

    @property
    def over_vectors(self) -> bool:
        return self.cut_from is not None and self.kind != "vector"


@dataclass(frozen=True, slots=True)
class SlidingWindow:
    """A box that slides along one dimension, in a circular buffer."""

    dim: int
    moved: Index  # how far, since the first iteration
    rows: str  # the stage's own loop along that dimension
    first_row: Index  # the first of its iterations that computes something new
    step: int  # rows for each iteration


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
    window: SlidingWindow | None = None

    @property
    def path(self) -> tuple[Loop, ...]:
        return self.around + self.loops

    @property
    def unguarded(self) -> Ranges:
        """What holds inside its loops, before any guard."""
        return Ranges.of({loop.name: loop.extent for loop in self.path})

    def in_storage(self, indices: tuple[Index, ...]) -> tuple[Index, ...]:
        """An element's place from the start of the box, or of a window's first box."""
        places = list(self.region.relative(indices))
        if self.window:
            places[self.window.dim] += self.window.moved
        return tuple(places)

    def access(self, indices: tuple[Index, ...]) -> Access:
        names = tuple([loop.name for loop in self.path])
        if not (actual := {loop.name: loop.actual for loop in self.path if loop.actual}):
            return Access(indices, self.ranges, names)
        return Access(indices, self.ranges, names, actual, self.guards + self.term_guards)


Reads = list[tuple[Placed, Load]]  # of one tensor
