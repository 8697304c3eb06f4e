"""The end of a run: which candidates are timed again, how long that takes, and which one wins."""

import time
from dataclasses import dataclass
from functools import cached_property
from math import inf

from autotune.measure.library_benchmark import library_can_compete
from autotune.measure.measurer import Measurer
from autotune.measure.remeasure import SHORT_CALL_S, Ranking, Remeasurement
from autotune.measure.timer import COLD_S, LEAST_ROUNDS, LONG_S, SAMPLE_S
from autotune.search.budget import FEWEST_ROUNDS, REMEASURE_SHARE, Budget
from autotune.search.history import History
from autotune.search.job import Job
from autotune.search.pool import Candidate, Times

LEADERS = 12
SLICED_LEADERS, SLICED_SHARE = 4, 0.3  # a slice misjudges by a few percent, so they get more time
GAP = 1.2  # a candidate this much slower than the leader cannot win on a second timing
LIBRARY_BENCHMARK_S = (0.4, 1.2)  # on one thread and on several, besides long calls
LIBRARY_SHARE, SLICED_LIBRARY_SHARE = 1 / 3, 1 / 6  # of the run, at most


@dataclass
class Finalists:
    job: Job
    budget: Budget
    history: History
    measurer: Measurer  # that of the trials, which may be a slice's
    default: str
    baseline: str

    def choose(self) -> dict[Candidate, float]:
        """The leaders, the log's best, the baselines, and a serial one beside threaded ones."""
        history, times, codes = self.history, self.history.times, self.measurer.codes
        ranked = [each for each in history.ranked() if each.schedule in codes]
        if not ranked:
            return {}
        best_s, baselines = times[ranked[0]], (self.default, self.baseline)
        distinct = {codes[each.schedule]: each for each in reversed(ranked)}
        leaders = [
            c for c in ranked if distinct[codes[c.schedule]] is c and times[c] <= GAP * best_s
        ]
        known = [c for c in ranked if c is history.logged_best or c.schedule in baselines]
        serial = [c for c in ranked if not c.analysis.parallel and best_s < SHORT_CALL_S]
        return {c: times[c] for c in leaders[: self._affordable_leaders()] + known + serial[:1]}

    def closing_s(self) -> float:
        """What it would take to end the run now."""
        finalists, whole = self.choose(), self.measurer.whole
        unbuilt = sum(each.schedule not in whole.codes for each in finalists)
        remeasure_s = self.budget.remeasure_s(self._round_s(finalists))
        return unbuilt * whole.build_s + remeasure_s + self.library_benchmark_s()

    def remeasure(self) -> Ranking:
        """Also confirms the times in the log."""
        finalists, whole, budget = self._checked(), self.measurer.whole, self.budget
        codes = {each.schedule: whole.codes[each.schedule] for each in finalists}
        threaded = {each.schedule for each in finalists if each.analysis.parallel}
        due_s = budget.remeasure_s(self._round_s(finalists))
        seconds = max(0, min(due_s, budget.left_s - self.library_benchmark_s()))
        ranking = Remeasurement(
            whole.worker_pool, codes, whole.timeout_s, self.default, self.baseline
        ).run(threaded, seconds)
        if self.is_sliced and not ranking.times:  # these at least were checked on the whole
            ranking = Ranking({each.schedule: time_s for each, time_s in finalists.items()})
        if ranking.times:
            self.history.confirm(ranking.times)
        return ranking

    def library_benchmark_s(self) -> float:
        """About how long timing the winner against BLAS takes, or 0 if that is not to be done."""
        if not self._meets_library:
            return 0
        is_threaded = self.job.workload.threads > 1
        round_s = (4 if is_threaded else 2) * self._best_s
        rounds_s = min(LEAST_ROUNDS * round_s, max(round_s, 3 * LONG_S))
        timing_s = max(LIBRARY_BENCHMARK_S[is_threaded], LIBRARY_BENCHMARK_S[0] + rounds_s)
        seconds = self.measurer.whole.build_s + timing_s
        share = SLICED_LIBRARY_SHARE if self.is_sliced else LIBRARY_SHARE
        return seconds if seconds < share * max(self.budget.fair_s, self.budget.spent_s) else 0

    def _checked(self) -> dict[Candidate, float]:
        """One that was timed on a slice takes part only if it passes on the whole, in time."""
        chosen, whole = self.choose(), self.measurer.whole
        finalists = {each.schedule: each for each in chosen}
        whole.deadline = time.monotonic() + self.budget.left_s - self._round_s(chosen)
        for schedule, failure in whole.build(list(finalists)):
            self.history.record(finalists[schedule], failure, "search")
        return {c: self.history.times[c] for c in chosen if c.schedule in whole.codes}

    def _affordable_leaders(self) -> int:
        run_s, call_s = self.budget.spent_s, self._best_s * sum(self._scales)
        if self.is_sliced:  # each has yet to be checked on the whole
            each_s = self.measurer.whole.build_s + 2 * call_s
            count = min(SLICED_LEADERS, SLICED_SHARE * run_s / each_s)
        else:
            count = REMEASURE_SHARE * run_s / (FEWEST_ROUNDS * call_s)
        return int(max(1, min(LEADERS, count)))

    def _round_s(self, finalists: Times) -> float:
        """A short call is repeated to fill a sample, and follows one that warms the caches."""
        calls = [scale * time_s for time_s in finalists.values() for scale in self._scales]
        return sum(max(SAMPLE_S, s) + s * (s < COLD_S) for s in calls)

    @property
    def _best_s(self) -> float:
        return min(self.history.times.values(), default=inf)

    @property
    def _scales(self) -> list[float]:
        return [sample.scale for sample in self.measurer.whole.worker_pool.timed]

    @property
    def is_sliced(self) -> bool:
        return self.measurer is not self.measurer.whole

    @cached_property
    def _meets_library(self) -> bool:
        job = self.job
        return not (job.cluster or job.cpu.gpu or job.is_part) and library_can_compete(job.workload)
