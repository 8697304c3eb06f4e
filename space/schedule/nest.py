"""The state of a schedule: for each stage, its loops and where it is computed.

A step only records what it asks for. Extents depend on where a stage ends up, so bounds
inference (`space.lower.placement`) works them out afterwards.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from space.analysis.constants import constant_sources
from space.analysis.dependence import dependents
from space.errors import ScheduleError, suggest
from space.ir.expr import Expr, Load, substitute
from space.ir.index import Index, variable
from space.ir.loops import Kind
from space.ir.names import bare
from space.ir.program import Axis, Stage, Tensor, Workload


@dataclass(frozen=True, slots=True)
class Split:
    loop: str
    outer: str
    inner: str
    size: int
    parts: bool = False  # whether `size` counts the tiles rather than a tile's iterations


@dataclass(frozen=True, slots=True)
class Fuse:
    outer: str
    inner: str
    loop: str


@dataclass(frozen=True, slots=True)
class Accumulator:
    at: str | None
    resume: bool


@dataclass(frozen=True, slots=True)
class PrefetchRequest:
    tensor: str
    at: str
    ahead: int
    of: str  # the loop whose iterations `ahead` counts
    over: int = 1  # among how many passes over one iteration's data the fetches are shared


@dataclass(frozen=True, slots=True)
class TimeTiles:
    sizes: tuple[int, ...]  # along each dimension, or 0 for all of it
    steps: int
    parts: int


@dataclass(frozen=True, slots=True)
class StagePlan:
    """One stage's part of a schedule. Its axes are named `stage.index`."""

    stage: Stage
    order: tuple[str, ...]  # its loops, outermost first
    reduced: frozenset[str]  # those that are reduced over
    relations: tuple[Split | Fuse, ...] = ()  # how they came from the axes
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    at: str | None = None  # the loop of another stage that this one runs in
    beside: tuple[Index | None, ...] | None = None  # by compute_with: its axes, from the host's
    accumulator: Accumulator | None = None
    parts: str | None = None  # the axis that rfactor made free
    guards: tuple[Index, ...] = ()  # on the reduction's terms, left by rfactor
    copy: Literal["packed", "plain"] | None = None
    stream: bool = False
    aligned: bool = False
    shifts: bool = False  # by shift_loads
    slides: bool = False  # whether it keeps what the last iteration of `at` computed
    needed: tuple[Index, ...] = ()  # by triangle: what holds of each element that is read
    packed: bool = False  # by pack: it is laid out as a packed copy is

    @staticmethod
    def plain(stage: Stage) -> StagePlan:
        """The stage's axes as loops, in the order written."""
        names = {name: f"{stage.name}.{name}" for name in stage.extents}
        stage = renamed(stage, names)
        reduced = frozenset([axis.name for axis in stage.reduced])
        return StagePlan(stage, tuple(names.values()), reduced)

    @property
    def helper(self) -> bool:
        """Whether a schedule must write its loops as `stage.index`, and never as the bare index."""
        return self.stage.role in ("snapshot", "check", "copy", "total", "rewritten")

    def split(self, relation: Split) -> StagePlan:
        at, made = self.order.index(relation.loop), (relation.outer, relation.inner)
        return self._derive(relation, self.order[:at] + made + self.order[at + 1 :], made)

    def fuse(self, relation: Fuse) -> StagePlan:
        at, made = self.order.index(relation.outer), (relation.loop,)
        return self._derive(relation, self.order[:at] + made + self.order[at + 2 :], made)

    def _derive(
        self, relation: Split | Fuse, order: tuple[str, ...], made: tuple[str, ...]
    ) -> StagePlan:
        source = relation.loop if isinstance(relation, Split) else relation.outer
        reduced = self.reduced.union(made) if source in self.reduced else self.reduced
        return replace(self, order=order, reduced=reduced, relations=(*self.relations, relation))

    def with_body(self, body: Expr) -> StagePlan:
        return replace(self, stage=replace(self.stage, body=body))

    def mark(self, loop: str, kind: Kind) -> StagePlan:
        return replace(self, kinds={**self.kinds, loop: kind})

    def loop_of(self, kind: Kind) -> str | None:
        return next((loop for loop, known in self.kinds.items() if known == kind), None)

    def reads(self, tensor: str) -> list[Load]:
        return self.stage.reads.get(tensor, [])


@dataclass(frozen=True, slots=True)
class Nest:
    workload: Workload
    tensors: Mapping[str, Tensor]
    plans: tuple[StagePlan, ...]  # producers before their readers
    prefetches: tuple[PrefetchRequest, ...] = ()
    time_tiles: TimeTiles | None = None

    @staticmethod
    def plain(workload: Workload) -> Nest:
        program = workload.program
        return Nest(workload, program.tensors, tuple(map(StagePlan.plain, program.stages)))

    @property
    def whole(self) -> frozenset[str]:
        """The tensors of which every element is stored."""
        beside = [plan.stage.tensor for plan in self.plans if plan.beside is not None]
        return self.workload.program.whole.union(beside)

    def constant_sources(self) -> dict[str, frozenset[str]]:
        """For each tensor that depends on constants alone, those."""
        hosts = [self.root(plan).stage.tensor for plan in self.plans if plan.beside is not None]
        stages = [plan.stage for plan in self.plans]
        return constant_sources(self.workload.program, stages, self.whole.union(hosts))

    def updated(self, plan: StagePlan) -> Nest:
        """Replace the plan of the stage that has this one's name."""
        plans = [plan if old.stage.name == plan.stage.name else old for old in self.plans]
        return replace(self, plans=tuple(plans))

    def preceded(self, later: StagePlan, plan: StagePlan) -> Nest:
        """Insert a new stage, and its tensor, just before `later`."""
        stage, at = plan.stage, self.position(later)
        tensor = Tensor(stage.tensor, stage.body.type, ()).over(stage.axes)
        plans = (*self.plans[:at], plan, *self.plans[at:])
        return replace(self, tensors={**self.tensors, tensor.name: tensor}, plans=plans)

    def position(self, plan: StagePlan) -> int:
        return [known.stage.name for known in self.plans].index(plan.stage.name)

    def plan(self, name: str) -> StagePlan:
        for plan in self.plans:
            if plan.stage.name == name:
                return plan
        names = [plan.stage.name for plan in self.plans]
        if any(stage.name == name for stage in self.workload.program.stages):
            raise ScheduleError(f"{name} has been inlined, so it is no longer a stage.")
        raise ScheduleError(f"There is no stage {name}. {suggest(name, names)}")

    def owner(self, loop: str) -> StagePlan:
        for plan in self.plans:
            if loop in plan.order:
                return plan
        raise ScheduleError(f"{self.spell(loop)} is no longer a loop of any stage.")

    def hosts(self, loop: str) -> bool:
        """Whether a stage, an accumulator tile or a prefetch is placed at the loop."""
        places = [plan.at for plan in self.plans] + [
            loop for ahead in self.prefetches for loop in (ahead.at, ahead.of)
        ]
        return loop in places + [plan.accumulator.at for plan in self.plans if plan.accumulator]

    def readers(self, tensor: str) -> list[StagePlan]:
        return [plan for plan in self.plans if plan.reads(tensor)]

    def needs(self, plan: StagePlan, other: StagePlan) -> bool:
        """Whether a stage is computed from another's results, directly or through other stages."""
        earlier = self.plans[self.position(other) : self.position(plan)][::-1]
        sources = dependents([plan, *earlier], lambda a, b: bool(b.reads(a.stage.tensor)))
        return sources[-1].stage.name == other.stage.name

    def ends_before(self, plan: StagePlan, other: StagePlan) -> bool:
        """Whether the whole top-level nest that holds a stage comes before another stage."""
        return self.position(self.root(plan)) < self.position(other)

    def time_between(self, first: StagePlan, last: StagePlan) -> Axis | None:
        """The time loop, if it begins or ends between two stages. No stage moves past that."""
        time = self.workload.program.time
        between = self.plans[self.position(first) : self.position(last) + 1] if time else ()
        return time if len({plan.stage.time for plan in between}) > 1 else None

    def refuse_crossing(self, first: StagePlan, last: StagePlan) -> None:
        if time := self.time_between(first, last):
            raise ScheduleError(
                f"The loop over {time.name} {'ends' if first.stage.time else 'begins'} between "
                f"{first.stage.name} and {last.stage.name}, so they cannot run together."
            )

    def is_time(self, name: str) -> bool:
        time = self.workload.program.time
        return time is not None and time.name == name

    def around(self, plan: StagePlan) -> tuple[str, ...]:
        """The loops of other stages that hold this one, outermost first."""
        if plan.at is None:
            return ()
        host = self.owner(plan.at)
        return self.around(host) + host.order[: host.order.index(plan.at) + 1]

    def root(self, plan: StagePlan) -> StagePlan:
        """The top-level stage that this one runs in, or is."""
        return plan if plan.at is None else self.root(self.owner(plan.at))

    def ancestor_at(self, plan: StagePlan, loop: str) -> StagePlan:
        """The stage that holds this one, among those computed at a loop and the loop's owner."""
        if plan.at is None or loop in (plan.at, *plan.order):
            return plan
        return self.ancestor_at(self.owner(plan.at), loop)

    def loop(self, name: str) -> str:
        """The loop that a schedule means by `m`, `C.m`, `mo` or `C.mo`."""
        if any(name in plan.order for plan in self.plans):
            return name
        found = [loop for plan in self.plans for loop in plan.order if _answers(plan, loop, name)]
        if len(found) == 1:
            return found[0]
        if found:
            raise ScheduleError(
                f"Several stages have a loop {name}. Say {' or '.join(found)}. "
                "`autotune show KERNEL --stage stages` lists what each computes."
            )
        if self.is_time(name):
            raise ScheduleError(
                f"{name} is the time loop, which stays serial and around its stages. "
                "Use tile_time, or schedule the loops of a stage inside it."
            )
        for plan in self.plans:
            for relation in plan.relations:
                pair = (relation.outer, relation.inner)
                if isinstance(relation, Split) and _answers(plan, relation.loop, name):
                    raise ScheduleError(f"{name} has been split into {pair[0]} and {pair[1]}.")
                if isinstance(relation, Fuse) and any(_answers(plan, p, name) for p in pair):
                    raise ScheduleError(f"{name} has been fused into {relation.loop}.")
        loops = [loop for plan in self.plans for loop in plan.order]
        # In Y[i] = argmax(... for k in ...), k is a loop of the stages that are lifted out of Y.
        if alike := [loop for loop in loops if loop.endswith("." + bare(name))]:
            raise ScheduleError(f"There is no loop {name}. Say {' or '.join(alike)}.")
        raise ScheduleError(f"There is no loop {name}. {suggest(name, map(self.spell, loops))}")

    def spell(self, loop: str) -> str:
        """A loop's shortest name."""
        index = bare(loop)
        axes = [name for plan in self.plans if not plan.helper for name in plan.stage.extents]
        return index if [a for a in axes if a.endswith("." + index)] == [loop] else loop

    def uses(self, name: str) -> bool:
        """Whether a name already stands for something."""
        return (
            name in self.tensors
            or name in self.workload.sizes
            or name == "threads"
            or self.is_time(name)
            or any(axis.endswith("." + name) for p in self.plans for axis in p.stage.extents)
            or any(name in plan.order or name in plan.reduced for plan in self.plans)
            or any(name in (r.loop, r.outer, r.inner) for p in self.plans for r in p.relations)
        )


def renamed(stage: Stage, names: Mapping[str, str]) -> Stage:
    """The stage with other names for its axes."""

    def rename(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        return tuple([replace(axis, name=names[axis.name]) for axis in axes])

    body = substitute(stage.body, {old: variable(new) for old, new in names.items()})
    return replace(stage, axes=rename(stage.axes), reduced=rename(stage.reduced), body=body)


def _answers(plan: StagePlan, loop: str, name: str) -> bool:
    """Whether `name` is one of the ways to write a loop in a schedule."""
    qualified = f"{plan.stage.name}.{name}"
    return (
        loop == name
        or (loop == qualified and not plan.helper)
        or name == (f"{plan.stage.name}.{loop}")
    )
