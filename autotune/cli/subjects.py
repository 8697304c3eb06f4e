"""The variants that `show` and `explain` are asked about."""

from collections.abc import Iterator

from autotune.cli.selection import Selection
from autotune.explain.subject import Subject
from autotune.runtime.planner import Planner
from autotune.runtime.settings import library_allowed
from autotune.runtime.size_classes import point


def subjects_of(
    selection: Selection, threads: int | None, schedule: str | None, as_stated: bool = False
) -> Iterator[Subject]:
    """Each workload under the schedule of this name, or else as a call would run it.

    A call runs the code of a tuned range that holds it, unless the code has to be `as_stated`.
    """
    file, db, cpu = selection.file, selection.db, selection.cpu
    for workload in selection.workloads_as_tuned(threads):
        if schedule:
            text = selection.schedules(workload, [schedule])[schedule]
            origin = schedule if schedule in ("tuned", "default") else "manual"
            yield Subject(file, workload, text, origin, cpu, schedule)
        else:
            planner = Planner(file.definition, cpu, db, workload.threads, None, library_allowed())
            box = None if as_stated or workload.dynamic else point(workload.sizes)
            yield Subject.of(file, planner.variant(workload, box, file.assumptions.conditions))
