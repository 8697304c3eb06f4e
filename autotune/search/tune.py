"""The tuning loop: the known schedules, then batch after batch of candidates, then a final."""

import importlib
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf

from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import require_runnable
from autotune.log.writer import Writer
from autotune.measure.crew import Crew
from autotune.measure.judge import Judge
from autotune.search.history import History
from autotune.search.job import Job, Result
from autotune.search.pool import Candidate, Pool
from autotune.search.strategies import INITIAL_TRIALS, STRATEGIES
from autotune.search.written import parsed_spaces, written_schedules
from space.errors import Error
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.text import canonical

__all__ = ["Interrupted", "Job", "Result", "SearchFailed", "tune"]

Watch = Callable[[Result], None]

# A larger batch leaves cores idle less often, and a smaller one learns sooner.
BATCH_PER_WORKER = 4
SMALLEST_BATCH = 8
FINALISTS = 8
FINALIST_GAP = 1.2  # a candidate this much slower than the leader cannot win on a second timing
FINAL_ROUNDS = 100
FINAL_SHARE = 0.06  # of the run's time, at most, unless three rounds take longer


class SearchFailed(Error):
    """No candidate passed."""


class Interrupted(KeyboardInterrupt):
    def __init__(self, result: Result) -> None:
        self.result = result


def tune(job: Job, watch: Watch = lambda result: None) -> Result:
    """Search, log each trial and time the finalists again. `watch` is told of each trial."""
    require_runnable(job.cpu)
    named = written_schedules(job.workload, job.schedules)
    spaces = parsed_spaces(job.spaces or generate_spaces(job.workload, job.cpu))
    rng = random.Random(None if job.seed is None else int(job.seed))  # it refuses NumPy's integers
    pool = Pool(job.workload, job.cpu, spaces, not job.spaces, rng)
    with Writer(job.db, COMPILER_VERSION) as log, Crew(job.workload, job.cpu, job.workers) as crew:
        run = _Run(job, pool, History(job, log, pool), crew, watch)
        try:
            run.search(named)
            return run.finish()
        except KeyboardInterrupt:
            raise Interrupted(run.standing()) from None


class _Run:
    def __init__(self, job: Job, pool: Pool, history: History, crew: Crew, watch: Watch) -> None:
        self.job = job
        self.pool = pool
        self.history = history
        self.judge = Judge(crew, job.timeout)
        self.strategy = STRATEGIES[job.strategy](pool)
        self.watch = watch
        self.batch_size = max(SMALLEST_BATCH, BATCH_PER_WORKER * crew.size)
        self.most_trials, self.most_seconds = job.budget
        self.default = canonical(default_schedule(job.workload, job.cpu))
        self.trial_seconds = 0.0  # of wall time for each candidate of the latest batch

    def search(self, named: Mapping[str, str]) -> None:
        firsts = self.pool.add_first_points()
        if self.job.spaces and self.has_only_illegal_points():
            self.log_illegal(int(min(len(self.pool.illegal), self.most_trials)))
            return
        default, *others = (self.claim(text) for text in (self.default, *named.values()))
        # These two have no deadline. A final without them could crown something slower.
        self.measure([default], "default", self.import_model)
        if self.history.champion and self.history.champion.schedule != self.default:
            self.measure([self.history.champion], "search")
        # A run that was stopped had no final, so its leaders are still in the race.
        leaders = self.history.ranked()[:3]
        firsts = self.pool.take([c for c in firsts if c in self.pool.waiting])
        self.try_in_batches([c for c in leaders if c.schedule not in self.judge.codes], "search")
        self.try_in_batches([c for c in others if not self.history.find(c.schedule)], "named")
        self.try_in_batches(firsts, "search")

        while (count := self.next_batch_size()) and not self.pool.exhausted:
            batch = self.strategy.propose(self.history.times, count)
            start = time.monotonic()
            self.measure(batch, "search", self.prepare)
            self.trial_seconds = (time.monotonic() - start) / max(1, len(batch))
            # Illegal points must not use up the trials while legal ones wait.
            self.log_illegal(min(self.next_batch_size(), 1 if batch else count))

    def finish(self) -> Result:
        self.require_a_pass()
        finalists = self.finalists()
        threaded = {each.schedule for each in finalists if each.analysis.parallel}
        schedules = [each.schedule for each in finalists]
        times = self.judge.confirm(schedules, threaded, self.final_seconds())
        if not times:
            return self.standing()
        self.history.confirm(times)
        winner = min(times, key=times.__getitem__)
        default_time_s = times.get(self.default)
        return replace(
            self.standing(), schedule=winner, time_s=times[winner], default_time_s=default_time_s
        )

    def standing(self) -> Result:
        times = self.history.times
        best = next(iter(self.history.ranked()), None)
        default = self.history.find(self.default)
        return Result(
            schedule=best.schedule if best else None,
            time_s=times[best] if best else None,
            default_time_s=times[default] if default and times[default] < inf else None,
            operations=self.job.workload.program.operations,
            threads=self.job.workload.threads,
            trials=len(self.history.added),
            failures=self.history.failures,
            wall_s=self.elapsed(),
            exhausted=self.pool.exhausted,
        )

    def claim(self, schedule: str) -> Candidate:
        candidate = self.history.find(schedule) or self.pool.claim(schedule)
        if candidate is None:
            raise Error(f"The rules wrote an illegal schedule, which is a bug:\n{schedule}")
        return candidate

    def has_only_illegal_points(self) -> bool:
        self.pool.add_random(0, until_waiting=1)
        return not self.pool.has_legal_points

    def import_model(self) -> None:
        """It takes a second, which passes unnoticed beside the first compile."""
        trials = self.most_trials + len(self.history.times)
        if self.job.strategy == "bayes" and trials > INITIAL_TRIALS:
            importlib.import_module("autotune.search.surrogate")

    def prepare(self) -> None:
        self.strategy.prepare(self.history.times, self.batch_size)

    def try_in_batches(self, candidates: list[Candidate], origin: str) -> None:
        waiting = list({candidate.schedule: candidate for candidate in candidates}.values())
        while waiting and (count := self.next_batch_size()):
            self.measure(waiting[:count], origin, self.prepare)
            del waiting[:count]

    def measure(
        self, batch: list[Candidate], origin: str, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        candidates = {candidate.schedule: candidate for candidate in batch}
        for schedule, outcome in self.judge.measure(list(candidates), meanwhile):
            self.history.record(candidates[schedule], outcome, origin)
            self.watch(self.standing())

    def log_illegal(self, count: int) -> None:
        for illegal in self.pool.illegal[:count]:
            self.history.record_illegal(illegal.schedule, illegal.error)
            self.watch(self.standing())
        del self.pool.illegal[:count]

    def next_batch_size(self) -> int:
        """0 once a budget is spent. Also sets the deadline, leaving time for the final."""
        # The final is followed by a shorter one with pauses, and may need a new child first.
        reserve = 1.25 * max(self.final_seconds(), 4 * self.round_seconds())
        reserve += min(1.5, 0.2 * self.most_seconds)
        deadline = self.job.started + self.most_seconds - reserve
        self.judge.deadline = self.pool.deadline = deadline
        seconds_left = max(0, deadline - time.monotonic())
        # A batch that is cut short while it compiles is lost whole, so the last ones shrink.
        fitting = seconds_left / max(1.2 * self.trial_seconds, 0.001)
        return int(min(self.batch_size, self.most_trials - len(self.history.added), fitting))

    def finalists(self) -> list[Candidate]:
        """The leaders, the log's best, the default, and a serial rival for threaded ones."""
        times, codes = self.history.times, self.judge.codes
        ranked = [each for each in self.history.ranked() if each.schedule in codes]
        distinct = {codes[each.schedule]: each for each in reversed(ranked)}
        leaders = [
            each
            for each in ranked
            if distinct[codes[each.schedule]] is each
            and times[each] <= FINALIST_GAP * times[ranked[0]]
        ]
        serial = [each for each in ranked if not each.analysis.parallel]
        known = [c for c in ranked if c is self.history.champion or c.schedule == self.default]
        return list(dict.fromkeys(leaders[:FINALISTS] + known + serial[:1]))

    def round_seconds(self) -> float:
        return sum(max(0.001, self.history.times[each]) for each in self.finalists())

    def final_seconds(self) -> float:
        whole = self.most_seconds if self.most_seconds < inf else self.elapsed()
        return min(FINAL_ROUNDS * self.round_seconds(), FINAL_SHARE * whole)

    def require_a_pass(self) -> None:
        """The default's passing does not excuse a user's space in which nothing did."""
        added = self.history.added
        searched = [trial for trial in added if trial.origin == "search"]
        space_passed = any(each.space is not None for each in self.history.ranked())
        space_failed = self.job.spaces and not space_passed and searched
        if self.finalists() and not (space_failed and all(t.status != "ok" for t in searched)):
            return
        counts = ", ".join(f"{count} {status}" for status, count in self.history.failures.items())
        errors = [trial.error for trial in searched + added if trial.error]
        raise SearchFailed(
            f"No candidate passed: {counts}. The first failure:\n{errors[0]}"
            if errors
            else "No candidate passed: the log holds every schedule of the spaces as illegal."
        )

    def elapsed(self) -> float:
        return time.monotonic() - self.job.started
