"""Builds the text of a space, one step or hole at a time, as the rules ask for them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from keyword import iskeyword

from space.analysis.constants import is_static
from space.cpu import Cpu
from space.errors import ScheduleError
from space.ir.program import Workload
from space.lower.apply import apply_line
from space.rules.access_summary import AccessSummary
from space.schedule.holes import Space
from space.schedule.nest import Nest, StagePlan
from space.schedule.text import parse


@dataclass
class SpaceBuilder:
    cpu: Cpu
    nest: Nest  # after the steps that change which stages there are
    lines: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)  # the steps that it has
    ranged: Nest | None = None  # with run-time sizes, if there are any; `nest` has typical ones
    has_doubts: bool = False  # about a rewrite, which only a measurement can settle
    _constants: tuple[Nest | None, Mapping[str, frozenset[str]]] = (None, {})

    @staticmethod
    def of(cpu: Cpu, workload: Workload) -> "SpaceBuilder":
        ranged = Nest.plain(workload) if workload.dynamic else None
        return SpaceBuilder(cpu, Nest.plain(workload.typical), ranged=ranged)

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    def restructure(self, line: str) -> None:
        """Write a step with no hole in it, whose effect later rules need to see.

        If it is refused, nothing has changed.
        """
        (directive,) = parse(line)
        ranged = self.ranged and apply_line(self.ranged, directive)
        self.nest, self.ranged = apply_line(self.nest, directive), ranged
        self.lines.append(line)
        self.called.add(directive.step)

    def tried(self, *lines: str) -> "SpaceBuilder | None":
        """A copy after `restructure`, if the steps are legal and have one effect at every size."""
        copy = replace(self, lines=[], called=set())
        try:
            for line in lines:
                copy.restructure(line)
        except ScheduleError:
            return None
        nests = (copy.nest, copy.ranged or copy.nest)
        return copy if len({tuple([plan.order for plan in n.plans]) for n in nests}) == 1 else None

    def step(self, name: str, *args: object, **keywords: object) -> None:
        self.lines.append(self.call(name, *args, **keywords))

    def maybe(self, likely: bool, name: str, *args: object, **keywords: object) -> None:
        suffix = "" if likely else ", likely=False"
        self.lines.append(f"maybe({self.call(name, *args, **keywords)}{suffix})")

    def call(self, name: str, *args: object, **keywords: object) -> str:
        self.called.add(name)
        return self.spelled(name, *args, **keywords)

    def spelled(self, name: str, *args: object, **keywords: object) -> str:
        given = [self.spell(arg) for arg in args]
        given += [f"{key}={self.spell(arg)}" for key, arg in keywords.items() if arg is not None]
        return f"{name}({', '.join(given)})"

    def spell(self, arg: object) -> str:
        """A tensor keeps its whole name, which may also be a loop's, as `X.old` can."""
        return str(arg) if str(arg) in self.nest.tensors else self.nest.spell(str(arg))

    def choice(self, options: Iterable[object]) -> str:
        """A hole. Its first option is the best guess."""
        distinct = list(dict.fromkeys(map(self.spell, options)))
        return distinct[0] if len(distinct) == 1 else f"choice({', '.join(distinct)})"

    def any_order(self, *loops: str) -> str:
        return loops[0] if len(loops) == 1 else self.call("any_order", *loops)

    def hole(self, name: str, options: Iterable[int]) -> str:
        """A named hole, for a number that several steps use."""
        return self.holes([name], [(option,) for option in dict.fromkeys(options)])[0]

    def holes(self, names: Sequence[str], options: Sequence[tuple[int, ...]]) -> list[str]:
        """Named holes that are filled together."""
        if len(options) == 1:
            return [str(value) for value in options[0]]
        fresh = [self.fresh(name) for name in names]
        values = options if len(names) > 1 else [option[0] for option in options]
        self.lines.append(f"{', '.join(fresh)} = {self.choice(values)}")
        return fresh

    def split(
        self, loop: str, axis: str, letters: str, factor: object = None, parts: object = None
    ) -> tuple[str, str]:
        """The two new loops, named after `axis` and one of `letters` each."""
        stem = self.spell(axis).replace(".", "_")
        outer, inner = (self.fresh(stem + letter) for letter in letters)
        call = self.call("split", loop, factor) if factor else self.call("split", loop, parts=parts)
        self.lines.append(f"{outer}, {inner} = {call}")
        return outer, inner

    def fuse(self, loops: Sequence[str], name: str) -> str:
        if len(loops) == 1:
            return loops[0]
        name = self.fresh(name)
        self.lines.append(f"{name} = {self.call('fuse', *loops)}")
        return name

    def summary(self, plan: StagePlan) -> AccessSummary:
        summary, constants = AccessSummary.of(self.nest, plan, self.cpu), self._constant_reads(plan)
        operands = [replace(each, constant=each.tensor in constants) for each in summary.operands]
        return replace(summary, operands=tuple(operands), capacities=self.capacities(plan))

    @property
    def constant_sources(self) -> Mapping[str, frozenset[str]]:
        """For each tensor that depends on constants alone, those. It is asked for very often."""
        nest = self.ranged or self.nest
        if self._constants[0] is not nest:
            self._constants = nest, nest.constant_sources()
        return self._constants[1]

    def _constant_reads(self, plan: StagePlan) -> set[str]:
        """The constants of which every call reads the same part in this stage."""
        sources = self.constant_sources
        if not sources or plan.stage.tensor in sources:
            return set()
        stage = (self.ranged or self.nest).plan(plan.stage.name).stage
        varying = {name for name, stop in stage.stops.items() if stop.terms}
        return {
            tensor
            for tensor, reads in stage.reads.items()
            if sources.get(tensor)
            and all(is_static(i) and not varying & i.variables() for r in reads for i in r.indices)
        }

    def capacities(self, plan: StagePlan) -> dict[str, int]:
        """Of those of a stage's axes whose extents are read at run time."""
        if self.ranged is None:
            return {}
        stage = self.ranged.plan(plan.stage.name).stage
        return {axis.name: axis.extent for axis in stage.axes + stage.reduced if axis.actual}

    def guess_is_legal(self, apply: Callable[[Workload, str], object]) -> bool:
        """Whether `apply` takes the schedule with every hole's first option."""
        try:
            apply((self.ranged or self.nest).workload, Space.parse(self.text).guess)
        except ScheduleError:
            return False
        return True

    def fresh(self, stem: str) -> str:
        name, count = stem, 1
        # A part may hold `rows.sum` without `rows`, and a hole's value would replace that word.
        starts = {plan.stage.name.partition(".")[0] for plan in self.nest.plans}
        starts |= {tensor.partition(".")[0] for tensor in self.nest.tensors}
        while name in self.names or name in starts or self.nest.uses(name) or iskeyword(name):
            count += 1
            name = f"{stem}{count}"
        self.names.add(name)
        return name


def even_factors(extent: int, targets: Iterable[int], unit: int = 1) -> list[int]:
    """For each target, a multiple of `unit` near it that cuts the extent into even tiles."""
    units = max(1, -(-extent // unit))
    parts = [max(1, round(units * unit / max(target, unit))) for target in targets]
    return list(dict.fromkeys(-(-units // count) * unit for count in parts))
