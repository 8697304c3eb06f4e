"""Dependence distances: how far from its own element a sweep of the time loop reads another's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from space.analysis.domain import Domain
from space.analysis.inequalities import proves
from space.errors import ScheduleError
from space.ir.borders import expand_borders
from space.ir.expr import Expr, Load, Where, children
from space.ir.index import Index, Piece, variable
from space.ir.program import Stage
from space.lower.buffer_reuse import reused_buffers
from space.schedule.nest import Nest, StagePlan

TRIED = (0, 1, 2, 3, 4, 8, 16)  # for a distance that is no constant; a longer one is no stencil's

Facts = tuple[Index, ...]


@dataclass(frozen=True)
class Sweep:
    """A top-level stage of the time loop, with all that runs in it, along one dimension."""

    stage: Stage
    writes: str  # a buffer
    reads: Mapping[str, int]  # the buffers that the time loop writes, and from how far away
    wraps: bool  # whether some distance is measured round the end, as on a ring

    def distance(self, other: "Sweep") -> int:
        """The farthest apart that two of their elements can be, if one depends on the other."""
        return max(self.reads.get(other.writes, 0), other.reads.get(self.writes, 0))


@dataclass(frozen=True)
class TimeStep:
    """The stages of the time loop, by what a tile does with them."""

    grid: list[StagePlan]  # it computes a part of each
    inputs: list[StagePlan]  # numbers that depend on no earlier step, which it computes again
    apart: list[StagePlan]  # numbers that share nothing with the others, such as a clock

    @staticmethod
    def of(nest: Nest) -> "TimeStep":
        plans = [plan for plan in nest.plans if plan.stage.time]
        linked = [
            plan for plan in plans if plan.stage.axes or plan.at or any(map(nest.hosts, plan.order))
        ]
        for plan in linked:
            tensor = plan.stage.tensor
            linked += [
                other
                for other in plans
                if other not in linked
                and (
                    tensor in (other.stage.tensor, *other.stage.reads)
                    or plan.reads(other.stage.tensor)
                )
            ]
        changing, inputs = {plan.stage.tensor for plan in plans}, []
        for plan in [plan for plan in plans if plan in linked and not (plan.stage.axes or plan.at)]:
            stage, readers = plan.stage, nest.readers(plan.stage.tensor)
            is_local = stage.tensor not in nest.whole and not stage.version_of
            is_local &= all(each.stage.time for each in readers) and not any(
                map(nest.hosts, plan.order)
            )
            if is_local and changing.isdisjoint(stage.reads):
                inputs.append(plan)
                changing.remove(stage.tensor)
        grid = [plan for plan in plans if plan in linked and plan not in inputs]
        return TimeStep(grid, inputs, [plan for plan in plans if plan not in linked])


def sweeps(nest: Nest, dim: int) -> list[Sweep]:
    """In the order of a step. It refuses a dimension along which they are no stencils."""
    plans, reused = TimeStep.of(nest).grid, reused_buffers(nest)
    buffers = {p.stage.tensor: reused.get(p.stage.tensor, p.stage.tensor) for p in plans}
    if check := next((p for p in nest.plans if p.stage.time and p.stage.role == "check"), None):
        raise ScheduleError(
            f"{check.stage.name} may end the call in any step, so none can be tiled."
        )
    if not plans:
        raise ScheduleError("The time loop computes only numbers, so it has nothing to tile.")
    found, fused = [], dict[str, Sweep]()
    for plan in plans:
        stage, reads, wraps = plan.stage, dict[str, int](), False
        if plan.beside is not None:
            raise ScheduleError(f"Time tiles already interleave {stage.name}. Drop compute_with.")
        for load, facts in _guarded_loads(expand_borders(stage.body, nest.tensors), ()):
            producer = fused.get(load.tensor)
            if load.tensor not in buffers or (producer and not producer.reads):
                continue
            near, around = _distance(stage, load, dim, facts)
            wraps |= around or bool(producer and producer.wraps)
            for buffer, far in producer.reads.items() if producer else [(buffers[load.tensor], 0)]:
                reads[buffer] = max(reads.get(buffer, 0), near + far)
        sweep = Sweep(stage, buffers[stage.tensor], reads, wraps)
        if plan.at:
            fused[stage.tensor] = sweep
        elif dim >= len(stage.axes) or sweep.distance(sweep):
            raise _no_stencil(stage, stage.tensor, dim)
        else:
            found.append(sweep)
    stops = {sweep.stage.axes[dim].stop for sweep in found}
    stops |= {sweep.stage.axes[dim].stop for sweep in fused.values() if sweep.reads}
    if len(stops) > 1 and (ring := next((sweep for sweep in found if sweep.wraps), None)):
        raise ScheduleError(
            f"{ring.stage.name} wraps around dimension {dim}, along which the stages differ in "
            "length. Give that dimension the size 0."
        )
    return found


def _guarded_loads(expr: Expr, facts: Facts) -> Iterator[tuple[Load, Facts]]:
    """Each load, and what holds where it happens."""
    if isinstance(expr, Load):
        yield expr, facts
    elif isinstance(expr, Where):
        first, *others = expr.conditions
        yield from _guarded_loads(expr.then, facts + expr.conditions)
        yield from _guarded_loads(expr.otherwise, facts if others else (*facts, -first - 1))
    else:
        for child in children(expr):
            yield from _guarded_loads(child, facts)


def _distance(stage: Stage, load: Load, dim: int, facts: Facts) -> tuple[int, bool]:
    """A bound, and whether it holds only round the end."""
    if dim >= min(len(stage.axes), len(load.indices)) or load.indices[dim].indirect:
        raise _no_stencil(stage, load.tensor, dim)
    index, axis = load.indices[dim], stage.axes[dim]
    own = variable(axis.name)
    if index.terms == own.terms and abs(index.const) <= TRIED[-1]:
        return abs(index.const), False
    offsets = [(index - own, False)]
    match index.terms, index.const:
        case ((Piece("%", left, axis.stop), 1),), 0:
            index = left
    offsets += [(index - own + axis.stop * turns, True) for turns in (0, -1, 1)]
    domain = Domain.below(stage.stops, facts)
    for bound in TRIED:
        for offset, wraps in offsets:
            sides = (offset + bound, -offset + bound)
            known = [domain.ranges.decide(side) for side in sides]
            if False not in known and (all(known) or all(proves(domain.facts, s) for s in sides)):
                return bound, wraps
    raise _no_stencil(stage, load.tensor, dim)


def _no_stencil(stage: Stage, tensor: str, dim: int) -> ScheduleError:
    return ScheduleError(
        f"{stage.name} is no stencil on {tensor} along dimension {dim}: each element has to need "
        "only its neighbours from earlier sweeps. Give that dimension the size 0, or drop the step."
    )
