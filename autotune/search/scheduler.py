"""The task scheduler: one budget for many workloads, given out by expected gain.

Each turn is one batch of trials, for the task whose batch should save the most time for each second
that it takes. That saving is the task's time in the program, by its distance from the machine's
limit, by a share that falls as its trials stop paying.
"""

import time
import warnings
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from statistics import median_low
from typing import Self

from threadpoolctl import threadpool_limits

from autotune.log import reader
from autotune.measure.limits import least_seconds, moved_bytes
from autotune.measure.remeasure import LATE_S
from autotune.search.budget import Budget
from autotune.search.job import Job, Result, checked_budget
from autotune.search.progress import Progress
from autotune.search.run import OnTrial, Run, SearchFailed
from autotune.system.boundary import boundary
from autotune.system.resources import usable_cores, visible_cores
from space.errors import Error, InputError

# Guesses for a task that has not started.
TURN_S = 0.6
TURN_CALLS = 10
SETUP_BYTES_A_SECOND = 1e8  # for drawing inputs, references and the first check
OPERATIONS_A_SECOND = 1e10
USUAL_HEADROOM = 0.5  # where the limits are not this machine's to measure


@dataclass(eq=False)
class Task:
    job: Job
    calls: float = 1.0  # in the program. With 0 it gets no more turns
    time_s: float | None = None  # a guess at one call, until that is timed
    required: bool = False  # its baselines are timed, even if that overruns the budget
    on_trial: OnTrial = lambda result: None
    run: Run | None = field(default=None, init=False)
    error: Exception | None = field(default=None, init=False)
    is_over: bool = field(default=False, init=False)
    start_s: float = field(default=0.0, init=False)  # what its first turn took

    @property
    def result(self) -> Result | None:
        """Where it stands, or how it ended. None if it has had no turn, or has failed."""
        return self.run.result if self.run else None

    @property
    def call_s(self) -> float:
        if self.run and self.run.progress.best_s < inf:
            return self.run.progress.best_s
        return self.time_s or max(self.job.workload.operations, 1) / OPERATIONS_A_SECOND

    @property
    def guessed_turn_s(self) -> float:
        return TURN_S + TURN_CALLS * self.call_s + self._setup_s

    @property
    def saving_s(self) -> float:
        """What its next turn should save the program."""
        headroom = USUAL_HEADROOM
        is_timed = self.run or (self.time_s and not self.job.is_part)  # a part's is only modelled
        if is_timed and self._least_s is not None:
            headroom = 1 - self._least_s / self.call_s
        progress = self.run.progress if self.run else Progress()
        return self.calls * self.call_s * progress.expected_gain(headroom, self._logged_trials)

    @cached_property
    def _setup_s(self) -> float:
        return sum(moved_bytes(self.job.workload.typical)) / SETUP_BYTES_A_SECOND

    @cached_property
    def _logged_trials(self) -> int:
        """Those of earlier runs, which have taken the easy gains."""
        with suppress(Error):
            return len(reader.trials(self.job.db, self.job.key)) - (
                self.run.trials if self.run else 0
            )
        return 0

    @cached_property
    def _least_s(self) -> float | None:
        is_here = self.job.workload.program.stages and not (self.job.cluster or self.job.cpu.gpu)
        return least_seconds(self.job.workload.typical) if is_here else None


class Scheduler:
    """With no budget it takes the default one, and ends each task once that has converged."""

    def __init__(
        self,
        trials: int | None = None,
        seconds: float | None = None,
        started: float | None = None,
        exit_s: float = 0.0,
    ) -> None:
        """`exit_s` are those of the `seconds` that the caller needs afterwards."""
        self.tasks: list[Task] = []
        self._trials, self._seconds = checked_budget(trials, seconds)
        self._settles = trials is None and seconds is None
        self._idle_since = time.monotonic() if started is None else started
        self._end = self._idle_since + self._seconds - min(exit_s + LATE_S, self._seconds / 4)
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.enter_context(boundary)
        if usable_cores() < visible_cores():
            # Under a CPU quota, the threads of the BLAS that computes references would use it up.
            self._cleanup.enter_context(threadpool_limits(usable_cores()))
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.__exit__(*exception)  # type: ignore[arg-type]

    def add(
        self,
        job: Job,
        calls: float = 1.0,
        time_s: float | None = None,
        required: bool = False,
        on_trial: OnTrial = lambda result: None,
    ) -> Task:
        """The job's own `trials` and `seconds` limit what it may get."""
        self.tasks.append(Task(job, calls, time_s, required, on_trial))
        return self.tasks[-1]

    @property
    def left_s(self) -> float:
        """For trials."""
        return self._end_for(None) - time.monotonic()

    @property
    def trials_left(self) -> float:
        return self._trials - sum(task.run.trials for task in self.tasks if task.run)

    @property
    def seconds(self) -> float:
        return self._seconds

    @property
    def start_s(self) -> float:
        """About what a task's first turn takes."""
        return self._usual_turns()[0] or TURN_S

    def reserve(self, trials: int = 0, seconds: float = 0.0) -> None:
        """Keep these from the tasks, for the caller to use."""
        self._trials -= trials
        self._end -= seconds

    def step(self, task: Task) -> None:
        """Give it one turn."""
        begun = time.monotonic()
        try:
            task.run = task.run or self._start(task)
            task.run.budget.allow(self.trials_left, self._end_for(task))
            task.run.step()
            task.start_s = task.start_s or time.monotonic() - begun
        except (InputError, SearchFailed) as error:
            self._fail(task, error)
        self._idle_since = time.monotonic()

    def run_to_end(self, task: Task) -> None:
        while not (task.error or (task.run and task.run.ending)):
            self.step(task)
        self.conclude(task)

    def conclude(self, task: Task) -> None:
        """End its search, and re-measure its finalists."""
        is_open, task.is_over = not task.is_over, True
        if task.run and is_open:
            task.run.budget.allow(0, self._end_for(task))
            try:
                task.run.finish("seconds" if self.trials_left > 0 else "trials")
            except SearchFailed as error:
                self._fail(task, error)
            self._idle_since = time.monotonic()

    def finish(self) -> None:
        """Use what is left, and conclude each task. It fails only if all tasks do."""
        while task := self.next():
            self.step(task)
        for task in self.tasks:
            self.conclude(task)
        for task in self.tasks:
            if task.error and not any(each.result for each in self.tasks):
                raise task.error
            if task.error:
                warnings.warn(f"{task.job.label} was not tuned. {task.error}", stacklevel=2)

    def next(self) -> Task | None:
        """The task that should have the next turn, if any can use one."""
        waiting = [task for task in self.tasks if not (task.run or task.error or task.is_over)]
        if required := [task for task in waiting if task.required]:
            return required[0]
        turns = {task: task.run.turn_s for task in self.tasks if task.run and not task.run.ending}
        if self.trials_left > 0:
            left_s, (start_s, batch_s) = self.left_s, self._usual_turns()
            for task in waiting:
                # A start with no batch after it would gain nothing.
                if max(2 * task.guessed_turn_s, start_s + batch_s) < left_s:
                    turns[task] = max(task.guessed_turn_s, start_s + batch_s)
        able = [task for task in turns if task.calls > 0]
        if len(able) < 2:  # there is no need to measure any limit
            return next(iter(able), None)
        return max(able, key=lambda task: task.saving_s / turns[task])

    def _usual_turns(self) -> tuple[float, float]:
        """What a first turn and a batch have taken. Guesses alone would favour new tasks."""
        seen = [(task.start_s, task.run.turn_s) for task in self.tasks if task.run and task.calls]
        starts, batches = zip(*seen or [(0, 0)], strict=True)
        return median_low(starts), median_low(batches)

    def _start(self, task: Task) -> Run:
        job = task.job
        budget = Budget(job.trials or inf, job.seconds or inf, self._seconds, self._settles)
        budget.fair_s = min(budget.seconds, self._seconds / len(self.tasks))
        workers = job.workers
        if not (workers or job.cluster):
            workers = int(min(usable_cores(), max(1, self._trials), budget.trials))
        job = replace(job, workers=workers, started=self._idle_since)
        return self._cleanup.enter_context(Run(job, budget, task.on_trial))

    def _fail(self, task: Task, error: Exception) -> None:
        if task.run:
            task.run.close()
        task.run, task.error = None, error

    def _end_for(self, task: Task | None) -> float:
        """When it has to have ended, for the others to re-measure their finalists."""
        others = [each.run for each in self.tasks if each.run and each is not task]
        return self._end - sum(run.closing_s for run in others)
