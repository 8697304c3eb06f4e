"""Access summaries: a stage's axes, and the stride of each operand along each of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod

from space.cpu import Cpu
from space.ir.expr import Expr, Load, Op, loads
from space.ir.index import Index, Piece, Terms, flattened
from space.ir.loops import instructions
from space.ir.types import HALVES, limits, size_of
from space.lower.placement import lanes_of
from space.schedule.nest import Nest, StagePlan

IRREGULAR = 1 << 40  # the stride along an axis that is divided or wrapped


@dataclass(frozen=True)
class AccessPattern:
    load: Load
    strides: Mapping[str, int]  # in elements, along each axis that moves it
    argument: bool
    constant: bool = False  # a whole copy of what it reads is made once, and costs a call nothing

    @staticmethod
    def of(nest: Nest, load: Load) -> AccessPattern:
        address = flattened(load.indices, nest.workload.strides_of(nest.tensors[load.tensor]))
        axes = [axis for axis in address.variables() if not nest.is_time(axis)]
        strides = {axis: abs(address.stride(axis) or IRREGULAR) for axis in axes}
        if nest.tensors[load.tensor].is_complex:  # a shuffle parts neighbours, as good as a load
            strides = {axis: -(-stride // 2) for axis, stride in strides.items()}
        return AccessPattern(load, strides, load.tensor in nest.workload.program.arguments)

    @property
    def tensor(self) -> str:
        return self.load.tensor

    def moves(self, axis: str | None) -> bool:
        """Whether the address depends on the axis."""
        return axis in self.strides

    def gathered(self, axis: str) -> bool:
        """Whether lanes along the axis would need more than one plain load."""
        return self.strides.get(axis, 0) > 1


@dataclass(frozen=True)
class AccessSummary:
    plan: StagePlan
    extents: Mapping[str, int]  # where it is computed per block, a typical block's
    free: tuple[str, ...]  # from the result's largest stride to its least; those of extent 1 first
    reduced: tuple[str, ...]
    operands: tuple[AccessPattern, ...]
    result: AccessPattern
    lanes: int
    capacities: Mapping[str, int] = field(default_factory=dict)  # of axes that vary between calls

    @staticmethod
    def of(nest: Nest, plan: StagePlan, cpu: Cpu) -> AccessSummary:
        stage, extents = plan.stage, plan.stage.extents
        result = AccessPattern.of(nest, Load(stage.tensor, stage.element, stage.body.type))
        free = sorted(
            [axis.name for axis in stage.axes],
            key=lambda axis: (extents[axis] > 1, -result.strides.get(axis, 0)),
        )
        operands = tuple(
            [AccessPattern.of(nest, load) for load in dict.fromkeys(loads(stage.body))]
        )
        reduced = tuple([axis.name for axis in stage.reduced])
        lanes = lanes_of(stage.body, cpu.vector_bytes)
        return AccessSummary(plan, extents, tuple(free), reduced, operands, result, lanes)

    def within(self, extents: Mapping[str, int]) -> AccessSummary:
        fitted = {axis: min(e, extents.get(axis, e)) for axis, e in self.extents.items()}
        varying = {
            a: most for a, most in self.capacities.items() if extents.get(a, most) > fitted[a]
        }
        return replace(
            self,
            extents=fitted,
            capacities={a: min(n, extents.get(a, n)) for a, n in varying.items()},
        )

    def most(self, axis: str) -> int:
        """The greatest extent that an axis has in any call."""
        return self.capacities.get(axis, self.extents[axis])

    @property
    def most_terms(self) -> int:
        return prod(map(self.most, self.reduced))

    @property
    def name(self) -> str:
        return self.plan.stage.name

    @property
    def tileable(self) -> tuple[str, ...]:
        """The free axes but that of `rfactor`'s parts, which lie far apart and are for threads."""
        return tuple([axis for axis in self.free if axis != self.plan.parts])

    @property
    def elements(self) -> int:
        return prod([self.extents[axis] for axis in self.free])

    @property
    def terms(self) -> int:
        return prod([self.extents[axis] for axis in self.reduced])

    @property
    def item(self) -> int:
        return size_of(self.plan.stage.body.type)

    @property
    def cycles(self) -> float:
        """A rough time on one thread, for deciding whether more could help."""
        work = max(1, instructions(self.plan.stage.body)) / 2
        moved = sum([self.touched(operand) for operand in (*self.operands, self.result)]) / 16
        return self.elements * self.terms * work / self.lanes + moved

    def spread(self, axis: str | None) -> int:
        """How far apart along an axis its reads of one tensor lie, as a stencil's do."""
        offsets: dict[tuple[str, int, Terms], list[int]] = {}
        for operand in self.operands:
            for dim, index in enumerate(map(_unclamped, operand.load.indices)):
                if axis in index.variables():
                    taps = sum(
                        [abs(index.coefficient(r)) * (self.extents[r] - 1) for r in self.reduced]
                    )
                    found = offsets.setdefault((operand.tensor, dim, index.terms), [])
                    found += [index.const, index.const + taps]
        return max([max(found) - min(found) for found in offsets.values()], default=0)

    def touched(self, operand: AccessPattern) -> int:
        """Bytes, counting a window's overlaps more than once."""
        count = prod([self.extents[axis] for axis in operand.strides])
        return count * size_of(operand.load.type)

    def reuse(self, operand: AccessPattern) -> int:
        """How often each of its elements is read."""
        return prod([e for axis, e in self.extents.items() if not operand.moves(axis)])

    def streams_halves(self, operand: AccessPattern, cpu: Cpu) -> bool:
        """Whether these are half floats from memory, each read once.

        A cache line of them takes so many instructions that few lines are in flight.
        """
        is_large = self.touched(operand) > 2 * cpu.l2
        return (
            operand.load.type in HALVES
            and operand.argument
            and self.reuse(operand) < 2
            and is_large
        )

    def dot_width(self, cpu: Cpu) -> int:
        """How many of its terms one dot-product instruction could take: 4, 2, or just 1."""
        match self.plan.stage.reduction, self.plan.stage.body:
            case "add", Op("mul", sides, "int32" | "uint32"):
                ranges = [limits(_source(side).type) for side in sides]
                if cpu.byte_dot and all(high - low <= 255 and high > 1 for low, high in ranges):
                    return 4
                if cpu.x86 and all(low >= -(1 << 15) and high < 1 << 15 for low, high in ranges):
                    return 2
        return 1


def _unclamped(index: Index) -> Index:
    match index.terms:
        case ((Piece("min" | "max", left, right), 1),):
            return _unclamped(left if left.variables() else right) + index.const
    return index


def _source(value: Expr) -> Expr:
    match value:
        case Op("cast" | "round", (inner,)):
            return _source(inner)
    return value
