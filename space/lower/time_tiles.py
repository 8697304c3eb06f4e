"""Time skewing: how far each sweep of a time loop lags behind the first.

A tile is a parallelogram. Each sweep takes the same box as the one before, moved back by at least
the distance of every dependence between them, so the arrays are updated in place and nothing is
computed twice.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import lcm, prod

from space.analysis.domain import greatest
from space.errors import ScheduleError
from space.ir.index import Index
from space.ir.program import Axis, Tensor
from space.ir.types import size_of
from space.lower.buffer_reuse import reused_buffers
from space.lower.distances import Sweep, TimeStep, sweeps
from space.lower.narrowed_loops import Leading
from space.lower.placed import Placed
from space.schedule.nest import Nest
from space.schedule.time_tiles import LARGEST

LONGEST_UNCUT = 1024  # indices along which a stage with no loop to narrow may run at once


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
    inputs: tuple[Placed, ...]  # as in `TimeStep`
    apart: tuple[Placed, ...]
    skews: tuple[Skew, ...]  # that of the wavefront first

    @staticmethod
    def of(nest: Nest, placed: Sequence[Placed]) -> "Tiling | None":
        time, asked = nest.workload.program.time, nest.time_tiles
        if not (time and asked):
            return None
        repeated = [stage for stage in placed if stage.plan.stage.time]
        step, roots = (
            TimeStep.of(nest),
            {s.plan.stage.name: s for s in repeated if s.plan.at is None},
        )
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
        front, *columns = self.skews
        reach = {skew.dim: (skew.size + skew.period) * skew.unit for skew in columns}
        reach[front.dim] = (front.size + front.most(self.steps) + 2) * front.unit
        return footprint(nest, reach)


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
    total = 0
    for tensor in _arrays(nest):
        sides = [min(n.typical, reach.get(dim, n.typical)) for dim, n in enumerate(tensor.dims)]
        total += prod(sides) * size_of(tensor.type)
    return total


def _arrays(nest: Nest) -> list[Tensor]:
    """The whole tensors that the time loop uses, one for each buffer."""
    plans, reused = [plan for plan in nest.plans if plan.stage.time], reused_buffers(nest)
    names = {name for plan in plans for name in (plan.stage.tensor, *plan.stage.reads)}
    names -= {plan.stage.tensor for plan in plans if plan.at}
    return [nest.tensors[name] for name in sorted({reused.get(name, name) for name in names})]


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
    length = tiles_in(greatest([axis.stop for axis in axes]), unit)
    wraps = any(sweep.wraps for sweep in found)
    return Skew(dim, unit, loops, length, -(-size // unit), *lags(found, unit), wraps)


def tiles_in(length: Index, size: int) -> Index:
    return (length + (size - 1)) // size
