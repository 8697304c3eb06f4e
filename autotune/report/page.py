"""Fills the template, page.html, which escapes every value."""

import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from textwrap import dedent

from jinja2 import Environment, StrictUndefined

from autotune.log.rows import unusual_strides
from autotune.phrases import byte_size, counted, duration, one_line, printable, sizes_text
from autotune.report import plots
from autotune.report.choices import step_of
from autotune.report.study import Study

TRIALS_A_BLOCK = 1000  # a browser lays out only the blocks that are opened
LONGEST_NOTE = 110  # characters; with them, 100,000 trials make a page of about 17 MB
HEADING = " trial      id  status      time   GFLOPS  error, or steps that the winner lacks"


def page(log_name: str, studies: Sequence[Study]) -> str:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    for each in (byte_size, counted, dedent, duration, one_line, printable):
        environment.filters[each.__name__] = each
    for view in (sizes, typical, layouts, progress, roofline, trial_blocks):
        environment.filters[view.__name__] = view
    template = files("autotune.report").joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(log=log_name, studies=studies, plots=plots)


def sizes(study: Study) -> str:
    """In the kernel's own order, where it is known."""
    values = json.loads(study.key.sizes)
    names = study.definition.size_names if study.definition else values
    return " ".join(f"{name}={values[name]}" for name in names)


def typical(study: Study) -> str:
    """For a range, the sizes of the call that its times are scaled to."""
    workload = study.workload
    return sizes_text({name: workload.sizes[name] for name in workload.dynamic}) if workload else ""


def layouts(study: Study) -> str:
    return unusual_strides(json.loads(study.key.strides))


def progress(study: Study) -> plots.Plot:
    return plots.progress_plot([study.gflops(time_s) if time_s else None for time_s in study.times])


def roofline(study: Study) -> plots.Plot | None:
    if not study.winner or not study.intensity:
        return None
    best, limits = study.winner.gflops, study.limits
    speeds = {"default": best / study.speedup} if study.speedup else {}
    roof = (limits.bytes_per_s / 1e9, limits.operations_per_s / 1e9) if limits else None
    return plots.roofline_plot(study.intensity, speeds | {"winner": best}, roof)


def trial_blocks(study: Study) -> list[tuple[int, int, str]]:
    """The first and last number of each block, and its text. Table cells would be far slower."""
    lines = list(_trial_lines(study))
    return [
        (start + 1, start + len(block), "\n".join([HEADING, *block]))
        for start in range(0, len(lines), TRIALS_A_BLOCK)
        for block in [lines[start : start + TRIALS_A_BLOCK]]
    ]


def _trial_lines(study: Study) -> Iterator[str]:
    winning = set(study.winner.schedule.splitlines() if study.winner else ())
    for number, logged in enumerate(study.trials, 1):
        trial = logged.trial
        steps = [step_of(s) for s in trial.schedule.splitlines() if s not in winning]
        note = trial.error or "; ".join(steps)
        if study.winner and logged.id == study.winner.trial:
            note = "(the winner)"
        if trial.origin != "search":
            note = f"({trial.origin}) {note}"
        if len(note) > LONGEST_NOTE:
            note = f"{note[:LONGEST_NOTE]}..."
        time_s = trial.time_s
        speed = f"{duration(time_s):>8} {study.gflops(time_s):8.2f}" if time_s else " " * 17
        line = f"{number:6} {logged.id:7}  {trial.status:7} {speed}  {note}"
        yield line if line.isprintable() else one_line(line)
