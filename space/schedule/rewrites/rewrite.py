"""What every rewrite does: take a stage that has no schedule yet, and put others in its place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from space.analysis.domain import Domain, axis_to
from space.analysis.factors import Factor, factors_of
from space.errors import ScheduleError
from space.ir.borders import in_bounds
from space.ir.expr import Const, Expr, Load, Where, children, identity, variables
from space.ir.index import Index
from space.ir.names import numbered, underscored
from space.ir.program import Axis, Stage
from space.ir.triangles import term_guards
from space.ir.types import is_float
from space.schedule.nest import Nest, StagePlan, renamed


@dataclass
class Rewrite:
    nest: Nest  # with the stages that have been added so far
    stage: Stage  # the old one, with its axes' bare names
    names: set[str]  # of axes

    @staticmethod
    def of(nest: Nest, name: str, *, exact: bool = False) -> Rewrite:
        plan = nest.plan(name)
        stage = plan.stage
        if not (exact or nest.workload.program.fastmath):
            raise ScheduleError(
                "This rewrite rounds differently from the formula. Allow that with fastmath=True, "
                "with fastmath = true in a kernel file, or with --fastmath."
            )
        if stage.role in ("check", "snapshot", "copy", "partial", "total"):
            raise ScheduleError(f"{name} is a {stage.role} stage. Name one that the formula has.")
        plain = StagePlan(stage, tuple(stage.extents), frozenset([a.name for a in stage.reduced]))
        if plan != plain or any(map(nest.hosts, plan.order)):
            raise ScheduleError(f"{name} is scheduled already. Move this line above its steps.")
        bare = {axis: axis.removeprefix(f"{name}.") for axis in stage.extents}
        stage = renamed(stage, bare)
        return Rewrite(nest, stage, set(stage.domain))

    @property
    def type(self) -> str:
        return self.stage.body.type

    def axis(self, loop: str, among: Sequence[Axis], kind: str) -> Axis:
        """The axis that a step names."""
        for axis in among:
            if loop == f"{self.stage.name}.{axis.name}":
                return axis
        raise ScheduleError(f"{self.nest.spell(loop)} is not a {kind} loop of {self.stage.name}.")

    def new_axis(self, name: str, stop: Index) -> Axis:
        name = underscored(name, self.names)
        self.names.add(name)
        return axis_to(name, stop)

    def add(
        self, suffix: str, axes: Iterable[Axis], body: Expr, reduced: Sequence[Axis] = ()
    ) -> Load:
        """Put a stage before the old one. Returns the read of it at its own axes."""
        old = self.stage
        taken = {*self.nest.tensors, *[plan.stage.name for plan in self.nest.plans]}
        name = numbered(f"{old.name}.{suffix}", taken)
        reduction = old.reduction if reduced else None
        stage = Stage(name, name, tuple(axes), body, reduction, tuple(reduced))
        stage = replace(stage, line=old.line, time=old.time, role="rewritten")
        self.nest = self.nest.preceded(self.nest.plan(old.name), StagePlan.plain(stage))
        return Load(name, stage.element, body.type)

    def finish(self, body: Expr, reduced: Sequence[Axis] = ()) -> Nest:
        """The old stage keeps its name, its tensor and its free loops."""
        reduction = self.stage.reduction if reduced else None
        stage = replace(self.stage, body=body, reduction=reduction, reduced=tuple(reduced))
        return self.nest.updated(StagePlan.plain(stage))

    def require_float_sum(self) -> None:
        if self.stage.reduction != "add" or not is_float(self.type):
            raise ScheduleError(f"{self.stage.name} is not a sum of floats.")

    def factors(self) -> list[Factor]:
        """Those of a reduction's term, each of which can be evaluated without the others.

        A test that keeps one factor's reads inside a tensor goes into that factor, as a border.
        """
        stage, domain = self.stage, Domain().assume(self.nest.workload.program.requires)
        if not stage.reduction:
            raise ScheduleError(f"{stage.name} is not a reduction.")
        for axis in stage.axes + stage.reduced:
            if not domain.proves(axis.stop - 1):  # then nothing has shown the reads to be valid
                raise ScheduleError(f"The range of {axis.name} can be empty. Narrow the sizes.")
        guards, term = term_guards(stage.body, stage.reduction)
        factors = factors_of(term) if stage.reduction == "add" else [Factor(term)]
        if not guards:
            return factors
        # A weight has to be one that some element uses, or a NaN in it would come to light.
        free = {axis.name for axis in stage.axes}
        tested = {name for each in guards for name in each.variables() & free or each.variables()}

        def is_weight(factor: Factor) -> bool:
            match factor:
                case (Const() | Load() as value, False):
                    return tested.isdisjoint(variables(value)) and self.is_safe(value)
            return False

        match [factor for factor in factors if not is_weight(factor)]:
            case [(value, False) as bordered] if not self.is_safe(value):
                weights = [factor for factor in factors if factor is not bordered]
                return [
                    Factor(Where(guards, value, identity(stage.reduction, self.type))),
                    *weights,
                ]
        raise ScheduleError(f"{stage.name} leaves terms out, and not just those beyond a border.")

    def is_safe(self, expr: Expr) -> bool:
        """Whether its reads are in bounds at all values of its variables, with no guard."""
        names, program = variables(expr), self.nest.workload.program
        stops = {name: stop for name, stop in self.stage.stops.items() if name in names}
        return self._is_inside(expr, Domain.below(stops, program.requires))

    def _is_inside(self, expr: Expr, domain: Domain) -> bool:
        match expr:
            case Load(tensor, indices, _, border) if not isinstance(border, Const):
                dims = self.nest.tensors[tensor].dims
                ends = [n - 1 for n in dims] if border else in_bounds(indices, dims)
                return all(map(domain.proves, ends))
            case Where(conditions, then, otherwise):
                inside = domain.assume(conditions)
                return self._is_inside(then, inside) and self._is_inside(otherwise, domain)
        return all(self._is_inside(child, domain) for child in children(expr))


def used_by(expr: Expr, axes: Iterable[Axis]) -> list[Axis]:
    names = variables(expr)
    return [axis for axis in axes if axis.name in names]


def partition(
    factors: Sequence[Factor], test: Callable[[set[str]], bool]
) -> tuple[list[Factor], list[Factor]]:
    """The factors whose variables pass a test, and the others."""
    passing = [factor for factor in factors if test(variables(factor.value))]
    return passing, [factor for factor in factors if factor not in passing]
