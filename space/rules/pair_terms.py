"""The rule for a product that `pair_terms` has rewritten: all of its stages in one nest.

tasks:   other axes; parts of the rows; parts of the columns [scale the rows]
blocks:  of columns [scale and pack them]
tiles:   rows; columns [the product, in registers]; the result and its epilogue
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from space.rules.builder import SpaceBuilder, even_factors
from space.rules.groups import epilogue_of
from space.rules.inlining import try_inline
from space.rules.site import SURELY_PARALLEL
from space.rules.tiled import LONGEST_CHAIN, across_axis, in_registers
from space.schedule.nest import StagePlan

TILES = 0.76  # their time over the plain product's, which would be two thirds if loads were free
SCALING, FINISHING = 11, 4  # terms that an operand's element, and a result's, cost besides
STAGES = 6  # for each operand


@dataclass(frozen=True)
class PairedProduct:
    name: str
    axes: tuple[str, str, str]  # rows, columns and terms
    parts: tuple[int, int]  # of the rows and of the columns
    stages: tuple[str, ...] = ()  # once it is applied: the new ones in order, and then their reader

    @staticmethod
    def of(space: SpaceBuilder, plan: StagePlan) -> PairedProduct | None:
        """If it may pay, and the stage would share its loops with nothing but an epilogue."""
        nest, cpu = space.nest, space.cpu
        is_allowed = nest.workload.program.fastmath and cpu.has_adders and not plan.stage.time
        if not (is_allowed and len(plan.reduced) == 1 and len(plan.stage.axes) > 1):
            return None
        stage, last = space.summary(plan), epilogue_of(nest, plan) or plan
        n, (k,) = stage.free[-1], stage.reduced
        m = across_axis(stage, n)
        if not m or stage.capacities or not 0 < stage.terms <= LONGEST_CHAIN // 2:
            return None
        if last.stage.tensor not in nest.whole or not stage.elements:
            return None
        for each in stage.operands:
            if each.constant or not each.argument or each.gathered(n if each.moves(n) else k):
                return None
        rows, columns, threads = stage.extents[m], stage.extents[n], nest.workload.threads
        threads = 1 if stage.elements // (rows * columns) >= 4 * threads else threads
        least = -(-rows * stage.terms * stage.item // (4 * cpu.l2))  # parts, to stay in cache
        down, right = min(
            [(d * -(-least // d), threads // d) for d in range(threads, 0, -1) if threads % d == 0],
            key=lambda parts: parts[0] / rows + parts[1] / columns,
        )
        ratio = TILES + SCALING * (down / rows + right / columns) + FINISHING / stage.terms
        return PairedProduct(plan.stage.name, (m, n, k), (down, right)) if ratio < 1 else None

    def line(self, space: SpaceBuilder) -> str:
        return space.spelled("pair_terms", self.name, *self.axes)

    def applied(self, space: SpaceBuilder, taken: Collection[str]) -> PairedProduct:
        before, epilogue = space.nest, epilogue_of(space.nest, space.nest.plan(self.name))
        space.restructure(self.line(space))
        added = [p.stage.name for p in space.nest.plans if p.stage.tensor not in before.tensors]
        if epilogue and epilogue.stage.name not in taken:
            try_inline(space, self.name)
        (reader,) = space.nest.readers(added[-1])
        return replace(self, stages=(*added, reader.stage.name))

    def schedule(self, space: SpaceBuilder) -> None:
        *sides, product, root = map(space.nest.plan, self.stages)
        stage, cpu = space.summary(product), space.cpu
        (read,) = set(root.reads(product.stage.tensor))
        m, n = (str(index) for index in read.indices[-2:])
        shapes = _shapes(cpu.registers, stage.lanes)
        rows, width = space.holes(["rows", "width"], shapes)
        count = -(-root.stage.extents[n] // (shapes[0][1] * self.parts[1]))
        panel = stage.terms * 3 // 2 * shapes[0][1] * stage.item
        fitting = cpu.l2 // 2 // panel
        panels = even_factors(count, [fitting, 2 * fitting, fitting // 2])

        down, row = space.split(m, m, "oi", rows)
        top, down = space.split(down, m, "pr", parts=self.parts[0])
        right, lanes = space.split(n, n, "oi", width)
        side, right = space.split(right, n, "pr", parts=self.parts[1])
        block, right = space.split(right, n, "bt", space.choice(panels))
        tasks = [*[each for each in root.order if each not in (m, n)], top, side]
        space.step("reorder", *tasks, block, down, right, row, lanes)
        task = space.fuse(tasks, "task")
        if space.nest.workload.threads > 1:
            space.maybe(stage.cycles >= SURELY_PARALLEL, "parallel", task)
        in_registers(space, [row, lanes], [])

        *others, row, lanes, terms, turn = product.order
        space.step("compute_at", stage.name, at=right)
        space.step("reorder", *others, terms, turn, row, lanes)
        space.step("cache_write", stage.name, at=others[-1] if others else None)
        in_registers(space, [turn, row, lanes], [])
        _columns(space, sides[STAGES:], block, width, stage.lanes)
        _rows(space, sides[:STAGES], task, stage.lanes)


def _shapes(registers: int, lanes: int) -> list[tuple[int, int]]:
    """A pair takes two vectors for each of the tile's, two scalars and two sums."""
    shapes = [(8, 2), (10, 2), (7, 3), (12, 2)] if registers >= 32 else [(4, 2), (3, 2)]
    return [(rows, vectors * lanes) for rows, vectors in shapes]


def _rows(space: SpaceBuilder, plans: list[StagePlan], at: str, lanes: int) -> None:
    """Lanes go along the terms. Both norms are taken while a few rows are in the first cache."""
    total, most, unit, scale, scaled, pairs = plans
    for plan in (pairs, scaled, scale, unit):
        space.step("compute_at", plan.stage.name, at=at)
    for plan in (scaled, scale):
        space.step("vectorize", plan.order[-1])
    group, rows = space.split(unit.order[-1], unit.order[-1], "oi", 8)
    space.step("vectorize", rows)
    for plan in (pairs, most, total):
        *_, own, terms = plan.order
        if plan is not pairs:
            space.step("compute_at", plan.stage.name, at=group)
        down, row = space.split(own, own, "oi", 8)
        steps, inside = space.split(terms, terms, "oi", lanes)
        space.step("reorder", down, steps, row, inside)
        space.step("cache_write", plan.stage.name, at=down)
        in_registers(space, [row, inside], [])


def _columns(space: SpaceBuilder, plans: list[StagePlan], at: str, width: str, lanes: int) -> None:
    total, most, unit, scale, scaled, pairs = plans
    for plan in reversed(plans):
        space.step("compute_at", plan.stage.name, at=at)
    for plan in (unit, scale):
        space.step("vectorize", plan.order[-1])
    space.step("pack", scaled.stage.name)
    space.step("vectorize", space.split(scaled.order[-1], scaled.order[-1], "oi", width)[1])
    for plan in (pairs, most, total):
        *_, own, terms = plan.order
        if plan is pairs:
            right, inside = space.split(own, own, "oi", width)
            strip, right = space.split(right, own, "bt", 4)
            space.step("reorder", strip, terms, right, inside)
            in_registers(space, [right, inside], [])
        else:
            strip, inside = space.split(own, own, "oi", 8 * lanes)
            space.step("reorder", strip, terms, inside)
            space.step("vectorize", inside)
        space.step("cache_write", plan.stage.name, at=strip)
