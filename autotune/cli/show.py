"""`autotune show`."""

from pathlib import Path

from autotune.cli import output
from autotune.cli.selection import Selection
from autotune.cli.subjects import subjects_of
from autotune.compiler.listings import Listings
from autotune.explain.dump import INDEX, dump
from autotune.explain.subject import Subject


def show_all(
    selection: Selection,
    threads: int | None,
    schedule: str | None,
    stage: str,
    folder: Path | None,
    json: bool,
) -> None:
    rows: list[output.Row] = []
    for subject in subjects_of(selection, threads, schedule):
        stages = list(subject.listings.summaries) if folder and stage == "all" else [stage]
        output.note(subject.title)
        paths = dump(subject, folder, stages) if folder else {}
        if folder:
            output.note(f"Index: {folder / subject.folder_name / INDEX}")
        if json:
            rows += [_row(subject, each, paths.get(each)) for each in stages]
        elif paths:
            output.say("\n".join(map(str, paths.values())))
        else:
            _print(subject.listings, stage)
    if json:
        output.print_json(rows)


def _print(listings: Listings, stage: str) -> None:
    if stage != "all":
        section = listings.section(stage)
        output.print_code(section.text, section.language)
        return
    for number, section in enumerate(listings.walk()):
        output.print_heading(("\n" if number else "") + section.heading)
        output.print_code(section.body, section.language)


def _row(subject: Subject, stage: str, path: Path | None) -> output.Row:
    return {
        "kernel": subject.source.name,
        "sizes": subject.workload.stated_sizes,
        "threads": subject.workload.threads,
        "stage": stage,
        "listing": subject.listings.text(stage),
        "path": path and str(path),
    }
