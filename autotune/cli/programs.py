"""`run`, `show` and `explain` for a `file.py:function` that is a whole program."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from autotune.cli import output
from autotune.runtime.kernel_file import IsProgram, TuneOptions
from space.errors import InputError

if TYPE_CHECKING:
    from autotune.python.whole.reports import Report


def report_of(found: IsProgram, db: Path | None, threads: int | None, **others: object) -> "Report":
    """`others` are the options that only a single kernel takes."""
    for name, value in others.items():
        if value:
            raise InputError(f"{found}\nSo it is a whole program, which takes no --{name}.")
    report: Report = found.report(db, threads)
    return report


def tune_program(report: "Report", flags: TuneOptions, json: bool) -> None:
    options = {name: value for name, value in asdict(flags).items() if value is not None}
    result = report.tune(**options)
    if json:
        output.print_json([{"kernel": report.root.function.__name__, **asdict(result)}])
    elif result.schedule and result.time_s and result.default_time_s:
        output.say(f"{output.counted(result.trials, 'trial')} in {result.wall_s:.1f} s")
        if result.note and result.ending != "no time":  # which has been warned of
            output.say(result.note)
        output.say(
            f"Best: {result.default_time_s / result.time_s:.2f}x the defaults, in its regions"
        )
        output.say(result.schedule)
    else:
        output.say("It has no region to tune. `autotune explain` says why.")


def print_listing(report: "Report", stage: str, json: bool) -> None:
    name, listing = report.root.function.__name__, report.show(stage)
    if json:
        output.print_json([{"kernel": name, "stage": stage, "listing": listing}])
    else:
        output.say(listing)


def print_explanation(report: "Report", measure: bool, json: bool) -> None:
    explanation = report.explain(measure)
    if json:
        output.print_json(explanation.rows)
    else:
        output.say(explanation)
