"""The tuning loop: the known schedules, then batches of candidates, then re-measurement."""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from math import inf

from threadpoolctl import threadpool_limits

from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import require_runnable
from autotune.log.writer import Writer
from autotune.measure.library_benchmark import library_can_compete, time_against_library
from autotune.measure.measurer import Measurer
from autotune.measure.remeasure import Remeasurement
from autotune.measure.samples import samples_of
from autotune.measure.worker_pool import WorkerPool
from autotune.search.budget import Budget
from autotune.search.finalists import choose_finalists, round_seconds
from autotune.search.history import History
from autotune.search.job import Job, Result
from autotune.search.pool import Candidate, Pool
from autotune.search.strategies import STRATEGIES
from autotune.search.transfer import WarmStart, find_warm_start
from autotune.search.written import for_target, parsed_spaces, written_schedules
from autotune.system.boundary import boundary
from autotune.system.resources import usable_cores, visible_cores
from space.errors import Error
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.text import canonical

__all__ = ["Interrupted", "Job", "Result", "SearchFailed", "tune"]

OnTrial = Callable[[Result], None]

WARM_UP_S = 4.0  # with less time left, importing the model would cost more than it could gain
LIBRARY_BENCHMARK_S = (0.6, 1.5)  # on one thread and on several, besides this many calls
LIBRARY_CALLS = 25


class SearchFailed(Error):
    """No candidate passed."""


class Interrupted(KeyboardInterrupt):
    def __init__(self, result: Result) -> None:
        self.result = result


@boundary
def tune(job: Job, on_trial: OnTrial = lambda result: None) -> Result:
    """Search, log each trial and time the finalists again. `on_trial` is told of each trial."""
    # Under a CPU quota, the threads of the BLAS that computes the references would use it all up.
    with threadpool_limits(usable_cores()) if usable_cores() < visible_cores() else nullcontext():
        return _tune(job, on_trial)


def _tune(job: Job, on_trial: OnTrial) -> Result:
    if not job.cluster:
        require_runnable(job.cpu)
    if job.crosscheck:
        job.crosscheck()
    job = replace(job, spaces=for_target(job.spaces, job.cpu))
    named = written_schedules(job.workload, for_target(job.schedules, job.cpu))
    spaces = parsed_spaces(job.spaces or generate_spaces(job.workload, job.cpu))
    rng = random.Random(None if job.seed is None else int(job.seed))  # it refuses NumPy's integers
    workers = job.workers or (None if job.cluster else int(min(usable_cores(), job.budget[0])))
    samples = samples_of(job.definition, job.workload, job.timed)
    with (
        Writer(job.db, COMPILER_VERSION) as log,
        WorkerPool(
            job.workload, job.cpu, workers, job.cluster, job.indices, samples
        ) as worker_pool,
    ):
        pool = Pool(spaces, worker_pool.analyse, not job.spaces, rng)
        run = _Run(job, pool, History(job, log, pool), worker_pool, on_trial)
        try:
            run.search(named)
            result = run.finish()
        except KeyboardInterrupt:
            raise Interrupted(run.standing()) from None
    return _with_library_speedup(job, result) if run.library_benchmark_s() else result


def _with_library_speedup(job: Job, result: Result) -> Result:
    try:
        speedup = time_against_library(job.definition, job.workload, job.cpu, job.db)
    except KeyboardInterrupt:
        raise Interrupted(result) from None
    return replace(result, library_speedup=speedup, wall_s=time.monotonic() - job.started)


class _Run:
    def __init__(
        self, job: Job, pool: Pool, history: History, worker_pool: WorkerPool, on_trial: OnTrial
    ) -> None:
        self.job = job
        self.pool = pool
        self.history = history
        self.worker_pool = worker_pool
        self.on_trial = on_trial
        self.budget = Budget(job)
        self.scales = [sample.scale for sample in worker_pool.timed]
        self.measurer = Measurer(worker_pool, job.timeout, self.budget.spare_s)
        self.strategy = STRATEGIES[job.strategy](pool)
        self.default = canonical(default_schedule(job.workload, job.cpu))
        self.warm_start = WarmStart()
        self.meets_library = not (job.cluster or job.cpu.gpu) and library_can_compete(job.workload)

    def search(self, named: Mapping[str, str]) -> None:
        firsts = self.pool.add(self.pool.first_draws())
        if self.job.spaces and self.has_only_illegal_points():
            self.log_failed(int(min(len(self.pool.failed), self.budget.trials)))
            return
        self.try_baselines()
        # A run that was stopped had no re-measurement, so its leaders may still win.
        leaders = self.history.ranked()[:3]
        self.try_in_batches([c for c in leaders if c.schedule not in self.measurer.codes], "search")
        self.try_in_batches(self.claim_new(list(named.values())), "named")
        self.try_in_batches(self.seeds() + self.still_waiting(firsts), "search")
        while (count := self.next_batch_size()) and not self.pool.exhausted:
            self.try_proposals(count)

    def has_only_illegal_points(self) -> bool:
        self.pool.top_up(1)
        return not self.pool.has_legal_points

    def try_baselines(self) -> None:
        """Time the default and the log's best with no deadline, so that nothing slower can win."""
        known = self.history.find(self.default)
        default = [known] if known else self.pool.claim({self.default: None})
        if not default:
            raise Error(f"The rules wrote an illegal schedule, which is a bug:\n{self.default}")
        self.measurer.logged_anchor_s = self.history.time_of(self.default)
        self.measure(default, "default", meanwhile=self.find_warm_start)
        if self.history.logged_best and self.history.logged_best.schedule != self.default:
            self.measure([self.history.logged_best], "search")

    def find_warm_start(self) -> None:
        if self.job.strategy != "random":
            self.warm_start = find_warm_start(self.job, self.pool)

    def seeds(self) -> list[Candidate]:
        """The winners of similar workloads. Their other trials go to the model."""
        if not self.next_batch_size():
            return []
        self.strategy.hints = self.warm_start.hints(self.worker_pool.analyse)
        refitted = self.pool.add(self.warm_start.draws)
        written = [c for c in self.claim_new(self.warm_start.schedules) if c.analysis.sensible]
        return written[:1] + self.still_waiting(refitted) + written[1:]

    def still_waiting(self, candidates: list[Candidate]) -> list[Candidate]:
        """Takes those that no schedule claimed since then has displaced."""
        return self.pool.take([each for each in candidates if each in self.pool.waiting])

    def claim_new(self, schedules: list[str]) -> list[Candidate]:
        return self.pool.claim({s: None for s in schedules if not self.history.knows(s)})

    def try_in_batches(self, candidates: list[Candidate], origin: str) -> None:
        waiting = list(candidates)
        while waiting and (count := self.next_batch_size()):
            self.measure(waiting[:count], origin)
            del waiting[:count]

    def try_proposals(self, count: int) -> None:
        start = time.monotonic()
        batch = self.strategy.propose(self.history.times, count, self.budget.draws)
        choosing_s = time.monotonic() - start
        goes_on = self.history.added.total() + count < self.budget.trials
        roomy = goes_on and self.measurer.deadline - start > WARM_UP_S
        self.measure(batch, "search", self.strategy.warm_up if roomy else lambda: None, choosing_s)
        # Points that failed in analysis must not use up the trials while good ones wait.
        self.log_failed(min(self.next_batch_size(), 1 if batch else count))
        for forgotten in self.history.trim(self.finalists()):
            self.measurer.codes.pop(forgotten.schedule, None)

    def measure(
        self,
        batch: list[Candidate],
        origin: str,
        meanwhile: Callable[[], None] = lambda: None,
        choosing_s: float = 0,
    ) -> None:
        start, candidates = time.monotonic(), {each.schedule: each for each in batch}
        for schedule, outcome in self.measurer.measure(list(candidates), meanwhile):
            self.history.record(candidates[schedule], outcome, origin)
            self.on_trial(self.standing())
        self.budget.learn(len(batch), choosing_s, time.monotonic() - start)

    def log_failed(self, count: int) -> None:
        for schedule in list(self.pool.failed)[:count]:
            self.history.log(schedule, self.pool.failed.pop(schedule), "search")
            self.on_trial(self.standing())

    def next_batch_size(self) -> int:
        """0 once a budget is spent. Also sets the deadline, leaving time to re-measure."""
        self.budget.epilogue_s = self.library_benchmark_s()
        self.measurer.deadline = self.budget.deadline(round_seconds(self.finalists(), self.scales))
        self.pool.deadline = self.measurer.deadline
        done = self.history.added.total()
        return self.budget.next_batch(done, self.worker_pool.size, self.measurer.deadline)

    def finalists(self) -> dict[Candidate, float]:
        codes = self.measurer.codes
        return choose_finalists(self.history, codes, self.default, self.budget.seconds, self.scales)

    def library_benchmark_s(self) -> float:
        """About how long timing the winner against BLAS takes, or 0 if that is not to be done."""
        if not self.meets_library:
            return 0
        call_s = min(self.history.times.values(), default=inf)
        seconds = LIBRARY_BENCHMARK_S[self.job.workload.threads > 1] + LIBRARY_CALLS * call_s
        return seconds if seconds < self.budget.seconds / 3 else 0

    def finish(self) -> Result:
        self.require_a_pass()
        finalists = self.finalists()
        codes = {each.schedule: self.measurer.codes[each.schedule] for each in finalists}
        threaded = {each.schedule for each in finalists if each.analysis.parallel}
        seconds = self.budget.remeasure_s(round_seconds(finalists, self.scales))
        timing = Remeasurement(self.worker_pool, codes, self.measurer.timeout_s, self.default)
        ranking = timing.run(threaded, seconds)
        if not (times := ranking.times):
            return self.standing()
        self.history.confirm(times)
        winner = min(times, key=times.__getitem__)
        return replace(
            self.standing(),
            schedule=winner,
            time_s=times[winner],
            default_time_s=times.get(self.default),
            doubt=ranking.doubt,
        )

    def standing(self) -> Result:
        best = next(iter(self.history.ranked()), None)
        default_time_s = self.history.time_of(self.default)
        return Result(
            schedule=best.schedule if best else None,
            time_s=self.history.times[best] if best else None,
            default_time_s=default_time_s if default_time_s < inf else None,
            operations=self.job.workload.operations,
            threads=self.job.workload.threads,
            trials=self.history.added.total(),
            failures=self.history.failures,
            wall_s=self.budget.elapsed_s,
            exhausted=self.pool.exhausted,
            model_s=self.budget.model_s,
        )

    def require_a_pass(self) -> None:
        """The default's passing does not excuse a user's space in which nothing did."""
        history, errors = self.history, self.history.first_errors
        space_passed = history.added["search", "ok"] or any(c.draw for c in history.ranked())
        if self.finalists() and not (self.job.spaces and "search" in errors and not space_passed):
            return
        if not errors:
            raise SearchFailed(
                "No candidate passed: the log holds every schedule of the spaces as illegal."
            )
        counts = ", ".join(f"{count} {status}" for status, count in history.failures.items())
        first = errors.get("search") or next(iter(errors.values()))
        raise SearchFailed(f"No candidate passed: {counts}. The first failure:\n{first}")
