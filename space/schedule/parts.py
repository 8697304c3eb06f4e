"""Schedules in parts. The steps under a `part` line see only its stages.

part(H.sum, H)                  H and Y each run as a kernel of their own,
io, ii = split(H.i, 6)          and the two share one piece of machine code.
part(Y.sum, Y, like=H.sum)
"""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from space.analysis.gemm import find_gemm
from space.errors import ScheduleError, suggest
from space.ir.parts import Slicer, form_of
from space.ir.program import Workload
from space.schedule.text import Directive, parse, read_flag, read_name

Item = TypeVar("Item")

_HEADER = re.compile(r"^[ \t\ufeff]*part[ \t]*\(", re.MULTILINE)
_USAGE = "Write part(first, last), with like=STAGE or library=True if need be."


@dataclass(frozen=True)
class Part:
    span: range  # of the whole program's stages
    workload: Workload
    schedule: str = ""  # or a space
    like: int | None = None  # the number of the earlier part whose code it runs
    library: bool = False  # whether BLAS computes it, where there is one to call
    lines: tuple[int, ...] = ()  # of its steps, in the whole schedule

    @property
    def title(self) -> str:
        stages = self.workload.program.stages
        return ", ".join(dict.fromkeys([stages[0].name, stages[-1].name]))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives an error in its steps the line's number in the whole schedule."""
        try:
            yield
        except ScheduleError as error:
            if not (error.line and self.lines):
                raise
            line = self.lines[error.line - 1]
            raise ScheduleError(
                str(error).replace(f"line {error.line}", f"line {line}", 1), line
            ) from None


def is_in_parts(schedule: str) -> bool:
    return isinstance(schedule, str) and bool(_HEADER.search(schedule))


def parts_of(workload: Workload, schedule: str) -> list[Part]:
    """A schedule with no `part` line is one part, which is the workload itself."""
    stages = workload.program.stages
    if not is_in_parts(schedule):
        return [Part(range(len(stages)), workload, schedule)]
    sections: list[list[Directive]] = []
    for line in parse(schedule):
        if line.step == "part":
            sections.append([])
        elif not sections:
            raise line.error("In a schedule with parts, every step stands under a `part` line.")
        sections[-1].append(line)
    reader = _Reader(workload)
    for header, *steps in sections:
        try:
            reader.add(header, steps)
        except ScheduleError as error:
            raise header.error(error) from None
    if reader.end < len(stages):
        raise sections[-1][0].error(f"The stages from {stages[reader.end].name} on are in no part.")
    return reader.parts


def for_each_part(parts: Sequence[Part], function: Callable[[Workload, str], Item]) -> list[Item]:
    """Called with each one's workload and steps, and only once for parts that are alike."""
    found: list[Item] = []
    for part in parts:
        with part.blamed():
            is_new = part.like is None
            found.append(
                function(part.workload, part.schedule) if is_new else found[part.like or 0]
            )
    return found


def distinct_parts(workload: Workload, spans: Sequence[range]) -> list[Part]:
    """With no steps yet. Each is `like` the first that equals it."""
    slicer, firsts, parts = Slicer(workload), dict[str, int](), []
    for number, span in enumerate(spans):
        first = firsts.setdefault(form_of(part := slicer.part(span)), number)
        parts.append(Part(span, part, like=None if first == number else first))
    return parts


def joined(parts: Sequence[Part]) -> str:
    """Their schedules as one text."""
    if len(parts) == 1 and not parts[0].library:
        return parts[0].schedule
    lines = []
    for part in parts:
        if part.like is None:
            lines += [f"part({part.title}{', library=True' * part.library})", part.schedule]
        else:
            first = parts[part.like].workload.program.stages[0].name
            lines.append(f"part({part.title}, like={first})")
    return "\n".join(filter(None, lines))


class _Reader:
    def __init__(self, workload: Workload) -> None:
        self.parts: list[Part] = []
        self.end = 0  # of the stages that are in a part so far
        self._slicer, self._stages = Slicer(workload), workload.program.stages
        self._positions = {stage.name: n for n, stage in enumerate(self._stages)}
        self._starts: dict[int, int] = {}  # the number of the part that starts at a stage
        self._forms: dict[int, str] = {}

    def add(self, header: Directive, steps: Sequence[Directive]) -> None:
        options = {keyword.arg: keyword.value for keyword in header.call.keywords}
        if (
            header.names
            or len(header.call.args) not in (1, 2)
            or options.keys() - {"like", "library"}
        ):
            raise ScheduleError(_USAGE)
        span = self._span(*[self._position(header.call.args[n]) for n in (0, -1)])
        workload, like = self._slicer.part(span), None
        library = "library" in options and read_flag(options["library"])
        if "like" in options:
            if steps or "library" in options:
                raise ScheduleError("A part that is like another takes nothing more of its own.")
            like = self._model(self._position(options["like"]), workload)
            library = self.parts[like].library
        elif library and not find_gemm(workload):
            raise ScheduleError(
                "BLAS takes only a part that is one product of float32 or float64 matrices, at "
                "exact sizes, each with its rows or its columns contiguous."
            )
        self._starts[span.start], self.end = len(self.parts) if like is None else like, span.stop
        text, lines = "\n".join(map(str, steps)), tuple([step.number for step in steps])
        self.parts.append(Part(span, workload, text, like, library, lines))

    def _position(self, node: ast.expr) -> int:
        if (name := read_name(node)) not in self._positions:
            raise ScheduleError(f"There is no stage {name}. {suggest(name, self._positions)}")
        return self._positions[name]

    def _span(self, first: int, last: int) -> range:
        stages = self._stages
        if self.end == len(stages):
            raise ScheduleError("Every stage is already in a part.")
        if first != self.end or last < first:
            raise ScheduleError(
                f"Parts take the stages in order, so this one runs from {stages[self.end].name} on."
            )
        if last + 1 < len(stages) and (time := stages[last].time) and stages[last + 1].time:
            raise ScheduleError(f"The loop over {time.name} has to lie in one part.")
        return range(first, last + 1)

    def _model(self, start: int, workload: Workload) -> int:
        name = self._stages[start].name
        if (number := self._starts.get(start)) is None:
            raise ScheduleError(f"No earlier part starts at {name}.")
        if number not in self._forms:
            self._forms[number] = form_of(self.parts[number].workload)
        if self._forms[number] != form_of(workload):
            raise ScheduleError(
                f"It differs from the part at {name} in its stages, shapes or strides. "
                "Give it steps of its own."
            )
        return number
