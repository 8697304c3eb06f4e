"""Which elements of each stage a reference computes, so that large kernels check quickly."""

from collections import Counter
from collections.abc import Mapping
from math import prod

import numpy as np

from space.ir.expr import MATH, Expr, Load, Op, loads, variables, walk
from space.ir.program import Program, Stage
from space.ir.types import is_float
from space.reference.evaluate import SCALAR_ONLY
from space.reference.grid import Array, blocks, index_values

Sample = tuple[Array, ...]  # the sorted indices that are kept of each dimension
SampledStages = list[tuple[Stage, Sample]]

BUDGET = 50_000_000  # operations on elements: about half a second
FEWEST = 6  # indices of one dimension
_OVERHEAD = 5000  # of one call to NumPy, in operations on elements
_LARGE_SUM = 1 << 20


def choose_sample(program: Program, output: str) -> Sample:
    """Every index if the budget allows, or if fewer would save little. Edges are always kept."""
    shape = program.tensors[output].shape
    counts = list(shape)
    sample = whole = tuple(np.arange(extent) for extent in shape)
    cost = full_cost = _cost(sampled_stages(program, output, whole))
    while cost > BUDGET and max(counts, default=0) >= 2 * FEWEST:
        # The last dimension is thinned least, since vectors and their masks usually lie along it.
        thinnable = [axis for axis, count in enumerate(counts) if count >= 2 * FEWEST]
        axis = max(thinnable, key=lambda axis: counts[axis] / (8 if axis == len(shape) - 1 else 1))
        counts[axis] //= 2
        sample = tuple(map(_spread, shape, counts))
        cost = _cost(sampled_stages(program, output, sample))
    return sample if cost < 0.75 * full_cost else whole


def is_affordable(program: Program) -> bool:
    """Whether every step of a time loop can be followed. No sample is small after many steps."""
    cost = 0
    for stage in program.stages:
        steps = stage.time.extent if stage.time else 1
        cost += steps * _weight(stage.body) * (prod(stage.extents.values()) + _OVERHEAD)
    return cost <= BUDGET


def sampled_stages(program: Program, output: str, sample: Sample) -> SampledStages:
    """The stages behind a sample of an output, in order, each with the sample that is read."""
    wanted = {output: sample}
    steps = []
    stages = list(program.unrolled())
    earlier = Counter(stage.tensor for stage in stages)
    for stage in reversed(stages):
        earlier[stage.tensor] -= 1  # before its first write, a tensor updated in place is an input
        if stage.tensor not in wanted:
            continue
        steps.append((stage, wanted.pop(stage.tensor)))
        for load in dict.fromkeys(loads(stage.body)):
            if earlier[load.tensor]:
                read = _read(load, points(*steps[-1]), program.tensors[load.tensor].shape)
                wanted[load.tensor] = tuple(map(np.union1d, read, wanted.get(load.tensor, read)))
    return steps[::-1]


def points(stage: Stage, sample: Sample) -> dict[str, Array | range]:
    free = {axis.name: kept for axis, kept in zip(stage.axes, sample, strict=True)}
    return {**free, **{axis.name: range(axis.extent) for axis in stage.reduced}}


def factors(stage: Stage) -> tuple[Expr, Expr] | None:
    """The two sides of a large sum of products, in which matrix products reuse each of them."""
    match stage.reduction, stage.body:
        case "add", Op("mul", (left, right)) if prod(stage.extents.values()) > _LARGE_SUM:
            if max(len(variables(left)), len(variables(right))) < len(stage.extents):
                return left, right
    return None


def _read(load: Load, values: Mapping[str, Array | range], shape: tuple[int, ...]) -> Sample:
    sample = []
    for index, extent in zip(load.indices, shape, strict=True):
        if index.indirect:
            sample.append(np.arange(extent))
            continue
        is_read = np.zeros(extent, bool)
        for _, grid in blocks({name: values[name] for name in index.variables()}) if extent else ():
            is_read[np.clip(index_values(index, grid), 0, extent - 1)] = True
        sample.append(np.flatnonzero(is_read))
    return tuple(sample)


def _spread(extent: int, count: int) -> Array:
    """Both ends, and random indices between: a fixed step could miss a lane of every tile."""
    if count == extent:
        return np.arange(extent)
    rim = max(2, count // 8)
    between = np.random.default_rng(0).choice(extent - 2 * rim, count - 2 * rim, replace=False)
    return np.concatenate([np.arange(rim), np.sort(between) + rim, np.arange(extent - rim, extent)])


def _cost(steps: SampledStages) -> float:
    total = 0.0
    for stage, sample in steps:
        counts = {name: len(values) for name, values in points(stage, sample).items()}
        if sides := factors(stage):
            total += prod(counts.values()) / (100 if is_float(stage.body.type) else 10)
            total += sum(_weight(side) * prod(counts[v] for v in variables(side)) for side in sides)
        else:
            total += (_weight(stage.body) + 4 * bool(stage.reduction)) * prod(counts.values())
    return total


def _weight(expr: Expr) -> int:
    """A math function makes intervals of points, and an operation on those tries each corner."""
    names = [node.name if isinstance(node, Op) else "" for node in walk(expr)]
    weight = sum([20 if name in SCALAR_ONLY else 1 for name in names])
    return weight * (1 if set(names).isdisjoint(MATH) else 8)
