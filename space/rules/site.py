"""Where a unit's loops stand: at the top, with threads and members, or in a root's block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from space.ir.expr import Const, Op, is_small_odd, loads, walk
from space.rules.draft import Draft
from space.rules.groups import Group, Member, Unit
from space.rules.sketch import Operand, Sketch

# Waking a thread takes about 10 microseconds, and one that is awake starts within one.
SURELY_PARALLEL, PERHAPS_PARALLEL = 100_000, 4_000  # cycles


@dataclass(frozen=True)
class Level:
    """A loop outside the register tile."""

    loop: str
    axis: str | None  # None for a loop that only hands out tasks


@dataclass
class Site:
    draft: Draft
    unit: Unit
    outer: Sketch  # of the unit's stage
    inner: Sketch  # of the stage that does the work: the unit's reduction, if it has one
    group: Group | None = None  # if this unit is its root
    fused: frozenset[str] = frozenset()  # the tensors that the group computes block by block
    cycles: float = 0  # of the whole group
    levels: list[Level] = field(default_factory=list)  # its host's, and then its own
    looped: list[str | None] = field(default_factory=list)  # their axes, even where fused
    blocks: dict[str, int] = field(default_factory=dict)  # a typical block's extents
    seats: list[int] = field(default_factory=list)  # for each member, how many levels hold it

    @staticmethod
    def of(draft: Draft, unit: Unit, block: Mapping[str, int] | None = None) -> Site:
        """`block` has the extents of the axes along which it is computed a block at a time."""
        outer = draft.summary(unit.plan).within(block or {})
        if unit.reduction is None:
            return Site(draft, unit, outer, outer)
        inner = {axis: outer.extents[own] for own, axis in unit.inner_axes().items()}
        return Site(draft, unit, outer, draft.summary(unit.reduction).within(inner))

    @property
    def members(self) -> list[Member]:
        return self.group.members if self.group else []

    @property
    def threads(self) -> int:
        worthwhile = self.group is not None and self.cycles >= PERHAPS_PARALLEL
        return self.draft.nest.workload.threads if worthwhile else 1

    @property
    def to_inner(self) -> Mapping[str, str]:
        return self.unit.inner_axes() or {axis: axis for axis in self.outer.free}

    @property
    def to_outer(self) -> Mapping[str, str]:
        return {inner: outer for outer, inner in self.to_inner.items()}

    def followers(self, axis: str | None) -> int:
        return self.group.followers(axis) if self.group and axis else 0

    def spoils(self, axis: str, other: str | None) -> bool:
        """Whether blocks of `axis` outside those of `other` would recompute a member."""
        return any(other in m.follows and axis not in m.follows for m in self.members)

    def arrange(
        self,
        tasks: Sequence[Level],
        blocks: Sequence[Level],
        inside: Sequence[str],
        swap: bool = False,
    ) -> None:
        """Order the loops, share the `tasks` among threads, and seat the members in the blocks.

        With `swap`, the last two tasks may come in either order.
        """
        draft, own = self.draft, [*tasks, *blocks]
        depths = [
            next(
                (n for n, level in enumerate(own) if not self._follows(level, m.follows)), len(own)
            )
            for m in self.members
        ]
        order = [level.loop for level in own]
        if swap and len(tasks) > 1 and not self.members:
            order[len(tasks) - 2 : len(tasks)] = [draft.any_order(tasks[-2].loop, tasks[-1].loop)]
        if len(own) + len(inside) > 1:
            draft.step("reorder", *order, *inside)
        self.looped = [level.axis for level in own]
        shared = min([len(tasks), *filter(None, depths)])
        if self.threads > 1 and shared:
            task = draft.fuse([level.loop for level in own[:shared]], "task")
            draft.maybe(self.cycles >= SURELY_PARALLEL, "parallel", task)
            own[:shared] = [Level(task, None)] * shared
        self.seats = [len(self.levels) + depth for depth in depths]
        self.levels += own

    def _follows(self, level: Level, follows: Mapping[str, str]) -> bool:
        return level.axis in follows or self.outer.extents.get(level.axis or "") == 1

    def once(self, operand: Operand) -> str | None:
        """The innermost loop in which a copy of the operand is not made twice by one task."""
        if operand.tensor in self.fused and self.levels:
            return self.levels[-1].loop
        inner, at = self.to_inner, None
        for level in self.levels:
            axis = inner.get(level.axis or "", level.axis)
            if axis and not operand.moves(axis) and self.inner.plan.stage.extents.get(axis) != 1:
                break
            at = level.loop
        return at

    def copy(self, operand: Operand, likely: bool | None, at: object, **options: object) -> None:
        """A `cache_read`: certain if `likely` is None, and a hole otherwise."""
        nest = self.draft.nest
        later = nest.plans[nest.position(self.inner.plan) :]
        if any(plan.stage.tensor == operand.tensor for plan in later):
            return
        options = {"at": at, **options}
        if len(nest.readers(operand.tensor)) > 1:
            options["stage"] = self.inner.name
        reads = [other.load for other in self.inner.operands if other.tensor == operand.tensor]
        if len({tuple([index.terms for index in read.indices]) for read in reads}) > 1:
            # Reads in unlike directions, as in A @ A.T, need a copy each.
            options["read"] = reads.index(operand.load)
        elif operand.load != reads[0]:
            return
        if likely is None:
            self.draft.step("cache_read", operand.tensor, **options)
        else:
            self.draft.maybe(likely, "cache_read", operand.tensor, **options)

    def prefetch(self, operands: Sequence[Operand], at: str) -> None:
        """Hardware prefetchers stop at each page, so it can pay to run ahead of them."""
        draft, turns = self.draft, not self.inner.reduced and len(self.fused) > 1
        for name in dict.fromkeys(each.tensor for each in operands if each.argument):
            size = draft.nest.tensors[name].bytes
            # A group's stages take turns, and each turn has to start the prefetchers again.
            likely = turns and size > draft.cpu.l3 // 2
            if size > draft.cpu.l2:
                draft.maybe(likely, "prefetch", name, at=at, ahead=draft.choice([16, 4, 64]))

    def spare_divider(self) -> None:
        """Whether the divider or the multipliers have more time to spare depends on the CPU."""
        stage, cpu = self.outer, self.draft.cpu
        along = stage.free[-1]
        for node in walk(stage.plan.stage.body) if cpu.x86 and cpu.fma else ():
            if isinstance(node, Op) and node.name == "div" and stage.extents[along] > stage.lanes:
                if isinstance(node.args[1], Const) and is_small_odd(node.args[1].value):
                    continue
                divisors = [Operand.of(self.draft.nest, load) for load in loads(node.args[1])]
                if not any(each.moves(along) for each in divisors):
                    self.draft.maybe(True, "spare_divider", stage.name)
                    return

    def stream(self, in_order: bool) -> None:
        """Results that would push everything else out of the cache may bypass it."""
        program, cpu = self.draft.nest.workload.program, self.draft.cpu
        name = self.outer.result.tensor
        moved = sum([program.tensors[each].bytes for each in program.arguments])
        final = (
            name in program.outputs
            and name not in program.overwritten
            and not self.outer.plan.stage.time
        )
        if final and moved > min(cpu.l3 // 2, 8 * cpu.l2) and program.tensors[name].bytes > cpu.l2:
            self.draft.maybe(moved > cpu.l3 and in_order, "stream", self.outer.name)
