"""Tuning by parts: each distinct part of a program is searched and logged as a kernel of its own.

First it is measured which neighbours should fuse. Then the parts share the budget by expected gain.
Their winners are joined into one schedule, which is checked and timed against the default.
A long program is spared that if it would take too much of a shared budget.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from autotune.log import reader
from autotune.search.job import Ending, Job, Result
from autotune.search.part_jobs import FUSING_TRIALS, PartJobs
from autotune.search.scheduler import Scheduler, Task
from autotune.search.written import for_target
from space.rules.cuts import LONG_RUN
from space.rules.spaces import fused_guess

FEWEST_TRIALS = 8  # a smaller budget goes to the whole
FUSING_SHARE = 0.25  # of the budget, at most, for timing neighbours fused and apart
WHOLE_S = 0.25  # for each part: a guess at setting the whole up, and compiling it twice
WHOLE_SHARE = 0.2  # of its seconds, at most, for that

AddTask = Callable[[Job, float, float], Task]  # with its calls, and the time of one


class PartedSearch:
    def __init__(self, parts: PartJobs) -> None:
        self.parts, self.job = parts, parts.job
        self.tasks: list[Task] = []  # the pairs' and the parts'
        self._fractions: dict[Task, float] = {}  # of the program's time, for each part's task
        self._joined: str | None = None  # once it is closed

    @staticmethod
    def of(job: Job) -> "PartedSearch | None":
        """None for a job that is searched as a whole."""
        if job.spaces or job.cpu.gpu or job.budget[0] < FEWEST_TRIALS:
            return None
        return PartedSearch(parts) if (parts := PartJobs(job)).are_worthwhile else None

    def open(self, scheduler: Scheduler, whole: Task, weight: float, add: AddTask) -> None:
        """Time the whole if that is due. From then on its parts take its turns.

        `weight` is its share of the time of all that the scheduler tunes.
        """
        if not whole.time_s or self._is_timed_whole(weight * scheduler.seconds):
            self._time_whole(scheduler, whole)
        elif self.job.crosscheck:
            self.job.crosscheck()
        calls, call_s, whole.calls = whole.calls, whole.call_s, 0
        if whole.error:
            return
        share = FUSING_SHARE * weight
        end, most = time.monotonic() + share * scheduler.left_s, share * scheduler.trials_left
        for pair in self.parts.pairs():
            if time.monotonic() + scheduler.start_s >= end or self.trials + FUSING_TRIALS > most:
                break
            self.tasks.append(scheduler.add(pair, on_trial=whole.on_trial))
            scheduler.run_to_end(self.tasks[-1])
        begun = time.monotonic()
        shares = self.parts.shares(just_fused={task.job.key for task in self.tasks})
        scheduler.reserve(seconds=time.monotonic() - begun)  # joining their winners takes as long
        for part in shares:
            self.tasks.append(add(part.job, calls * part.count, call_s * part.fraction))
            self._fractions[self.tasks[-1]] = part.count * part.fraction
        if not whole.run:
            scheduler.conclude(whole)

    def close(self, scheduler: Scheduler, whole: Task) -> None:
        """End the parts' searches, and time the whole with their winners."""
        for task in self.tasks:
            scheduler.conclude(task)
        self._joined = self.parts.records.schedule(self.parts.records.choices())
        if whole.run:
            whole.run.try_written([self._joined, *self._others])

    @property
    def trials(self) -> int:
        return sum([task.result.trials for task in self.tasks if task.result])

    def result(self, whole: Task) -> Result | None:
        """The whole's, with the parts' trials counted in. Only the parts say why it ended."""
        parts = [task.result for task in self._fractions if task.result]
        pairs = [task.result for task in self.tasks if task.result and task not in self._fractions]
        if whole.error or not (whole.result or whole.is_over):
            return None
        own = whole.result or self._estimate(whole)
        result = own.counting([*[replace(each, ending=None) for each in (own, *pairs)], *parts])
        if whole.result and not whole.result.ending:
            return replace(result, ending=None)
        ending: Ending = own.counting(parts).ending or "no time"
        if ending == "no time" and result.trials >= self.job.budget[0]:
            ending = "trials"
        return replace(result, ending=ending, exhausted=ending == "exhausted")

    def _estimate(self, whole: Task) -> Result:
        """For a program that was not timed whole: its time in use, less what its parts gained."""
        saved = 0.0
        for task, fraction in self._fractions.items():
            if (part := task.result) and part.time_s and part.baseline_time_s:
                saved += fraction * (1 - part.time_s / part.baseline_time_s)
        workload, call_s = self.job.workload, whole.call_s
        return Result(
            self._joined,
            (1 - saved) * call_s,
            call_s,
            workload.operations,
            workload.threads,
            baseline_time_s=call_s,
        )

    def _is_timed_whole(self, seconds: float) -> bool:
        """Calls take the parts' winners without that, unless the whole has a record to beat."""
        job = self.job
        if self._is_short or job.schedules:
            return True
        is_affordable = WHOLE_S * len(self.parts.records.guess) < WHOLE_SHARE * seconds
        return is_affordable or bool(reader.serving(job.db, job.key, job.workload))

    def _time_whole(self, scheduler: Scheduler, whole: Task) -> None:
        """It only times what it is given, so it needs no warm start.

        Through a long program, references are slow and their bounds grow until anything passes.
        So there only its parts are checked.
        """
        is_checked = self._is_short or bool(self.job.schedules)
        whole.job = replace(self.job, strategy="random", is_checked=is_checked)
        scheduler.step(whole)
        if whole.run:
            # Each of the last schedules takes about as long to compile and time as the default did.
            count, measurer = 1 + len(self._others), whole.run.measurer
            whole.run.closing_s += (count + 1) * (measurer.build_s + measurer.timing_s)
            scheduler.reserve(count)

    @property
    def _is_short(self) -> bool:
        return len(self.job.workload.program.stages) <= LONG_RUN

    @cached_property
    def _others(self) -> list[str]:
        """The user's schedules, and all parts fused, unless a pair is that or it is too long."""
        named = for_target(self.job.schedules, self.job.cpu).values()
        fuses = self._is_short and len(self.parts.records.guess) > 2
        return [*named, fused_guess(self.job.workload, self.job.cpu)] if fuses else [*named]
