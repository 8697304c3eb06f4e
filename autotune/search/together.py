"""One budget for several kernels. One that is tuned by parts competes with each of its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from autotune.search.job import Job, Result, checked_budget
from autotune.search.parts import FEWEST_TRIALS, PartedSearch, with_library_schedule
from autotune.search.scheduler import Scheduler, Task


@dataclass(frozen=True)
class WeightedJob:
    """A kernel's search, and what the kernel costs a program."""

    job: Job
    calls: float
    total_s: float


def tune_together(
    jobs: Sequence[WeightedJob],
    trials: int | None,
    seconds: float | None,
    started: float | None = None,
) -> list[Result | None]:
    """The first is always timed. None is for a kernel that had too little to gain for a turn.

    Jobs for the same workload share one search.
    """
    by_parts = checked_budget(trials, seconds)[0] >= FEWEST_TRIALS
    total_s = sum(each.total_s for each in jobs) or 1
    tasks: dict[object, Task] = {}
    waiting, opened = dict[Task, PartedSearch](), dict[Task, PartedSearch]()

    def task_of(job: Job, calls: float, call_s: float) -> Task:
        if (key := (job.db, job.key)) not in tasks:
            tasks[key] = scheduler.add(job, 0, call_s, required=not tasks)
        tasks[key].calls += calls
        return tasks[key]

    def part_task(whole: Job, part: Job, calls: float, call_s: float) -> Task:
        return task_of(replace(part, trials=whole.trials, seconds=whole.seconds), calls, call_s)

    with Scheduler(trials, seconds, started) as scheduler:
        own = []
        for each in jobs:
            parted = PartedSearch.of(each.job) if by_parts else None
            job = parted.whole_job() if parted else with_library_schedule(each.job)
            own.append(task_of(job, each.calls, each.total_s / each.calls))
            if parted:
                waiting.setdefault(own[-1], parted)
        while scheduler.step():
            for task in [each for each in waiting if each.run]:
                opened[task] = waiting.pop(task)
                weight = min(1, task.calls * task.call_s / total_s)
                opened[task].open(scheduler, task, weight, partial(part_task, task.job))
        for task, parted in opened.items():
            parted.close(scheduler, task)
        scheduler.finish()
    results = {task: _summed(task, opened.get(task)) for task in own}
    return [results[task] for task in own]


def _summed(whole: Task, parted: PartedSearch | None) -> Result | None:
    if not (parted and whole.result):
        return whole.result
    wall_s = sum(task.result.wall_s for task in (whole, *parted.tasks) if task.result)
    return replace(parted.summed(whole.result), wall_s=wall_s)
