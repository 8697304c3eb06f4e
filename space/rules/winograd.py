"""The rule for a convolution that `winograd` has rewritten: all of its stages in one nest.

Each transform takes one tile in registers, with lanes along the channels. One operand's transform
is stored whole, and the other's is made block by block, just before the products that use it:

    many tiles:  the filter; for each block of tiles: its data; for each block of channels out: ...
    few tiles:   the data; for each block of channels out: for each block of channels in: its filter

The transform of a constant filter may be stored whole in either case, and is then made only once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import log, prod
from typing import NamedTuple

from space.cpu import CACHE_LINE
from space.ir.expr import variables
from space.ir.program import Axis
from space.rules.access_summary import AccessSummary
from space.rules.builder import SpaceBuilder, even_factors
from space.rules.groups import epilogue_of
from space.rules.inlining import try_inline
from space.rules.register_tile import PORTS, tile_shapes
from space.rules.site import SURELY_PARALLEL
from space.schedule.nest import StagePlan
from space.schedule.rewrites.winograd import MOST_POINTS

FEWEST_CHANNELS = 8
DIRECT = 0.88  # the share of the peak that the direct sum reaches
TRANSFORM = 2.5  # cycles for each vector that a transform gives or takes
FROM_AFAR = 4.0  # and for each cache line that has to come from beyond the second cache
BLOCK = (12, 64)  # tiles: enough to fill the registers, and no more than reuse of the filter needs
FEW_TILES = 64  # whose partial sums stay in cache while the filter goes by
COLUMNS = 4  # of a transposition, which share their shuffles


class Form(NamedTuple):
    has_few_tiles: bool
    stores_filter: bool


@dataclass(frozen=True)
class Convolution:
    name: str
    taps: tuple[str, ...]
    tile: int
    form: Form
    ratio: float  # its estimated time over the direct sum's
    stages: tuple[str, ...] = ()  # once it is applied: the new ones in order, and then their reader

    def applied(self, space: SpaceBuilder, taken: Collection[str]) -> Convolution:
        """Its epilogue joins it, unless another convolution has `taken` that."""
        before, epilogue = space.nest, epilogue_of(space.nest, space.nest.plan(self.name))
        space.restructure(space.spelled("winograd", self.name, *self.taps, tile=self.tile))
        added = [p.stage.name for p in space.nest.plans if p.stage.tensor not in before.tensors]
        if epilogue and epilogue.stage.name not in taken:
            try_inline(space, self.name)
        (reader,) = space.nest.readers(added[-1])
        return replace(self, stages=(*added, reader.stage.name))

    def schedule(self, space: SpaceBuilder) -> None:
        _Scheduler(space, self).schedule()


def convolutions(space: SpaceBuilder, name: str) -> list[Convolution]:
    """The ways to rewrite a stage, the quickest by a rough count first."""
    plan = space.nest.plan(name)
    stage, free = plan.stage, {axis.name for axis in plan.stage.axes}
    short = [a for a in stage.reduced if 1 < a.extent < MOST_POINTS and len(stage.reduced) > 1]
    taps = [
        a for a in short if free and space.tried(space.spelled("winograd", name, a.name, tile=2))
    ]
    if not taps:
        return []
    names, ways = tuple([axis.name for axis in taps]), []
    largest = MOST_POINTS + 1 - max([axis.extent for axis in taps]) if len(taps) < 3 else 2
    for tile in dict.fromkeys([largest, 2]):
        if not (trial := space.tried(space.spelled("winograd", name, *names, tile=tile))):
            continue
        product = _Product(
            trial, trial.nest.plans[trial.nest.position(plan) - len(taps) - 1], len(taps)
        )
        for form, cycles in product.estimates():
            direct = prod(stage.extents.values()) / product.summary.lanes / PORTS / DIRECT
            ways.append(Convolution(name, names, tile, form, cycles / direct))
    return sorted(ways, key=lambda way: way.ratio)


class _Product:
    """The batch of products, with its axes sorted by what they move."""

    def __init__(self, space: SpaceBuilder, plan: StagePlan, rank: int) -> None:
        stage, self.space = plan.stage, space
        self.summary = space.summary(plan)
        data, weights = (variables(each.load) for each in self.summary.operands)
        self.points, free = stage.axes[:rank], stage.axes[rank:]
        self.groups = [a for a in free if a.name in data and a.name in weights]
        self.rows = [a for a in free if a.name not in weights]
        self.columns = [a for a in free if a.name not in data]
        self.depths = [a for a in stage.reduced if a.name in data and a.name in weights]
        self.varies = [axis.name in self.summary.capacities for axis in self.rows]

    @property
    def column(self) -> Axis:
        return self.columns[-1]

    @property
    def depth(self) -> Axis:
        return max(self.depths, key=lambda axis: axis.extent)

    def estimates(self) -> Iterator[tuple[Form, float]]:
        """The cycles that each form would take."""
        if not (
            self.columns
            and self.depths
            and self.depth.extent >= FEWEST_CHANNELS <= self.column.extent
        ):
            return
        cpu, lanes, item = self.space.cpu, self.summary.lanes, self.summary.item
        points, tiles = _count([*self.points, *self.groups]), _count(self.rows)
        terms, columns = self.summary.terms, _count(self.columns)
        ins, outs = (
            n / a.extent * -(-a.extent // lanes)
            for n, a in ((terms, self.depth), (columns, self.column))
        )
        weights = _count(self.points) * terms * columns * item
        afar = FROM_AFAR * (1 if weights < cpu.l3 // 2 else 3) * lanes * item / CACHE_LINE
        afar *= weights > cpu.l2 // 2
        is_constant = bool(self.space.constant_sources.get(self.summary.operands[1].tensor))
        forms = [Form(has_few_tiles=False, stores_filter=True)]
        if tiles <= FEW_TILES and not any(self.varies):
            forms += [Form(True, stores) for stores in dict.fromkeys([False, is_constant])]
        for form in forms:
            block = tiles if form.has_few_tiles else prod(self.blocks()[0])
            # Each of these is for one vector of the transformed filter.
            turn = max(block / PORTS, 1.5, afar * form.stores_filter)
            making = (TRANSFORM + afar * form.stores_filter) * (
                not (is_constant and form.stores_filter)
            )
            each = tiles / block * turn + making
            yield form, points * (terms * outs * each + TRANSFORM * tiles * (ins + outs))

    def blocks(self) -> list[tuple[int, ...]]:
        """How many tiles to take along each of the rows' axes, the best guess first.

        A block's axes are fused, so one that holds whole others is cut evenly and needs no guard.
        """
        stage, threads = self.summary, self.space.nest.workload.threads
        fitting = self.space.cpu.l2 // 4 // (_count(self.points) * stage.terms * stage.item)
        target = max(1, min(max(fitting, BLOCK[0]), BLOCK[1], _count(self.rows) // threads))
        found, inner = [], tuple[int, ...]()
        for axis, varies in reversed([*zip(self.rows, self.varies, strict=True)]):
            counts = range(1, min(axis.extent, 2 * BLOCK[1]) + 1)
            if prod(inner) > 1:
                takes = [1] if varies else [n for n in counts if axis.extent % n == 0]
            else:
                takes = [min(n, counts[-1]) for n in (target, 2 * target, target // 2 + 1)]
                takes = takes if varies else even_factors(axis.extent, takes)
            found += [(1,) * (len(self.rows) - len(inner) - 1) + (n, *inner) for n in takes]
            inner = (axis.extent, *inner)
            if varies or prod(inner) > 2 * target:
                break
        return sorted(dict.fromkeys(found), key=lambda block: abs(log(prod(block) / target)))[:3]

    def shapes(self, tiles: int) -> list[tuple[int, int]]:
        across = self.rows[-1].name
        stage = replace(
            self.summary, extents={**self.summary.extents, across: tiles}, capacities={}
        )
        shapes = tile_shapes(stage, self.space.cpu, across, self.column.name)
        # An edge is another copy of all the transforms.
        return sorted(shapes, key=lambda shape: self.column.extent % shape[1] > 0)


def _count(axes: Sequence[Axis]) -> int:
    return prod([axis.extent for axis in axes])


class _Scheduler:
    def __init__(self, space: SpaceBuilder, convolution: Convolution) -> None:
        self.space, self.tile, self.form = space, convolution.tile, convolution.form
        plans, rank = list(map(space.nest.plan, convolution.stages)), len(convolution.taps)
        self.filters, self.data = plans[: rank + 1], plans[rank + 1 : 2 * rank + 2]
        self.plan, *self.results, self.root = plans[2 * rank + 2 :]
        self.product = _Product(space, self.plan, rank)
        self.tiles, self.lanes = self.product.rows[-rank:], self.product.summary.lanes
        cycles = self.product.summary.cycles
        self.is_parallel = space.nest.workload.threads > 1 and cycles >= SURELY_PARALLEL

    def own(self, plan: StagePlan, axis: Axis) -> str:
        """A stage's loop for one of the product's axes."""
        return f"{plan.stage.name}.{axis.name.rpartition('.')[2]}"

    def schedule(self) -> None:
        space, product = self.space, self.product
        blocks = (
            [tuple([a.extent for a in product.rows])]
            if self.form.has_few_tiles
            else product.blocks()
        )
        options = [
            (*b, *shape) for b in blocks for shape in product.shapes(prod(b))[: 8 // len(blocks)]
        ]
        *takes, rows, width = space.holes(
            [*["tiles"] * len(product.rows), "rows", "width"], options
        )
        part, block, channels, strip = self._root(takes, width)
        self._transform(self.results, product.column, strip)
        terms = self._products(channels, rows)
        self._data(part if self.form.has_few_tiles else block)
        whole = None if self.form.has_few_tiles else part
        self._filter(whole if self.form.stores_filter else terms)

    def _root(self, takes: Sequence[str], width: str) -> tuple[str | None, str, str, str]:
        """Returns the loops over threads' parts, blocks of tiles and of channels, and strips."""
        space, product, last = self.space, self.product, self.results[-1]
        (read,) = set(self.root.reads(last.stage.tensor))
        indices = dict(zip(last.order, read.indices, strict=True))

        def loop(axis: Axis) -> str:
            return min(indices[self.own(last, axis)].variables())

        outer, strips, inner = list[str](), list[str](), list[str]()
        for axis, take in zip(product.rows, takes, strict=True):
            factor = f"{self.tile} * {take}" if axis in self.tiles else take
            block, rest = space.split(loop(axis), loop(axis), "bt", factor)
            outer.append(block)
            if axis == product.rows[-1]:
                inner.append(rest)
            elif axis in self.tiles:
                strip, within = space.split(rest, loop(axis), "sw", self.tile)
                strips, inner = [*strips, strip], [*inner, within]
            else:
                strips.append(rest)
        column, along = loop(product.column), loop(product.rows[-1])
        channels, lanes = space.split(column, column, "oi", width)
        known = {column, *map(loop, product.rows)}
        outer = [*[each for each in self.root.order if each not in known], *outer]
        unrolled: list[str] = []
        if space.summary(self.root).result.strides.get(along) == 1:  # channels come first
            down, *unrolled = space.split(lanes, column, "qc", COLUMNS)
            right, lanes = space.split(inner.pop(), along, "vl", self.lanes)
            inner = [down, *inner, right]
        space.step("reorder", *outer, channels, *strips, *inner, *unrolled, lanes)
        self._in_registers(unrolled, lanes)
        tasks = [*outer, channels] if self.form.has_few_tiles else outer
        part, block = None, tasks[-1]
        if self.is_parallel:
            block = space.fuse(tasks, "task")
            if self._each_thread_transforms():
                part, block = space.split(block, block, "pr", parts="threads")
            space.maybe(True, "parallel", part or block)
        channels = block if self.form.has_few_tiles else channels
        return part, block, channels, [channels, *strips][-1]

    def _each_thread_transforms(self) -> bool:
        """Whether the operand that all blocks use is quicker to make again than to fetch.

        What one core has just written reaches another a cache line at a time.
        """
        space, shared = self.space, (self.data if self.form.has_few_tiles else self.filters)[-1]
        name = shared.stage.tensor
        fits = space.nest.tensors[name].bytes <= 2 * space.cpu.l2
        return fits and not space.constant_sources.get(name)

    def _products(self, at: str, rows: str) -> str:
        """Returns the loop over blocks of the channels in."""
        space, product, plan = self.space, self.product, self.plan
        space.step("compute_at", plan.stage.name, at=at)
        depth, lanes = product.depth.name, product.column.name
        tiles = [axis.name for axis in product.rows]
        points = [axis.name for axis in product.points]
        others = [each for each in plan.order if each not in (*tiles, *points, depth, lanes)]
        space.step("reorder", *others, *points, *tiles, depth, lanes)
        down, row = space.split(space.fuse(tiles, "tile"), tiles[-1], "oi", rows)
        depths = [1024, 256] if self.form.stores_filter else [32, 16, 64]
        block, terms = space.split(
            depth, depth, "oi", space.choice(even_factors(product.depth.extent, depths))
        )
        terms, copies = space.split(terms, depth, "su", space.choice([2, 1, 4]))
        space.step("reorder", block, *points, down, terms, copies, row, lanes)
        space.step("cache_write", plan.stage.name, at=down, resume=False)
        self._in_registers([copies, row], lanes)
        return block

    def _data(self, at: str | None) -> None:
        space, (copy, *passes) = self.space, self.data
        last, stage = passes[-1], self.space.summary(self.data[0])
        lanes = self.own(copy, self.product.depth)
        loops, _ = self._transform(passes, self.product.depth, at)
        tiles = [each for each in loops if each in [self.own(last, axis) for axis in self.tiles]]
        if not _gathers(stage, lanes):
            space.step("compute_at", copy.stage.name, at=space.choice(tiles[::-1] or loops[-1:]))
            space.step("vectorize", lanes)
            images = dict.fromkeys(
                [each.tensor for each in stage.operands if each.argument and not each.load.indirect]
            )
            for name in images if tiles else ():  # a tile's rows are too many runs for the hardware
                is_far = space.nest.tensors[name].bytes > space.cpu.l2
                space.maybe(is_far, "prefetch", name, at=tiles[-1], ahead=2)
            return
        space.step(
            "compute_at", copy.stage.name, at=space.choice(tiles[-2:-1] or tiles or loops[-1:])
        )
        *rest, along = [each for each in copy.order if each != lanes]
        vectors, lanes = space.split(lanes, lanes, "vl", self.lanes)
        right, columns = space.split(along, along, "qc", COLUMNS)
        space.step("reorder", vectors, *rest, right, columns, lanes)
        self._in_registers([columns], lanes)

    def _filter(self, at: str | None) -> None:
        copy, column = self.filters[0], self.product.column
        down_columns = _gathers(self.space.summary(copy), self.own(copy, column))
        self._transform(self.filters, column, at, lanes_first=down_columns)
        self.space.step("pack", self.filters[-1].stage.name)

    def _transform(
        self, passes: Sequence[StagePlan], channel: Axis, at: str | None, lanes_first: bool = False
    ) -> tuple[list[str], str]:
        """One tile at a time, with the earlier passes inside the last. Returns its loops."""
        space, product, last = self.space, self.product, passes[-1]
        serial = [*product.groups, *product.rows, *self.plan.stage.reduced, *product.columns]

        def sort(plan: StagePlan) -> tuple[list[str], list[str]]:
            loops = [self.own(plan, axis) for axis in serial if axis != channel]
            rest = [each for each in plan.order if each != self.own(plan, channel)]
            return [a for a in loops if a in rest], [a for a in rest if a not in loops]

        loops, unrolled = sort(last)
        vectors, lanes = space.split(
            self.own(last, channel), self.own(last, channel), "vl", self.lanes
        )
        order = [vectors, *loops] if lanes_first else [*loops, vectors]
        space.step("reorder", *order, *unrolled, lanes)
        self._in_registers(unrolled, lanes)
        if at:
            space.step("compute_at", last.stage.name, at=at)
        elif self.is_parallel:
            count = max(1, len(order) - 2)
            order[:count] = [space.fuse(order[:count], "task")]
            space.maybe(True, "parallel", order[0])
        for plan in reversed(passes[:-1]):
            space.step("compute_at", plan.stage.name, at=order[-1])
            ones, unrolled = sort(plan)
            space.step("reorder", *ones, *unrolled[::-1], self.own(plan, channel))
            self._in_registers(unrolled, self.own(plan, channel))
        return order[:-1], order[-1]

    def _in_registers(self, unrolled: Sequence[str], lanes: str) -> None:
        self.space.step("vectorize", lanes)
        for loop in unrolled:
            self.space.step("unroll", loop)


def _gathers(stage: AccessSummary, lanes: str) -> bool:
    return any(operand.gathered(lanes) for operand in stage.operands)
