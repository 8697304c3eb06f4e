"""The context in which a rule schedules an op: at the top level, or inside its group's root."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from space.cpu import CACHE_LINE
from space.ir.expr import Const, Op, is_small_odd, loads, walk
from space.rules.access_summary import AccessPattern, AccessSummary
from space.rules.builder import SpaceBuilder
from space.rules.groups import FusedOp, Group, Member

# A thread that is awake starts within a microsecond, and waking one costs the caller a few.
SURELY_PARALLEL, PERHAPS_PARALLEL = 30_000, 4_000  # cycles
ROWS_FOR_A_COPY = 64


@dataclass(frozen=True)
class Level:
    """A loop outside the register tile."""

    loop: str
    axis: str | None  # None for a loop that only hands out tasks


@dataclass
class Site:
    space: SpaceBuilder
    op: FusedOp
    outer: AccessSummary  # of the op's last stage
    inner: AccessSummary  # of the stage that does the work: the op's reduction, if it has one
    group: Group | None = None  # if this op is its root
    fused: frozenset[str] = frozenset()  # the tensors that the group computes block by block
    cycles: float = 0  # of the whole group
    levels: list[Level] = field(default_factory=list)  # its host's, and then its own
    looped: list[str | None] = field(default_factory=list)  # their axes, even where fused
    blocks: dict[str, int] = field(default_factory=dict)  # a typical block's extents
    compute_levels: list[int] = field(default_factory=list)  # how many levels hold each member
    sliding: Level | None = None  # the loop along which its members slide

    @staticmethod
    def of(space: SpaceBuilder, op: FusedOp, block: Mapping[str, int] | None = None) -> Site:
        """`block` has the extents of the axes along which it is computed a block at a time."""
        outer = space.summary(op.plan).within(block or {})
        if op.reduction is None:
            return Site(space, op, outer, outer)
        inner = {axis: outer.extents[own] for own, axis in op.inner_axes().items()}
        return Site(space, op, outer, space.summary(op.reduction).within(inner))

    @property
    def members(self) -> list[Member]:
        return self.group.members if self.group else []

    @property
    def threads(self) -> int:
        worthwhile = self.group is not None and self.cycles >= PERHAPS_PARALLEL
        return self.space.nest.workload.threads if worthwhile else 1

    @property
    def to_inner(self) -> Mapping[str, str]:
        return self.op.inner_axes() or {axis: axis for axis in self.outer.free}

    @property
    def to_outer(self) -> Mapping[str, str]:
        return {inner: outer for outer, inner in self.to_inner.items()}

    def followers(self, axis: str | None) -> int:
        return self.group.followers(axis) if self.group and axis else 0

    def would_recompute(self, axis: str, other: str | None) -> bool:
        """Whether blocks of `axis` outside those of `other` would recompute a member."""
        return any(other in m.follows and axis not in m.follows for m in self.members)

    def arrange(
        self,
        tasks: Sequence[Level],
        blocks: Sequence[Level],
        inside: Sequence[str],
        swap: bool = False,
    ) -> None:
        """Order the loops, run the `tasks` in parallel, and choose each member's compute level.

        With `swap`, the last two tasks may come in either order.
        """
        space, own = self.space, [*tasks, *blocks]
        depths = [
            next(
                (n for n, level in enumerate(own) if not self._follows(level, m.follows)), len(own)
            )
            for m in self.members
        ]
        order = [level.loop for level in own]
        if swap and len(tasks) > 1 and not self.members:
            order[len(tasks) - 2 : len(tasks)] = [space.any_order(tasks[-2].loop, tasks[-1].loop)]
        if len(own) + len(inside) > 1:
            space.step("reorder", *order, *inside)
        self.looped = [level.axis for level in own]
        shared = min([len(tasks), *filter(None, depths)])
        if self.threads > 1 and shared:
            task = space.fuse([level.loop for level in own[:shared]], "task")
            space.maybe(self.cycles >= SURELY_PARALLEL, "parallel", task)
            own[:shared] = [Level(task, None)] * shared
        self.compute_levels = [len(self.levels) + depth for depth in depths]
        self.levels += own
        for member, level in zip(self.members, self.compute_levels, strict=True):
            if not level:  # no loop holds it, so it is computed whole
                self.fused -= {plan.stage.tensor for plan in member.op.plans}

    def _follows(self, level: Level, follows: Mapping[str, str]) -> bool:
        return level.axis in follows or self.outer.extents.get(level.axis or "") == 1

    def copy_level(self, operand: AccessPattern) -> str | None:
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

    def copy(
        self, operand: AccessPattern, likely: bool | None, at: object, **options: object
    ) -> None:
        """A `cache_read`: certain if `likely` is None, and a hole otherwise."""
        nest = self.space.nest
        later = nest.plans[nest.position(self.inner.plan) :]
        if any(plan.stage.tensor == operand.tensor for plan in later):
            return
        if any(load.indirect for plan in later for load in plan.reads(operand.tensor)):
            return  # the copy would be of the whole table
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
            self.space.step("cache_read", operand.tensor, **options)
        else:
            self.space.maybe(likely, "cache_read", operand.tensor, **options)

    def prefetch(
        self,
        operands: Sequence[AccessPattern],
        at: str,
        ahead: Sequence[int] = (),
        of: str | None = None,
        streams: bool = False,
    ) -> None:
        """Offer software prefetches, since the hardware's prefetchers stop at each page.

        A rule that gives the distances `ahead` expects them to pay. A sum that reads several
        `streams` at once has enough loads in flight already.
        """
        space, turns = self.space, not self.inner.reduced and len(self.fused) > 1
        known = [each for each in operands if not each.load.indirect]
        for name in dict.fromkeys(each.tensor for each in known if each.argument):
            size = space.nest.tensors[name].bytes
            # A group's stages take turns, and each turn has to start the prefetchers again.
            likely = bool(ahead) or (turns and size > space.cpu.l3 // 2)
            distances = ahead or [16, 4, 64]
            # Where every load straddles two lines, a sum keeps too few of them in flight.
            if self.inner.reduced and space.cpu.vector_bytes == CACHE_LINE:
                likely, distances = size > 2 * space.cpu.l2 and not streams, [4, 16, 64]
            if size > space.cpu.l2:
                if any(self.inner.streams_halves(o, space.cpu) for o in known if o.tensor == name):
                    likely, distances = True, [16, 4, 64]
                space.maybe(likely, "prefetch", name, at=at, ahead=space.choice(distances), of=of)

    def prefetch_next_block(self, at: str, block: str | None) -> None:
        """A group's second reader of an input finds it in cache, so it can fetch the next block."""
        nest, cpu = self.space.nest, self.space.cpu
        known = [each for each in self.inner.operands if each.argument and not each.load.indirect]
        for name in dict.fromkeys(each.tensor for each in known) if block else ():
            readers = [p.stage for p in nest.readers(name) if p.stage.tensor in self.fused]
            is_second = [stage.name for stage in readers[1:2]] == [self.inner.name]
            if is_second and readers[0].reduction and nest.tensors[name].bytes > cpu.l2 // 2:
                self.space.maybe(True, "prefetch", name, at=at, ahead=1, of=block)

    def align(self, along: str) -> None:
        """Offer to copy the small inputs that many rows share.

        NumPy aligns to 16 bytes, so wider vectors straddle cache lines, and cost two loads each.
        """
        stage, cpu, program = self.inner, self.space.cpu, self.space.nest.workload.program
        for each in stage.operands if cpu.vector_bytes > 16 and not stage.plan.stage.time else ():
            is_input = each.tensor in program.inputs and each.tensor not in program.overwritten
            is_row = dict(each.strides) == {along: 1} and not each.load.border
            rows = prod([n for axis, n in stage.plan.stage.extents.items() if axis != along])
            fits = 8 * CACHE_LINE <= stage.touched(each) <= cpu.l1 // 2
            if is_input and is_row and fits and rows >= ROWS_FOR_A_COPY:
                self.copy(each, cpu.vector_bytes == CACHE_LINE and not stage.capacities, None)

    def spare_divider(self) -> None:
        """Offer `spare_divider` for an invariant divisor. Whether it pays depends on the CPU."""
        stage, cpu = self.outer, self.space.cpu
        along = stage.free[-1]
        for node in walk(stage.plan.stage.body) if cpu.x86 and cpu.fma else ():
            if isinstance(node, Op) and node.name == "div" and stage.extents[along] > stage.lanes:
                if isinstance(node.args[1], Const) and is_small_odd(node.args[1].value):
                    continue
                divisors = [AccessPattern.of(self.space.nest, load) for load in loads(node.args[1])]
                if not any(each.moves(along) for each in divisors):
                    self.space.maybe(not cpu.divides_quickly, "spare_divider", stage.name)
                    return

    def stream(self, in_order: bool, scattered: bool = False) -> None:
        """Offer non-temporal stores for a result that would evict all else from the cache.

        They pay sooner if its lines are `scattered`, since then no prefetcher reads those ahead.
        """
        program, cpu = self.space.nest.workload.program, self.space.cpu
        name = self.outer.result.tensor
        moved = sum([program.tensors[each].bytes for each in program.arguments])
        final = (
            name in program.outputs
            and name not in program.overwritten
            and not self.outer.plan.stage.time
        )
        if final and moved > min(cpu.l3 // 2, 8 * cpu.l2) and program.tensors[name].bytes > cpu.l2:
            likely = moved > cpu.l3 // 3 if scattered else moved > cpu.l3 and in_order
            self.space.maybe(likely, "stream", self.outer.name)
