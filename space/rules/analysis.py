"""What the cost models of the CPU and the GPU both report about a schedule."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from math import exp, log, prod

from space.lower.lower import accumulator_depth
from space.lower.placed import Placed
from space.schedule.nest import Nest
from space.schedule.parts import Part


@dataclass(frozen=True)
class Analysis:
    features: tuple[float, ...]
    sensible: bool  # False if it would spill registers, or blow up the code or the work
    cost: float  # the log of a modelled time
    parallel: bool
    key: str  # equal for schedules that give the same loops
    correction: float = 0.0  # to add to `cost` in ordering the schedules of one workload


def combined(parts: Sequence[Part], analyses: Sequence[Analysis]) -> Analysis:
    """That of a schedule in parts, whose features count by their shares of the time."""
    total = sum([exp(each.cost) for each in analyses])
    shares = [[f * exp(each.cost) / total for f in each.features] for each in analyses]
    keys = [(part.span, part.library, each.key) for part, each in zip(parts, analyses, strict=True)]
    return Analysis(
        tuple(map(sum, zip(*shares, strict=True))),
        all(each.sensible for each in analyses),
        log(total),
        any(each.parallel for each in analyses),
        sha256(repr(keys).encode()).hexdigest()[:24],
        sum([each.correction * exp(each.cost) / total for each in analyses]),
    )


def points(stage: Placed) -> int:
    return prod([loop.extent for loop in stage.path])


def key_of(nest: Nest, stages: list[Placed]) -> str:
    """A digest of the loops that will run. Loops of one iteration do not count."""
    parts: list[object] = [nest.prefetches]
    parts += filter(None, [nest.time_tiles, *[stage.window for stage in stages]])
    for stage in stages:
        loops = [loop for loop in stage.path if loop.extent > 1]
        depth = accumulator_depth(stage)
        held = None if depth is None else sum([loop.extent > 1 for loop in stage.loops[depth:]])
        resume = stage.plan.accumulator and stage.plan.accumulator.resume
        inside = sum([loop.extent > 1 for loop in stage.around])
        parts += [stage.plan.stage.name, loops, inside, held, resume, stage.plan.stream]
        parts += [stage.plan.aligned, stage.plan.shifts, stage.plan.needed]
        parts += [stage.layout, stage.target, stage.body]
    return sha256(repr(parts).encode()).hexdigest()[:24]
