"""Applies a schedule's steps to a workload, and then infers bounds."""

from collections.abc import Callable

from space.errors import ScheduleError, suggest
from space.ir.parts import LONGEST_PART, length_of
from space.ir.program import Workload
from space.lower.placed import Placed
from space.lower.placement import place
from space.schedule import (  # noqa: F401  (steps)
    cache_read,
    compute_with,
    loop_steps,
    stage_steps,
    time_tiles,
)
from space.schedule.nest import Nest
from space.schedule.rewrites import (  # noqa: F401
    factorize,
    logistic,
    reciprocal,
    strassen,
    triangles,
    winograd,
)
from space.schedule.step import STEPS
from space.schedule.text import Directive, parse

WIDEST_VECTOR = 64
MOST_STEPS = 5000

Placer = Callable[[Nest, int], list[Placed]]


def apply_schedule(workload: Workload, text: str) -> Nest:
    """The scheduled nest, or a refusal that names the line and the reason."""
    return place_schedule(workload, text, WIDEST_VECTOR)[0]


def place_schedule(
    workload: Workload, text: str, vector_bytes: int, place: Placer = place
) -> tuple[Nest, list[Placed]]:
    """The scheduled nest and its placed stages. An error names the line at fault."""
    lines = parse(text)
    if length_of(workload.program.stages) > LONGEST_PART or len(lines) > MOST_STEPS:
        raise ScheduleError(
            f"One schedule takes at most {LONGEST_PART} stages and {MOST_STEPS:,} lines. For a "
            "CPU, cut it with lines such as part(first, last), as the default schedule does."
        )
    nests = [Nest.plain(workload)]
    for line in lines:
        try:
            nests.append(apply_line(nests[-1], line))
        except ScheduleError as error:
            raise line.error(error) from None
    try:
        return nests[-1], place(nests[-1], vector_bytes)
    except ScheduleError as error:
        # Only the whole schedule has to fit together. Blame the line since which it has not.
        while len(nests) > 2 and _misfit(nests[-2], vector_bytes, place) == str(error):
            nests.pop()
        raise lines[len(nests) - 2].error(error) from None


def apply_line(nest: Nest, line: Directive) -> Nest:
    if line.step in ("maybe", "choice"):
        raise ScheduleError("A schedule has no holes. Put this text under [spaces].")
    if line.step == "part":
        raise ScheduleError("Only a schedule for a CPU has parts.")
    if line.step not in STEPS:
        raise ScheduleError(f"There is no step {line.step}. {suggest(line.step, STEPS)}")
    return STEPS[line.step].apply(nest, line)


def _misfit(nest: Nest, vector_bytes: int, place: Placer) -> str | None:
    try:
        place(nest, vector_bytes)
    except ScheduleError as error:
        return str(error)
    return None
