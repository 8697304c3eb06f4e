"""Producer-consumer fusion: groups of a root stage and the producers computed in its blocks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from space.analysis.ranges import Ranges
from space.ir.borders import expand_borders
from space.ir.expr import Load, loads, variables
from space.ir.index import Index, variable
from space.lower.region import Access, region
from space.schedule.nest import Nest, StagePlan

WIDEST_WINDOW = 16  # a stencil that reaches further recomputes too much at each block's rim
TRIAL_BLOCK = 7  # iterations; a prime, so that no division in an index comes out even by luck


@dataclass(frozen=True)
class FusedOp:
    """A stage, or a reduction with its epilogue. The reduction then stays in registers."""

    plan: StagePlan
    reduction: StagePlan | None = None

    @property
    def plans(self) -> tuple[StagePlan, ...]:
        return (self.plan, self.reduction) if self.reduction else (self.plan,)

    def inner_axes(self) -> dict[str, str]:
        """The reduction's axis for each of the stage's."""
        if self.reduction is None:
            return {}
        indices = self.plan.reads(self.reduction.stage.tensor)[0].indices
        return {
            str(i): axis.name for i, axis in zip(indices, self.reduction.stage.axes, strict=True)
        }


@dataclass(frozen=True)
class Member:
    """A producer that is computed inside the loops of its group's root."""

    op: FusedOp
    follows: Mapping[str, str]  # its own axis for each of the root's axes that moves it
    beside: tuple[str, ...] | None = None  # if it is stored whole, what compute_with names


@dataclass(frozen=True)
class Sibling:
    """A stage that is fused horizontally with a root, which does not read it."""

    host: str
    tensor: str  # which both use
    follows: Mapping[str, str]


@dataclass
class Group:
    root: FusedOp
    is_column_sum: bool = False  # if so, members follow the root's reduced axes too
    members: list[Member] = field(default_factory=list)  # readers before their producers

    @property
    def axes(self) -> list[str]:
        stage = self.root.plan.stage
        axes = stage.axes + (stage.reduced if self.is_column_sum else ())
        return [axis.name for axis in axes if axis.extent > 1]

    @property
    def plans(self) -> list[StagePlan]:
        return [plan for op in (self.root, *[m.op for m in self.members]) for plan in op.plans]

    def followers(self, axis: str) -> int:
        return sum([axis in member.follows for member in self.members])


@dataclass
class Grouping:
    """Finds the groups, from the last stage to the first."""

    nest: Nest
    in_registers: Callable[[StagePlan], bool]  # which reductions fuse with their epilogue
    aggressive: bool = False  # whether outputs, and readers of what is overwritten, may be members
    column_sums: Collection[str] = ()  # reductions that have to be roots
    siblings: Mapping[str, Sibling] = field(default_factory=dict)
    scheduled: Collection[str] = ()  # stages that another rule has taken, and nothing joins
    # Stages whose ops share a group with no other: folded constants, and some large products.
    alone: Collection[str] = field(default=(), kw_only=True)
    assigned: dict[str, tuple[Group, Mapping[str, str]]] = field(default_factory=dict, init=False)

    def groups(self) -> list[Group]:
        groups = []
        self.assigned |= {n: (Group(FusedOp(self.nest.plan(n))), {}) for n in self.scheduled}
        for plan in reversed(self.nest.plans):
            name = plan.stage.name
            if name in self.assigned:
                continue
            reduction = _reduction_under(self.nest, plan)
            op = FusedOp(plan)
            if (
                reduction
                and reduction.stage.name not in self.column_sums
                and self.in_registers(reduction)
            ):
                op = FusedOp(plan, reduction)
            joined = None if name in self.column_sums else self._host(op)
            if joined and not self._is_alone(op) and not self._is_alone(joined[0].root):
                group, member = joined
                follows = member.follows
                group.members.append(member)
            else:
                group = Group(op, name in self.column_sums)
                follows = {axis: axis for axis in group.axes}
                groups.append(group)
            self.assigned[name] = (group, follows)
            if op.reduction:
                inner = op.inner_axes()
                moved = {axis: inner[own] for axis, own in follows.items()}
                self.assigned[op.reduction.stage.name] = (group, moved)
        return groups

    def _is_alone(self, op: FusedOp) -> bool:
        return any(plan.stage.name in self.alone for plan in op.plans)

    def _host(self, op: FusedOp) -> tuple[Group, Member] | None:
        """The group that an op can join, if there is one, and the op as its member."""
        nest, plan = self.nest, op.plan
        if sibling := self.siblings.get(plan.stage.name):
            for group, _ in self.assigned.values():
                if group.root.plan.stage.name == sibling.host:
                    return group, Member(op, sibling.follows, (sibling.tensor,))
        whole, readers = plan.stage.tensor in nest.whole, _later_readers(nest, plan)
        if not (readers and _stays_with(nest, plan, readers)) or (whole and not self.aggressive):
            return None
        assigned = [self.assigned[reader.stage.name] for reader in readers]
        group = min([each for each, _ in assigned], key=lambda each: nest.position(each.root.plan))
        if whole:  # the groups that run later find all of it stored
            readers = [r for r, entry in zip(readers, assigned, strict=True) if entry[0] is group]
            assigned = [entry for entry in assigned if entry[0] is group]
        if any(other is not group for other, _ in assigned):
            return None
        if nest.tensors[group.root.plan.stage.tensor].is_complex and _reuses_operands(plan):
            return None  # each of a complex product's four sums wants cache blocks of its own
        follows = _followed(nest, plan, readers, [axes for _, axes in assigned])
        writers = _overwriters(nest, plan)
        if whole or writers:
            follows = {
                axis: own
                for axis, own in follows.items()
                if self.aggressive
                and all(self._reads_in_one_block(r, plan, own) for r in readers)
                and all(
                    self._reads_before_overwrite(plan, own, writer, group, axis)
                    for writer in writers
                )
            }
        return (group, Member(op, follows, () if whole else None)) if follows else None

    def _reads_in_one_block(self, reader: StagePlan, plan: StagePlan, own: str) -> bool:
        """Whether a reader takes each of the stage's elements in one block along an axis."""
        dim = list(plan.stage.extents).index(own)
        reads = reader.reads(plan.stage.tensor)
        index, *others = {load.indices[dim] for load in reads}
        if any(load.indices.count(index) > 1 for load in reads):  # a diagonal's blocks leave gaps
            return False
        extent = reader.stage.extents.get(index.name or "")
        covers = extent == plan.stage.extents[own] or reader.parts in index.variables()
        return covers and not others

    def _reads_before_overwrite(
        self, plan: StagePlan, own: str, writer: StagePlan, group: Group, axis: str
    ) -> bool:
        """Whether a stage reads the old values of just the block that a later one overwrites."""
        writers_group, follows = self.assigned[writer.stage.name]
        if writers_group is not group:
            return self.nest.position(writer) > self.nest.position(group.root.plan)
        dims = [n for n, each in enumerate(writer.stage.axes) if each.name == follows.get(axis)]
        reads = plan.reads(writer.stage.tensor)
        return bool(dims) and all(load.indices[dims[0]].name == own for load in reads)


def _reuses_operands(plan: StagePlan) -> bool:
    """Whether it is a reduction that reads each element many times, as a matrix product does."""
    stage = plan.stage
    reads = loads(stage.body)
    return bool(stage.reduction) and all(stage.extents.keys() - variables(each) for each in reads)


def _later_readers(nest: Nest, plan: StagePlan) -> list[StagePlan]:
    return [
        later for later in nest.plans[nest.position(plan) + 1 :] if later.reads(plan.stage.tensor)
    ]


def _overwriters(nest: Nest, plan: StagePlan) -> list[StagePlan]:
    """The later stages that overwrite what this one reads."""
    later = nest.plans[nest.position(plan) + 1 :] if nest.workload.program.overwritten else ()
    return [other for other in later if plan.reads(other.stage.tensor)]


def _stays_with(nest: Nest, plan: StagePlan, readers: Sequence[StagePlan]) -> bool:
    """Whether a stage may fuse with its readers: not across the time loop, nor a partial result."""
    return plan.parts is None and not any(nest.time_between(plan, reader) for reader in readers)


def epilogue_of(nest: Nest, plan: StagePlan) -> StagePlan | None:
    """The stage that finishes a reduction."""
    readers = nest.readers(plan.stage.tensor)
    return next((each for each in readers if _reduction_under(nest, each) is plan), None)


def _reduction_under(nest: Nest, plan: StagePlan) -> StagePlan | None:
    """The longest reduction whose epilogue this is: it alone reads each element, once."""
    if plan.stage.reduction or nest.tensors[plan.stage.tensor].is_complex:
        return None
    own = {variable(axis.name): axis.extent for axis in plan.stage.axes}
    found = []
    for other in nest.plans:
        reads = set(plan.reads(other.stage.tensor))
        if other.stage.reduction and len(reads) == 1 and _stays_with(nest, other, [plan]):
            read = reads.pop()
            extents = dict(zip(read.indices, [a.extent for a in other.stage.axes], strict=True))
            alone = nest.readers(other.stage.tensor) == [plan]
            alone &= other.stage.tensor not in nest.whole and not _overwriters(nest, other)
            if alone and extents == own and len(read.indices) == len(own):
                found.append(other)
    return max(found, key=lambda p: sum(a.extent for a in p.stage.reduced), default=None)


def _followed(
    nest: Nest, plan: StagePlan, readers: Sequence[StagePlan], assigned: Sequence[Mapping[str, str]]
) -> dict[str, str]:
    """For each axis of the root along which the readers' blocks move, this stage's own axis."""
    follows = {}
    for dim, axis in enumerate(plan.stage.axes):
        for root_axis in assigned[0]:
            reads = [
                (reader, entry.get(root_axis, ""), load)
                for reader, entry in zip(readers, assigned, strict=True)
                for load in reader.reads(plan.stage.tensor)
            ]
            strides = {_stride(load.indices[dim], own, reader) for reader, own, load in reads}
            if (
                len(strides) == 1
                and (stride := strides.pop())
                and _has_small_boxes(nest, reads, dim, stride)
            ):
                follows[root_axis] = axis.name
    return follows


def _has_small_boxes(
    nest: Nest, reads: Sequence[tuple[StagePlan, str, Load]], dim: int, stride: int
) -> bool:
    """Whether a block needs little of a producer. Reads that wrap or lie far apart need most."""
    block, accesses = ":block", []
    for reader, axis, load in reads:
        index = loads(expand_borders(load, nest.tensors))[0].indices[dim]
        if reader.parts in index.variables():
            return True
        blocks = max(1, reader.stage.extents[axis] // TRIAL_BLOCK)
        ranges = Ranges.of(reader.stage.domain | {block: blocks, axis: TRIAL_BLOCK})
        index = index.substitute({axis: variable(block) * TRIAL_BLOCK + variable(axis)})
        accesses.append(Access((index,), ranges, ()))
    time = nest.workload.program.time
    widest = TRIAL_BLOCK * abs(stride) + 2 * WIDEST_WINDOW
    (start,) = region(accesses, [block, time.name] if time else [block], (widest,)).starts
    # A start that has the block in it twice would double in size with each stage of a chain.
    sums = [start, *[piece.left for piece in start.pieces()]]
    return sum([bool(each.coefficient(block)) for each in sums]) == 1


def _stride(index: Index, axis: str, reader: StagePlan) -> int:
    """An index's stride along an axis, if the rest of it is a small window. Otherwise 0."""
    others = [
        reader.stage.extents.get(name, 0) * abs(index.stride(name) or 1)
        for name in index.variables() - {axis}
    ]
    step = index.stride(axis)
    if index.indirect:
        return 0
    if reader.parts in index.variables():  # one axis, which rfactor has cut in two
        return int(bool(step))
    return (1 if step is None else step) if sum(others) <= WIDEST_WINDOW else 0
