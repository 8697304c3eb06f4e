"""Which choices mattered: how much of the spread in a workload's times goes with each step."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import median

import numpy as np
from numpy.typing import NDArray

from space.errors import ScheduleError
from space.schedule.text import parse

FEWEST_TRIALS = 3  # that an option needs before it is called the best or the worst
LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Choice:
    share: float  # of the variance in log time, beyond what chance would explain
    best: str  # a step, or "no ..."
    worst: str
    ratio: float  # of their trials' median times


def choices_that_mattered(schedules: Sequence[str], times: Sequence[float]) -> list[Choice]:
    """The greatest share first. Steps that always change together are listed once."""
    log_times = np.log(times)
    found: dict[bytes, Choice] = {}
    for subject, users in _users(schedules).items():
        options = [f"no {subject}", *users]
        taken = np.zeros(len(times), int)
        for number, trials in enumerate(users.values(), 1):
            taken[trials] = number
        if choice := _weigh(options, taken, log_times):
            found.setdefault(_partition(taken), choice)
    return sorted(found.values(), key=lambda choice: -choice.share)


def _users(schedules: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """For each subject, the trials that take each step on it."""
    by_line = defaultdict(list)
    for trial, schedule in enumerate(schedules):
        for line in schedule.splitlines():
            by_line[line].append(trial)
    users: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for line, trials in by_line.items():
        subject, step = _subject_and_step(line)
        users[subject][step] += trials
    return users


def step_of(line: str) -> str:
    """A line of a schedule, without the names that it binds."""
    return _subject_and_step(line)[1]


@lru_cache(maxsize=4096)
def _subject_and_step(line: str) -> tuple[str, str]:
    """Steps with one subject are options of one choice: `split(m, 4)` and `split(m, 6)`."""
    try:
        (step,) = parse(line)
    except (ScheduleError, ValueError):  # a log may hold any text
        return line, line
    if step.step == "reorder":
        return f"reorder of {', '.join(sorted(step.arguments))}", step.value_text
    return f"{step.step}({''.join(step.arguments[:1]).partition('=')[0]})", step.value_text


def _weigh(
    options: Sequence[str], taken: NDArray[np.int64], log_times: NDArray[np.float64]
) -> Choice | None:
    counts = np.bincount(taken)
    common, groups = np.flatnonzero(counts >= FEWEST_TRIALS), np.count_nonzero(counts)
    if len(common) < 2 or not np.ptp(log_times):
        return None
    means = np.bincount(taken, log_times) / np.maximum(counts, 1)
    # Adjusted R squared, so that a choice does not win by having many options.
    unexplained = np.square(log_times - means[taken]).sum() / (len(taken) - groups)
    share = 1 - unexplained / log_times.var(ddof=1)
    if share < LEAST_SHARE:
        return None
    medians = {
        options[option]: median(log_times[taken == option].tolist()) for option in common.tolist()
    }
    best, *_, worst = sorted(medians, key=medians.__getitem__)
    return Choice(float(share), best, worst, float(np.exp(medians[worst] - medians[best])))


def _partition(taken: NDArray[np.int64]) -> bytes:
    """The same for choices that divide the trials alike."""
    _, first_trials, groups = np.unique(taken, return_index=True, return_inverse=True)
    return first_trials[groups].tobytes()
