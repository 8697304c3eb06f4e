"""Reads the schedules and spaces that a user wrote, and names the one that is at fault."""

import re
from collections.abc import Mapping

from space.cpu import Cpu
from space.errors import ScheduleError, prefixed
from space.ir.program import Workload
from space.lower.apply import apply_schedule
from space.schedule.holes import Space
from space.schedule.parts import for_each_part, parts_of
from space.schedule.step import STEPS
from space.schedule.text import canonical


def for_target(texts: Mapping[str, str], cpu: Cpu) -> dict[str, str]:
    """The schedules or spaces that bind loops are a GPU's, and the others a CPU's."""
    # Not parsed: a fault in the other target's text must not stop this run.
    binds = re.compile(r"^[^#\n]*\bbind\s*\(", re.MULTILINE).search
    return {name: text for name, text in texts.items() if bool(binds(text)) == cpu.gpu}


def written_schedules(workload: Workload, schedules: Mapping[str, str]) -> dict[str, str]:
    """Each one's canonical text, once it is known to be legal."""
    for name, text in schedules.items():
        with prefixed(f'schedule "{name}", ', ScheduleError):
            for_each_part(parts_of(workload, text), apply_schedule)
    return {name: canonical(text) for name, text in schedules.items()}


def parsed_spaces(texts: Mapping[str, str]) -> dict[str, Space]:
    spaces = {}
    for name, text in texts.items():
        with prefixed(f'space "{name}", ', ScheduleError):
            spaces[name] = space = Space.parse(text)
            space.refuse_unknown(STEPS)
            space.fill((0,) * len(space.holes))
    return spaces
