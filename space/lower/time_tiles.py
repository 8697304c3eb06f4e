"""Time skewing: how far each sweep lags behind the first, and the loops over the tiles.

A tile is a parallelogram. Each sweep takes the same box as the one before, moved back by at least
the distance of every dependence between them, so the arrays are updated in place and nothing is
computed twice. Along the outermost dimension the tiles follow each other closely: a wavefront.

Threads, or a dimension that wraps around, call for split tiling along that one. Each slab first
does what needs no other slab, which shrinks with every sweep, and then the gaps are filled in.

    sweep ^    1 /  0  \\ 1 /  0  \\ 1
          |     /       \\ /       \\        0: the slabs   1: the gaps
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import lcm, prod

from space.analysis.domain import greatest
from space.errors import ScheduleError
from space.ir.index import Index, constant, maximum, minimum, variable
from space.ir.loops import Body, For, Kind, counted
from space.ir.program import Axis
from space.ir.types import size_of
from space.lower.buffer_reuse import reused_buffers
from space.lower.distances import Step, Sweep, sweeps
from space.lower.placed import Placed
from space.lower.slices import Leading, narrowed
from space.schedule.nest import Nest
from space.schedule.time_tiles import LARGEST

LONGEST_UNCUT = 1024  # indices along which a stage with no loop to narrow may run at once

Interval = tuple[Index, Index]  # a start and a stop
Shape = Callable[[Index], Interval]  # what a tile takes of a sweep that has this lag


@dataclass(frozen=True)
class Skew:
    """One dimension of the tiles. All lengths count units, which are whole turns of each loop."""

    dim: int
    unit: int  # indices
    loops: tuple[Leading | None, ...]  # of each sweep
    length: Index  # of the longest sweep
    size: int  # of a tile
    lags: tuple[int, ...]  # of each sweep behind its step's first
    period: int  # the lag of a step behind the one before
    wraps: bool

    def lag(self, step: Index, sweep: int) -> Index:
        return step * self.period + self.lags[sweep]

    def most(self, steps: int) -> int:
        return (steps - 1) * self.period + self.lags[-1]


@dataclass(frozen=True)
class Tiling:
    time: Axis
    steps: int
    parts: int
    stages: tuple[Placed, ...]  # the sweeps
    inputs: tuple[Placed, ...]  # as in `Step`
    apart: tuple[Placed, ...]
    skews: tuple[Skew, ...]  # that of the wavefront first

    @staticmethod
    def of(nest: Nest, placed: Sequence[Placed]) -> "Tiling | None":
        time, asked = nest.workload.program.time, nest.time_tiles
        if not (time and asked):
            return None
        repeated = [stage for stage in placed if stage.plan.stage.time]
        step, roots = Step.of(nest), {s.plan.stage.name: s for s in repeated if s.plan.at is None}
        stages, inputs, apart = (
            tuple([roots[plan.stage.name] for plan in plans if plan.at is None])
            for plans in (step.grid, step.inputs, step.apart)
        )
        skews = [_skew(nest, stages, dim, size) for dim, size in enumerate(asked.sizes) if size]
        depths = {loop.name: depth for depth, loop in enumerate(stages[0].loops)}
        skews.sort(key=lambda skew: depths[skew.loops[0].loop] if skew.loops[0] else len(depths))
        if ring := next((skew for skew in skews[1:] if skew.wraps), None):
            raise ScheduleError(
                f"Reads wrap around dimension {ring.dim}, and only the outermost that is tiled "
                "may. Give it the size 0."
            )
        for loop in [loop for stage in repeated for loop in stage.loops] * (asked.parts > 1):
            if loop.kind == "parallel":
                raise ScheduleError(
                    f"{nest.spell(loop.name)} is parallel, and so are the parts of the time tiles. "
                    "Drop one."
                )
        steps = max(1, min(asked.steps, time.extent))
        return Tiling(time, steps, asked.parts, stages, inputs, apart, tuple(skews))

    def footprint(self, nest: Nest) -> int:
        """About how many bytes have to stay in cache, from one tile to the next."""
        reach = {s.dim: (s.size + s.most(self.steps) + 2) * s.unit for s in self.skews}
        return footprint(nest, reach)


@dataclass(frozen=True)
class TiledLoop:
    """Writes the loops over the tiles."""

    tiling: Tiling
    bodies: Sequence[Body]  # of the sweeps
    with_inputs: Callable[[Body], Body]  # computes a step's inputs before its sweeps

    def loops(self) -> Body:
        front, name = self.tiling.skews[0], self.tiling.time.name
        most = front.most(self.tiling.steps)
        if self.tiling.parts == 1 and not front.wraps:
            tiles = self._wavefront(Index(), front.length + most, None)
        else:
            tiles = self._split(most)
        return (
            counted(
                f"{name}:block", _count(self.tiling.time.stop, self.tiling.steps), "serial", tiles
            ),
        )

    def _split(self, most: int) -> Body:
        """No slab is narrower than the two halves of a gap, unless it is the only one."""
        name, length = self.tiling.time.name, self.tiling.skews[0].length
        slab, first, last, side = (variable(f"{name}:{x}") for x in ("slab", "from", "to", "side"))
        count = maximum(
            minimum(length // max(1, 2 * most), constant(self.tiling.parts)), constant(1)
        )

        def core(lag: Index) -> Interval:
            return first + lag, last - lag

        def gap(lag: Index) -> Interval:
            """After the last slab, its second side lies at the start of the grid."""
            start = maximum(last - lag, minimum(first + lag, last))
            return start - side * length, last + lag - side * length

        def in_slabs(body: Body) -> For:
            body = _let(
                first, slab * length // count, _let(last, (slab + 1) * length // count, body)
            )
            kind: Kind = "parallel" if self.tiling.parts > 1 else "serial"
            return counted(str(slab), count, kind, body)

        cores = self._wavefront(first, last, core)
        return in_slabs(cores), in_slabs(self._columns(self._steps(gap, str(side))))

    def _wavefront(self, start: Index, stop: Index, limits: Shape | None) -> Body:
        size, name = self.tiling.skews[0].size, f"{self.tiling.time.name}:front"

        def tile(lag: Index) -> Interval:
            low = start + variable(name) * size - lag
            if limits is None:
                return low, low + size
            return maximum(low, limits(lag)[0]), minimum(low + size, limits(lag)[1])

        steps = self._steps(tile)
        return self._columns((counted(name, _count(stop - start, size), "serial", steps),))

    def _columns(self, body: Body) -> Body:
        """The loops over the tiles along the other dimensions."""
        for skew in reversed(self.tiling.skews[1:]):
            count = _count(skew.length + skew.most(self.tiling.steps), skew.size)
            body = (counted(self._column(skew), count, "serial", body),)
        return body

    def _column(self, skew: Skew) -> str:
        return f"{self.tiling.time.name}:tile{skew.dim}"

    def _steps(self, front: Shape, sides: str | None = None) -> Body:
        """One tile's steps, and each one's sweeps."""
        name = self.tiling.time.name
        start = variable(f"{name}:block") * self.tiling.steps
        step, done = variable(name) - start, list[Body]()
        for number, body in enumerate(self.bodies):
            for skew in self.tiling.skews[1:]:
                low = variable(self._column(skew)) * skew.size - skew.lag(step, number)
                body = self._slice(body, number, skew, (low, low + skew.size))
            skew = self.tiling.skews[0]
            body = self._slice(body, number, skew, front(skew.lag(step, number)))
            done.append((counted(sides, 2, "serial", body),) if sides else body)
        stop = minimum(start + self.tiling.steps, self.tiling.time.stop)
        return (For(name, start, stop, "serial", self.with_inputs(sum(done, ()))),)

    def _slice(self, body: Body, sweep: int, skew: Skew, interval: Interval) -> Body:
        """The bounds get names, so that the passes can still cut the loop that has them."""
        stem, leading = f"{self.tiling.stages[sweep].plan.stage.name}:", skew.loops[sweep]
        start, stop = (variable(f"{stem}{end}{skew.dim}") for end in ("from", "to"))
        if leading is None:
            leading = Leading(f"{stem}all{skew.dim}", skew.unit)
            body = (counted(leading.loop, 1, "serial", body),)
        turns = skew.unit // leading.unit
        body = narrowed(body, leading.loop, start * turns, stop * turns)
        return _let(start, interval[0], _let(stop, interval[1], body))


def lags(found: Sequence[Sweep], unit: int = 1) -> tuple[tuple[int, ...], int]:
    """The least lags that keep every dependence: of each sweep in its step, and of a step."""
    slack = (unit - 1) * any(sweep.wraps for sweep in found)  # the last unit may be partial

    def apart(one: Sweep, other: Sweep) -> int:
        return -(-(one.distance(other) + slack) // unit) if one.distance(other) else 0

    behind: list[int] = []
    for sweep in found:
        earlier = [lag + apart(other, sweep) for lag, other in zip(behind, found, strict=False)]
        behind.append(max(earlier, default=0))
    pairs = list(zip(behind, found, strict=True))
    return tuple(behind), max([a + apart(one, other) - b for a, one in pairs for b, other in pairs])


def footprint(nest: Nest, reach: Mapping[int, int]) -> int:
    """The bytes that the time loop uses, within so many indices along some dimensions."""
    plans = [plan for plan in nest.plans if plan.stage.time]
    reused = reused_buffers(nest)
    names = {name for plan in plans for name in (plan.stage.tensor, *plan.stage.reads)}
    names -= {plan.stage.tensor for plan in plans if plan.at}
    tensors = [nest.tensors[name] for name in {reused.get(name, name) for name in names}]
    total = 0
    for tensor in tensors:
        sides = [min(n.typical, reach.get(dim, n.typical)) for dim, n in enumerate(tensor.dims)]
        total += prod(sides) * size_of(tensor.type)
    return total


def _skew(nest: Nest, stages: Sequence[Placed], dim: int, size: int) -> Skew:
    found = sweeps(nest, dim)
    loops = tuple([Leading.of(stage, dim) for stage in stages])
    axes, unit = [sweep.stage.axes[dim] for sweep in found], 1
    for axis, leading in zip(axes, loops, strict=True):
        unit = lcm(unit, leading.unit if leading else max(1, axis.extent))
        if unit > LARGEST or (leading is None and axis.extent > LONGEST_UNCUT):
            raise ScheduleError(
                f"The time tiles cannot cut {nest.spell(axis.name)}. Its outermost part has to be "
                "a plain loop, neither fused nor unrolled, with a short step."
            )
    length = _count(greatest([axis.stop for axis in axes]), unit)
    wraps = any(sweep.wraps for sweep in found)
    return Skew(dim, unit, loops, length, -(-size // unit), *lags(found, unit), wraps)


def _count(length: Index, size: int) -> Index:
    return (length + (size - 1)) // size


def _let(name: Index, value: Index, body: Body) -> Body:
    """A loop of one iteration gives a value a name, and a range that every pass knows."""
    return (For(str(name), value, value + 1, "serial", body),)
