"""Loop fusion: the step that computes two stages in one pass over their data."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from space.analysis.dependence import dependents
from space.errors import ScheduleError
from space.ir.expr import Load, loads
from space.ir.index import Index
from space.schedule.limits import MOST_PIECES
from space.schedule.nest import Nest, StagePlan
from space.schedule.step import LoopName, StageName, TensorName, step


@step()
def compute_with(
    nest: Nest, stage: StageName, tensor: TensorName | None = None, *, at: LoopName
) -> Nest:
    """Compute a stage that is stored whole part by part, in another stage's loop.

    Each iteration takes the part that it reads, or else that which uses what it uses of `tensor`.

    for i in range(64): Low[i] = min(X[i, :])       for io in range(8):
    for io in range(8):                        ->       for i in range(8): Low[8 * io + i] = ...
        for ii in range(8): ... max(X[i, :])            for ii in range(8): ... max(X[i, :])
    """
    plan, host = nest.plan(stage), nest.owner(at)
    if host is plan or plan.copy:
        raise ScheduleError("Name a loop of another stage, or for a copy use cache_read's at=.")
    if plan.stage.tensor in nest.workload.program.checks:
        raise ScheduleError(f"{stage} is a check, so it runs whole, before what follows it.")
    beside = paired_indices(nest, plan, host, tensor) if tensor else ()
    if tensor and not any(beside):
        raise ScheduleError(f"{stage} and {host.stage.name} do not step through {tensor} alike.")
    nest = run_before(nest, plan, host)
    return nest.updated(replace(plan, at=at, beside=beside))


def paired_indices(
    nest: Nest, plan: StagePlan, host: StagePlan, tensor: str
) -> tuple[Index | None, ...]:
    """For each axis of a stage, its value where it uses the same part of a tensor as the host."""
    pairs: dict[str, Index] = {}
    axes = {axis.name for axis in plan.stage.axes}
    mine, theirs = (
        next((load.indices for load in uses(nest, each) if load.tensor == tensor), ())
        for each in (plan, host)
    )
    for own, other in zip(mine, theirs, strict=False):
        match [name for name in own.variables() if name in axes]:
            case [axis] if stride := own.stride(axis):
                terms = [(a, c // stride) for a, c in other.terms if c % stride == 0]
                terms = [(a, c) for a, c in terms if a in host.stage.extents]
                if terms:
                    pairs.setdefault(axis, Index(tuple(terms)))
    return tuple([pairs.get(axis.name) for axis in plan.stage.axes])


def uses(nest: Nest, plan: StagePlan) -> Iterator[Load]:
    """A stage's reads and then its producers', at the stage's own indices."""
    earlier = {each.stage.tensor: each for each in nest.plans[: nest.position(plan)]}
    pending = loads(plan.stage.body)
    for load in pending:
        yield load
        # Each producer can double the pieces in an index.
        short = all(len(list(index.pieces())) <= MOST_PIECES for index in load.indices)
        if short and not load.indirect and (producer := earlier.pop(load.tensor, None)):
            pending += loads(producer.stage.body_at(load.indices))


def run_before(nest: Nest, plan: StagePlan, host: StagePlan) -> Nest:
    """Reorder the stages so that `plan` comes before `host`, and only what `host` needs between."""
    low, high = sorted(map(nest.position, (plan, host)))
    nest.refuse_crossing(nest.plans[low], nest.plans[high])
    span = list(nest.plans[low : high + 1])
    conflict = partial(_conflict, nest.workload.program.checks)
    waiting = dependents(span, conflict)
    if span[0] is host:
        if plan in waiting:
            raise ScheduleError(f"{plan.stage.name} cannot start until {host.stage.name} is done.")
        later = waiting
    else:
        needed = dependents(span[::-1], conflict)
        later = [each for each in waiting[1:] if each not in needed]
    span = [each for each in span if each not in later] + later
    return replace(nest, plans=(*nest.plans[:low], *span, *nest.plans[high + 1 :]))


def _conflict(checks: Collection[str], first: StagePlan, second: StagePlan) -> bool:
    """Whether two stages cannot change places: one uses the other's tensor, or runs in its loop.

    Nothing passes a check.
    """
    return any(
        a.reads(b.stage.tensor) or a.stage.tensor in (b.stage.tensor, *checks) or b.at in a.order
        for a, b in ((first, second), (second, first))
    )
