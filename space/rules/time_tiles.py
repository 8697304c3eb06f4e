"""The rule for a time loop of stencils: plain sweeps, in tiles that span several steps.

The tiles already keep each sweep's results in cache for the next, so no stage is fused.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import prod, sqrt
from statistics import fmean

from space.cpu import CACHE_LINE, Cpu
from space.errors import ScheduleError
from space.ir.loops import instructions
from space.ir.program import Workload
from space.lower.distances import Sweep, TimeStep, sweeps
from space.lower.time_tiles import footprint, lags
from space.rules.access_summary import AccessSummary
from space.rules.builder import SpaceBuilder
from space.rules.inlining import inline_stages
from space.rules.site import PERHAPS_PARALLEL
from space.rules.stencils import offer_alignment, sweep

STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
OPTIONS = 8
FULL = 0.75  # the share of a cache that a tile may take
# The time of a sweep beyond its arithmetic, by where its data lies: each cache. Memory's is 1.
PENALTIES = (0.0, 0.02, 0.35)
LEAST_GAIN = 0.1  # in those units, for tiles to be the default
LEAST_SIZE = 2  # times the second cache; a smaller grid does as well in tall bands of rows
MOST_TERMS = 32  # of a reduction; a longer one is a product, and needs that rule's tiles
MOST_INSTRUCTIONS = 64  # of the average sweep; with more it hardly waits for memory
THIN_SLAB = 32  # rows for each thread; with fewer, a sweep lags by single rows
SHORTEST_RUN = 16 << 10  # bytes; the hardware's prefetchers start afresh with every run
LEAST_SLICE = 512  # elements of one sweep in one tile, to pay for computing its bounds


@dataclass(frozen=True)
class TimeTiling:
    space: SpaceBuilder
    stages: list[AccessSummary]
    along: Mapping[int, list[Sweep]]  # the one or two dimensions to tile, the wavefront's first

    @staticmethod
    def of(space: SpaceBuilder) -> TimeTiling | None:
        """None unless there is a time loop whose tiles could gain."""
        stages = [space.summary(plan) for plan in TimeStep.of(space.nest).grid]
        if not stages or footprint(space.nest, {}) <= space.cpu.l1:
            return None
        if any(stage.most_terms > MOST_TERMS for stage in stages):
            return None
        axes, along = [axis.name for axis in stages[0].plan.stage.axes], dict[int, list[Sweep]]()
        for dim in [axes.index(a) for a in stages[0].free if stages[0].extents[a] > 4][:2]:
            with suppress(ScheduleError):
                found = sweeps(space.ranged or space.nest, dim)
                if not (along and any(sweep.wraps for sweep in found)):
                    along[dim] = found
        return TimeTiling(space, stages, along) if along else None

    @property
    def wins(self) -> bool:
        space = self.space
        for stage in self.stages:
            row = _row_axes(space, stage)[0]
            if stage.extents[row] < 2 * stage.lanes or any(x.gathered(row) for x in stage.operands):
                return False  # the other rules find it better lanes
        sizes = [stage.terms * instructions(stage.plan.stage.body) for stage in self.stages]
        if fmean(sizes) > MOST_INSTRUCTIONS:
            return False
        if any(plan.stage.reduction for plan in TimeStep.of(space.nest).inputs):
            return False  # every tile would repeat it
        if footprint(space.nest, {}) <= LEAST_SIZE * space.cpu.l2 * self._threads:
            return False
        return min(self._tiles())[0] + LEAST_GAIN < self._penalty({}, self._threads)

    def schedule(self) -> None:
        space, front = self.space, next(iter(self.along))
        vectors, rows = space.holes(["vectors", "rows"], self._shapes)
        for stage in self.stages:
            band = stage.plan.stage.axes[front].name
            tile = {} if band in _row_axes(space, stage) else {band: rows}
            sweep(space, stage, f"{vectors} * {stage.lanes}", tile)
            offer_alignment(space, stage)
        tiles = [tile for _, tile in sorted(self._tiles())]
        tiles = list(dict.fromkeys(tiles[: OPTIONS // 2] + tiles[OPTIONS // 2 :: 3]))[:OPTIONS]
        steps, size = space.holes(["steps", "size"], tiles)
        least = -(-LEAST_SLICE * self._extent(front) // max(1, self.stages[0].elements))
        sizes = dict.fromkeys(self.along, size) | {front: space.choice([least, 4 * least])}
        parts = space.choice(["threads", "2 * threads", 1]) if self._threads > 1 else None
        given = [sizes.get(dim, 0) for dim in range(max(sizes) + 1)]
        space.step("tile_time", *given, steps=steps, parts=parts)

    @property
    def _shapes(self) -> list[tuple[int, int]]:
        """Vectors and rows of a register tile. Its rows share their loads."""
        if len(_row_axes(self.space, self.stages[0])) == len(self.stages[0].free):
            return [(4, 1), (2, 1), (8, 1)]
        line = max(1, CACHE_LINE // self.space.cpu.vector_bytes)
        is_thin = self._extent(next(iter(self.along))) < THIN_SLAB * self._threads
        shapes = [(line, 2), (4, 2), (2, 2), (2, 1), (2, 4)]
        return list(dict.fromkeys([(2, 1)] * is_thin + shapes))

    @property
    def _threads(self) -> int:
        is_long = sum([stage.cycles for stage in self.stages]) >= PERHAPS_PARALLEL
        return self.space.nest.workload.threads if is_long else 1

    def _extent(self, dim: int) -> int:
        return self.stages[0].plan.stage.axes[dim].extent

    def _period(self, dim: int) -> int:
        """Indices by which a step lags behind the one before, with the first register tile."""
        stage, (vectors, rows) = self.stages[0], self._shapes[0]
        unit = rows if dim == next(iter(self.along)) else 1
        if stage.plan.stage.axes[dim].name in _row_axes(self.space, stage):
            unit = vectors * stage.lanes
        return lags(self.along[dim], unit)[1] * unit

    def _penalty(self, reach: Mapping[int, int], sharers: int = 1) -> float:
        """Of data within this reach, which so many threads share out."""
        cpu, size = self.space.cpu, footprint(self.space.nest, reach) / sharers
        caches = (cpu.l1, cpu.l2, cpu.l3 / 2 / self._threads)
        fits = (cost for cost, each in zip(PENALTIES, caches, strict=True) if size <= FULL * each)
        return next(fits, sqrt(self._threads))  # they share the way to memory

    def _tiles(self) -> Iterator[tuple[float, tuple[int, int]]]:
        """The modelled penalty of each count of steps and each size along the second dimension."""
        (front, *second), time = self.along, self.stages[0].plan.stage.time
        assert time
        periods = {dim: self._period(dim) for dim in self.along}
        sizes, first = [0], self.stages[0]
        for dim in second:
            stride = first.result.strides[first.plan.stage.axes[dim].name] * first.item
            cuts = [-(-self._extent(dim) // (1 << n)) for n in range(1, 12)]
            sizes += [size for size in cuts if size * stride >= SHORTEST_RUN and size >= 8]
        cold = self._penalty({}, self._threads)
        for steps in dict.fromkeys(min(n, max(1, time.extent)) for n in STEPS):
            lag = {dim: steps * period for dim, period in periods.items()}
            slab = self._extent(front) / self._threads
            if self._threads > 1 and steps > 1 and 2 * lag[front] > slab:
                break
            passes = -(-time.extent // steps) / max(1, time.extent) / len(self.stages)
            for size in sizes:
                reach = {dim: size + periods[dim] for dim in second if size}
                # Half of what a sweep needs, the one before has just used.
                spans = (periods[front] + 2, lag[front] + 2)
                warm = fmean([self._penalty(reach | {front: span}) for span in spans])
                again = prod([1 + lag[dim] / size for dim in second if size])
                again *= 1 + 2 * lag[front] / slab * (self._threads > 1)
                misses = min(1, passes * again)
                yield misses * cold + (1 - misses) * warm, (steps, size)


def _row_axes(space: SpaceBuilder, stage: AccessSummary) -> tuple[str, ...]:
    """The axis of the lanes, and that of a complex number's parts."""
    return stage.free[-1 - space.nest.tensors[stage.result.tensor].is_complex :]


def tiles_win(workload: Workload, cpu: Cpu) -> bool:
    """Whether the default schedule tiles the time loop."""
    space = SpaceBuilder.of(cpu, workload)
    inline_stages(space, eagerly=False)
    loop = TimeTiling.of(space)
    return bool(loop and loop.wins)
