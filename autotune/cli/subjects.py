"""The variants that `show` and `explain` are asked about."""

from collections.abc import Iterator

from autotune.cli.selection import Selection
from autotune.explain.subject import Subject


def subjects_of(
    selection: Selection, threads: int | None, schedule: str | None
) -> Iterator[Subject]:
    for workload in selection.workloads_as_tuned(threads):
        name = schedule or ("tuned" if selection.record(workload) else "default")
        text = selection.schedules(workload, [name])[name]
        yield Subject(selection.file, workload, text, name, selection.cpu)
