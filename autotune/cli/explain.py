"""`autotune explain`."""

from autotune.cli import output
from autotune.cli.selection import Selection
from autotune.cli.subjects import subjects_of
from autotune.explain.explanation import explain


def explain_all(
    selection: Selection, threads: int | None, schedule: str | None, measure: bool, json: bool
) -> None:
    subjects = subjects_of(selection, threads, schedule)
    if json:
        output.print_json(explain(subjects, measure).rows)
        return
    for number, subject in enumerate(subjects):
        title, _, rest = explain([subject], measure).partition("\n")
        output.print_heading(("\n\n" if number else "") + title)
        output.say(rest)
