"""Which stages run together: a root, and the producers that can follow it block by block."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from space.ir.index import Index, variable
from space.schedule.nest import Nest, Plan

WIDEST_WINDOW = 16  # a stencil that reaches further recomputes too much at each block's rim


@dataclass(frozen=True)
class Unit:
    """A stage, with the reduction that it finishes, if that can stay in registers until then."""

    plan: Plan
    reduction: Plan | None = None

    @property
    def plans(self) -> tuple[Plan, ...]:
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
    unit: Unit
    follows: Mapping[str, str]  # its own axis for each of the root's axes that moves it


@dataclass
class Group:
    root: Unit
    members: list[Member] = field(default_factory=list)  # readers before their producers

    def followers(self, axis: str) -> int:
        return sum([axis in member.follows for member in self.members])


def find_groups(nest: Nest, in_registers: Callable[[Plan], bool]) -> list[Group]:
    """Groups from the last stage to the first. `in_registers` says which reductions join a unit."""
    groups: list[Group] = []
    seats: dict[str, tuple[Group, Mapping[str, str]]] = {}
    for plan in reversed(nest.plans):
        if plan.stage.name in seats:
            continue
        reduction = _finished_by(nest, plan)
        unit = Unit(plan, reduction if reduction and in_registers(reduction) else None)
        readers = [seats[reader.stage.name] for reader in _later_readers(nest, plan)]
        follows = {}
        if _is_movable(nest, plan) and all(group is readers[0][0] for group, _ in readers):
            follows = _followed(nest, plan, [axes for _, axes in readers])
        if follows and all(_is_movable(nest, each) for each in unit.plans):
            group = readers[0][0]
            group.members.append(Member(unit, follows))
        else:
            group = Group(unit)
            follows = {axis.name: axis.name for axis in plan.stage.axes if axis.extent > 1}
            groups.append(group)
        seats[plan.stage.name] = (group, follows)
        if unit.reduction:
            inner = unit.inner_axes()
            moved = {axis: inner[own] for axis, own in follows.items()}
            seats[unit.reduction.stage.name] = (group, moved)
    return groups


def _later_readers(nest: Nest, plan: Plan) -> list[Plan]:
    return [
        later for later in nest.plans[nest.position(plan) + 1 :] if later.reads(plan.stage.tensor)
    ]


def _is_movable(nest: Nest, plan: Plan) -> bool:
    """A stage that reads a tensor's old value has to run before the update."""
    program = nest.workload.program
    later = [other.stage.tensor for other in nest.plans[nest.position(plan) :]]
    updated = [name for name in program.overwritten if name in later]
    partial = plan.stage.name not in [stage.name for stage in program.stages]  # made for threads
    if partial or plan.stage.tensor in program.whole or any(map(plan.reads, updated)):
        return False
    return not any(nest.time_between(plan, reader) for reader in nest.readers(plan.stage.tensor))


def _finished_by(nest: Nest, plan: Plan) -> Plan | None:
    """The longest reduction of which this stage alone reads each element, once."""
    if plan.stage.reduction:
        return None
    own = {variable(axis.name): axis.extent for axis in plan.stage.axes}
    found = []
    for other in nest.plans:
        reads = set(plan.reads(other.stage.tensor))
        if other.stage.reduction and len(reads) == 1 and _is_movable(nest, other):
            read = reads.pop()
            extents = dict(zip(read.indices, [a.extent for a in other.stage.axes], strict=True))
            alone = nest.readers(other.stage.tensor) == [plan]
            if alone and extents == own and len(read.indices) == len(own):
                found.append(other)
    return max(found, key=lambda p: sum(a.extent for a in p.stage.reduced), default=None)


def _followed(nest: Nest, plan: Plan, seats: Sequence[Mapping[str, str]]) -> dict[str, str]:
    follows = {}
    readers = nest.readers(plan.stage.tensor)
    for dim, axis in enumerate(plan.stage.axes):
        for root_axis in seats[0]:
            strides = {
                _pace(load.indices[dim], seat.get(root_axis, ""), reader)
                for reader, seat in zip(readers, seats, strict=True)
                for load in reader.reads(plan.stage.tensor)
            }
            if len(strides) == 1 and strides != {0}:
                follows[root_axis] = axis.name
    return follows


def _pace(index: Index, axis: str, reader: Plan) -> int:
    """How fast the index follows an axis, if all else in it is a small window. Otherwise 0."""
    others = [reader.stage.extents.get(name, 0) for name in index.variables() if name != axis]
    step = index.stride(axis)
    return (1 if step is None else step) if sum(others) <= WIDEST_WINDOW else 0
