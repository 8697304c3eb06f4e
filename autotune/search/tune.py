"""Tunes one kernel, or several under one budget. A program of several parts is tuned by parts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from autotune.search.job import Job, Result
from autotune.search.part_jobs import with_library_schedule
from autotune.search.parts import FEWEST_TRIALS, PartedSearch
from autotune.search.run import OnTrial, SearchFailed
from autotune.search.scheduler import Scheduler, Task
from autotune.system.boundary import boundary

__all__ = ["Interrupted", "Job", "Result", "SearchFailed", "WeightedJob", "tune", "tune_together"]


class Interrupted(KeyboardInterrupt):
    def __init__(self, result: Result) -> None:
        self.result = result


@dataclass(frozen=True)
class WeightedJob:
    """A kernel's search, and what the kernel costs a program."""

    job: Job
    calls: float = 1.0
    total_s: float = 0.0  # 0 if it is not known


@boundary
def tune(job: Job, on_trial: OnTrial = lambda result: None) -> Result:
    """Search, log each trial and time the finalists again. `on_trial` is told of each trial."""

    def standing(after_trial: Result | None = None) -> Result:
        [result] = [after_trial] if after_trial and not tuner.has_parts else tuner.results()
        assert result, "the first job has its turn"
        return replace(result, wall_s=time.monotonic() - job.started)

    with Scheduler(job.trials, job.seconds, job.started, job.exit_s) as scheduler:
        tuner = _Tuner(scheduler, [WeightedJob(job)], lambda each: on_trial(standing(each)))
        try:
            tuner.run()
        except KeyboardInterrupt:
            if any(tuner.results()):
                raise Interrupted(standing()) from None
            raise
        return standing()


def tune_together(
    jobs: Sequence[WeightedJob],
    trials: int | None,
    seconds: float | None,
    started: float | None = None,
) -> list[Result | None]:
    """The first always gets a turn. None is for a kernel that had too little to gain for one."""
    with Scheduler(trials, seconds, started) as scheduler:
        tuner = _Tuner(scheduler, jobs, lambda _: None)
        tuner.run()
    return tuner.results()


class _Tuner:
    """Gives the scheduler a task for each distinct workload, be it a job's or a part's."""

    def __init__(
        self, scheduler: Scheduler, jobs: Sequence[WeightedJob], on_trial: OnTrial
    ) -> None:
        self._scheduler, self._on_trial = scheduler, on_trial
        self._tasks: dict[object, Task] = {}
        self._parted: dict[Task, PartedSearch] = {}
        self._own = [self._task(each.job, each.calls, each.total_s / each.calls) for each in jobs]
        self._total_s = sum(task.calls * task.call_s for task in self._tasks.values())

    def run(self) -> None:
        scheduler, unopened = self._scheduler, set(self._own)
        by_parts = scheduler.trials_left >= FEWEST_TRIALS
        while task := scheduler.next():
            # Cutting a program takes a while, so that waits for its first turn.
            if task not in unopened:
                scheduler.step(task)
            elif by_parts and (parted := PartedSearch.of(task.job)):
                self._parted[task] = parted
                weight = task.calls * task.call_s / self._total_s
                parted.open(scheduler, task, weight, partial(self._part_task, task.job))
            else:
                task.job = with_library_schedule(task.job)
                scheduler.step(task)
            unopened.discard(task)
        for task, parted in self._parted.items():
            parted.close(scheduler, task)
        scheduler.finish()

    @property
    def has_parts(self) -> bool:
        return bool(self._parted)

    def results(self) -> list[Result | None]:
        """Where each job stands. Jobs for the same workload get the same object."""
        found = {
            task: self._parted[task].result(task) if task in self._parted else task.result
            for task in self._own
        }
        return [found[task] for task in self._own]

    def _task(self, job: Job, calls: float, call_s: float) -> Task:
        if (key := (job.db, job.key)) not in self._tasks:
            self._tasks[key] = self._scheduler.add(job, 0, call_s, not self._tasks, self._on_trial)
        self._tasks[key].calls += calls
        return self._tasks[key]

    def _part_task(self, whole: Job, part: Job, calls: float, call_s: float) -> Task:
        return self._task(replace(part, trials=whole.trials, seconds=whole.seconds), calls, call_s)
