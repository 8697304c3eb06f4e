"""A run's progress, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from autotune.cli import output
from autotune.search.job import Result

PIPED_LINE_S = 5.0


@contextmanager
def progress_bar(title: str, trials: float, seconds: float) -> Iterator[Callable[[Result], None]]:
    """Gives the function to call after each trial. Piped, the bar is a line every few seconds."""
    console = Console(stderr=True)
    bar = Progress(
        BarColumn(bar_width=20),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,  # drawing takes a core from the timings for a moment
        disable=not console.is_interactive,
    )
    task = bar.add_task("starting the workers", total=1)
    last_line = time.monotonic()
    start_up_s = inf

    def watch(result: Result) -> None:
        nonlocal last_line, start_up_s
        start_up_s = min(start_up_s, result.wall_s)
        left_s = max(0, seconds - result.wall_s)
        if result.trials > 1:
            each_s = (result.wall_s - start_up_s) / (result.trials - 1)
            left_s = min(left_s, each_s * (trials - result.trials))
        done = max(result.trials / trials, result.wall_s / seconds)
        status = _status(result, trials, left_s)
        bar.update(task, completed=done, description=status)
        if bar.disable and time.monotonic() - last_line > PIPED_LINE_S:
            last_line = time.monotonic()
            output.note(status)

    output.note(f"Tuning {title}")
    with bar:
        yield watch


def _status(result: Result, trials: float, left_s: float) -> str:
    made = output.counted(result.trials, "trial")
    parts = [f"{result.trials}/{trials} trials" if trials < inf else made]
    if result.failed:
        parts.append(f"{result.failed} failed")
    if left_s < inf:
        parts.append(f"{left_s:.0f} s left")
    if result.time_s:
        parts.append(f"best {output.speed(result.time_s, result.gflops or 0)}")
    return ", ".join(parts)
