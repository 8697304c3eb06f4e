"""The tuning loop: the known schedules, then batches of candidates, then re-measurement."""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import exp, inf
from typing import Self

from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import require_runnable
from autotune.log.writer import Writer
from autotune.measure.index_inputs import index_inputs
from autotune.measure.library_benchmark import time_against_library
from autotune.measure.limits import moved_bytes
from autotune.measure.measurer import BYTES_A_SECOND, CLEAR_LOSS, Measurer, Outcome
from autotune.measure.outcome import Failure
from autotune.measure.samples import samples_of, unchecked_samples
from autotune.measure.sliced_measurer import SlicedMeasurer
from autotune.measure.slices import slice_of
from autotune.measure.worker_pool import WorkerPool
from autotune.search.budget import SMALLEST_BATCH, Budget
from autotune.search.finalists import Finalists
from autotune.search.history import History
from autotune.search.job import Ending, Job, Result
from autotune.search.other_kernels import logged_effects
from autotune.search.pool import Candidate, Draw, Pool
from autotune.search.progress import Progress
from autotune.search.strategies import STRATEGIES
from autotune.search.transfer import WarmStart, find_warm_start
from autotune.search.written import for_target, parsed_spaces, written_schedules
from space.errors import Error, InputError
from space.rules.analysis import Analysis
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.text import canonical

OnTrial = Callable[[Result], None]
Turns = Iterator[None]  # it pauses after each batch

WARM_UP_S = 10.0  # with less time left, importing the forest would cost more than it could gain
SLOW_SHARE = 0.02  # of the seconds. A named schedule whose check would take more is left out


class SearchFailed(Error):
    """No candidate passed."""


class Run:
    """The search for one workload, a batch at a time. Between batches its workers serve others."""

    def __init__(self, job: Job, budget: Budget, on_trial: OnTrial) -> None:
        with budget.turn(since=job.started), ExitStack() as stack:
            if not job.cluster:
                require_runnable(job.cpu)
            if job.crosscheck:
                job.crosscheck()
            self.job = job = replace(job, spaces=for_target(job.spaces, job.cpu))
            named = written_schedules(job.workload, for_target(job.schedules, job.cpu))
            spaces = parsed_spaces(job.spaces or generate_spaces(job.workload, job.cpu))
            seed = None if job.seed is None else int(job.seed)  # it refuses NumPy's integers
            if job.is_checked:
                samples = samples_of(job.definition, job.workload, job.timed)
            else:
                samples = unchecked_samples(job.workload, job.timed)
            log = stack.enter_context(Writer(job.db, COMPILER_VERSION))
            worker_pool = stack.enter_context(
                WorkerPool(
                    job.workload, job.cpu, job.workers, job.cluster, job.indices, samples, job.cold
                )
            )
            self.measurer = Measurer(worker_pool, job.timeout, budget.spare_s)  # or a slice's
            self.pool = Pool(spaces, self.analyse, not job.spaces, random.Random(seed))
            self.history = History(job, log, self.pool)
            self.strategy = STRATEGIES[job.strategy](self.pool)
            first = next(iter(spaces.values()))
            self.default = canonical(
                default_schedule(job.workload, job.cpu) if job.spaces else first.guess
            )
            self.baseline = self.default if job.baseline is None else canonical(job.baseline)
            self._cleanup = stack.pop_all()
        self.budget = budget
        self.on_trial = on_trial
        self.finalists = Finalists(
            job, budget, self.history, self.measurer, self.default, self.baseline
        )
        self.warm_start = WarmStart()
        self.progress = Progress()
        self.ending: Ending | None = None
        self.closing_s = 0.0  # what `finish` will take
        self._known_trials = 0  # those of the baselines
        self._final: Result | None = None
        self._turns = self.search(named)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.__exit__(*exception)  # type: ignore[arg-type]

    def close(self) -> None:
        self._cleanup.close()

    @property
    def trials(self) -> int:
        return self.history.added.total()

    @property
    def worker_pool(self) -> WorkerPool:
        """That of the trials."""
        return self.measurer.worker_pool

    @property
    def turn_s(self) -> float:
        return max(SMALLEST_BATCH * self.budget.trial_s, 0.01)

    @property
    def result(self) -> Result:
        return self._final or self.standing()

    def step(self) -> None:
        """Try one more batch, or find that the search has ended."""
        with self.budget.turn():
            if next(self._turns, "ended"):
                self.ending = self.why_ended()
            self.progress.note(self.trials, self.measurer.best_s)
            self.closing_s = self.finalists.closing_s()
        self.worker_pool.rest()

    def analyse(self, schedules: Sequence[str]) -> list[Analysis | Failure]:
        return self.worker_pool.analyse(schedules)

    def search(self, named: Mapping[str, str]) -> Turns:
        draws = self.pool.first_draws()
        firsts = self.pool.add(draws) if self.job.spaces else []
        if self.job.spaces and self.has_only_illegal_points():
            self.log_failed(int(min(len(self.pool.failed), self.budget.trials_left(0))))
            return
        self.try_baselines(None if self.job.spaces else draws[0])
        yield
        if self.next_batch_size():
            self.move_to_slice()
        side_by_side_s = self.measurer.build_s / self.worker_pool.size
        self.budget.learn(1, 0, side_by_side_s + self.measurer.timing_s)
        # A run that was stopped had no re-measurement, so its leaders may still win.
        leaders = [c for c in self.history.ranked()[:3] if c.schedule not in self.measurer.codes]
        yield from self.try_in_batches(leaders, "search")
        written = self.claim_new(list(named.values()))
        yield from self.try_in_batches(list(filter(self.is_affordable, written)), "named")
        seeds = []
        if self.next_batch_size():
            firsts += self.pool.add(draws)
            seeds = self.seeds() + self.still_waiting(firsts)
        while (count := self.next_batch_size()) and not self.has_settled:
            if self.pool.exhausted and not seeds:
                break
            self.try_proposals(seeds[:count], count)
            del seeds[:count]
            yield
        self.pool.waiting += seeds  # so that it does not count as exhausted

    @property
    def has_settled(self) -> bool:
        return self.budget.settles and self.progress.has_converged

    def why_ended(self) -> Ending:
        if self.pool.exhausted:
            return "exhausted"
        if self.budget.trials_left(self.trials) <= 0:
            return "trials"
        if self.has_settled:
            return "converged"
        return "seconds" if self.trials > self._known_trials else "no time"

    def has_only_illegal_points(self) -> bool:
        self.pool.top_up(1)
        return not self.pool.has_legal_points

    def try_baselines(self, default_draw: Draw | None) -> None:
        """Time the schedules that are in use with no deadline, so that nothing slower can win."""
        if not (default := self.known(self.default, default_draw)):
            raise Error(f"The rules wrote an illegal schedule, which is a bug:\n{self.default}")
        self.measurer.logged_anchor_s = self.history.time_of(self.default)
        self.measure(default, "default", meanwhile=self.find_warm_start)
        if self.baseline != self.default:
            self.measure(self.known(self.baseline), "named")
        if (best := self.history.logged_best) and best.schedule not in self.measurer.codes:
            self.measure([best], "search")
        self._known_trials = self.trials

    def try_written(self, schedules: list[str]) -> None:
        """Time these too, with no deadline."""
        with self.budget.turn():
            self.measurer.deadline = self.pool.deadline = inf
            texts = [
                s for s in dict.fromkeys(map(canonical, schedules)) if s not in self.measurer.codes
            ]
            self.measure([each for text in texts for each in self.known(text)], "named")
        self.worker_pool.rest()

    def move_to_slice(self) -> None:
        """If calls are long. Indices from data fit only the sizes that they were made for."""
        job, whole = self.job, self.measurer
        best = next((c for c in self.history.ranked() if c.schedule in whole.codes), None)
        if not best or index_inputs(job.workload.program):
            return
        call_s = self.history.times[best]
        if (part := slice_of(job.definition, job.workload, job.cpu, call_s)) is None:
            return
        # A kernel that streams arrays too large for the caches must not find its slice in them.
        moved = sum(moved_bytes(job.workload))
        streams = moved > max(job.cpu.l3, BYTES_A_SECOND * call_s)
        cold = dict.fromkeys(part.program.arguments, moved) if streams else job.cold
        whole.worker_pool.rest()
        try:
            slice_pool = WorkerPool(
                part, job.cpu, job.workers, job.cluster, cold=cold, slice_of=job.workload
            )
        except InputError:  # no memory is left for it
            return
        with ExitStack() as stack:
            measurer = SlicedMeasurer(whole, stack.enter_context(slice_pool))
            if measurer.calibrate(best.schedule, call_s):
                self.history.outrank_estimates(best.schedule)
                whole.worker_pool.keep_one()
                self.measurer = self.finalists.measurer = measurer
                self._cleanup.enter_context(stack.pop_all())

    def is_affordable(self, candidate: Candidate) -> bool:
        """Whether the rules expect its check to be short beside the run, or beside the best's."""
        best = next(iter(self.history.ranked()), None)
        if not best or self.measurer.best_s == inf:
            return True
        slowdown = exp(candidate.analysis.cost - best.analysis.cost)
        check_s = 2 * slowdown * self.measurer.call_s
        return slowdown < 2 * CLEAR_LOSS or check_s < SLOW_SHARE * self.budget.seconds

    def known(self, schedule: str, draw: Draw | None = None) -> list[Candidate]:
        found = self.history.find(schedule)
        return [found] if found else self.pool.claim({schedule: draw})

    def find_warm_start(self) -> None:
        if self.job.strategy != "random":
            self.warm_start = find_warm_start(self.job, self.pool)
            self.strategy.effects = logged_effects(self.job)

    def seeds(self) -> list[Candidate]:
        """The winners of similar workloads. Their other trials go to the model."""
        self.strategy.hints = self.warm_start.hints(self.analyse)
        refitted = self.pool.add(self.warm_start.draws)
        written = [c for c in self.claim_new(self.warm_start.schedules) if c.analysis.sensible]
        return written[:1] + self.still_waiting(refitted) + written[1:]

    def still_waiting(self, candidates: list[Candidate]) -> list[Candidate]:
        """Takes those that no schedule claimed since then has displaced."""
        return self.pool.take([each for each in candidates if each in self.pool.waiting])

    def claim_new(self, schedules: list[str]) -> list[Candidate]:
        return self.pool.claim({s: None for s in schedules if not self.history.knows(s)})

    def try_in_batches(self, candidates: list[Candidate], origin: str) -> Turns:
        waiting = list(candidates)
        while waiting and (count := self.next_batch_size()):
            start = time.monotonic()
            made = self.measure(waiting[:count], origin)
            self.budget.learn(made, 0, time.monotonic() - start)
            del waiting[:count]
            yield

    def try_proposals(self, batch: list[Candidate], count: int) -> None:
        """The strategy fills the batch up to `count`."""
        start = time.monotonic()
        if len(batch) < count:
            batch += self.strategy.propose(
                self.history.times, count - len(batch), self.budget.draws
            )
        choosing_s = time.monotonic() - start
        goes_on = not self.budget.settles and count < self.budget.trials_left(self.trials)
        roomy = goes_on and self.measurer.deadline - start > WARM_UP_S
        made = self.measure(batch, "search", self.strategy.warm_up if roomy else lambda: None)
        self.budget.learn(made, choosing_s, time.monotonic() - start - choosing_s)
        # Points that failed in analysis must not use up the trials while good ones wait.
        self.log_failed(min(self.next_batch_size(), 1 if batch else count))
        for forgotten in self.history.trim(self.finalists.choose()):
            self.measurer.codes.pop(forgotten.schedule, None)

    def measure(
        self, batch: list[Candidate], origin: str, meanwhile: Callable[[], None] = lambda: None
    ) -> int:
        """Returns how many there was time for."""
        candidates = {each.schedule: each for each in batch}
        outcomes, standings, before = list[tuple[str, Outcome]](), [], self.trials
        try:
            outcomes += self.measurer.measure(list(candidates), meanwhile)
        finally:
            with self.history.together():
                for schedule, outcome in outcomes:
                    self.history.record(candidates[schedule], outcome, origin)
                    standings.append(self.standing())
        self.budget.shared_trials -= self.trials - before
        for standing in standings:
            self.on_trial(standing)
        return len(outcomes)

    def log_failed(self, count: int) -> None:
        for schedule in list(self.pool.failed)[:count]:
            self.history.log(schedule, self.pool.failed.pop(schedule), "search")
            self.budget.shared_trials -= 1
            self.on_trial(self.standing())

    def next_batch_size(self) -> int:
        """0 once a budget is spent. Also sets the deadline, leaving time to re-measure."""
        left_s = self.budget.left_s - self.finalists.closing_s()
        self.pool.deadline = self.measurer.deadline = time.monotonic() + left_s
        return self.budget.next_batch(self.trials, self.worker_pool.size, left_s)

    def finish(self, spent: Ending) -> None:
        """`spent` is the shared budget that has run out, if the search is still under way."""
        job, self.closing_s = self.job, 0
        has_searched = self.trials > self._known_trials
        self.ending = self.ending or (spent if has_searched or spent == "trials" else "no time")
        with self.budget.turn():
            self._final = result = self.remeasured()
            _, cases = self.measurer.whole.worker_pool.setup.samples[0]
            cases = cases[-1:]  # the winner has passed them all
            self.close()
            if 0 < self.finalists.library_benchmark_s() < 2 * self.budget.left_s:
                speedup = time_against_library(job.definition, job.workload, job.cpu, job.db, cases)
                result = replace(result, library_speedup=speedup)
        self._final = replace(result, wall_s=self.budget.spent_s)

    def remeasured(self) -> Result:
        self.require_a_pass()
        ranking = self.finalists.remeasure()
        if not (times := ranking.times):
            return self.standing()
        winner = min(times, key=times.__getitem__)
        return replace(
            self.standing(),
            schedule=winner,
            time_s=times[winner],
            default_time_s=times.get(self.default),
            baseline_time_s=times.get(self.baseline),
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
            trials=self.trials,
            failures=self.history.failures,
            wall_s=self.budget.spent_s,
            exhausted=self.pool.exhausted,
            model_s=self.budget.model_s,
            slice=dict(self.worker_pool.workload.sizes) if self.finalists.is_sliced else None,
            ending=self.ending,
        )

    def require_a_pass(self) -> None:
        """The default's passing does not excuse a user's space in which nothing did."""
        history, errors = self.history, self.history.first_errors
        space_passed = history.added["search", "ok"] or any(c.draw for c in history.ranked())
        space_failed = self.job.spaces and "search" in errors and not space_passed
        if self.finalists.choose() and not space_failed:
            return
        if not errors:
            raise SearchFailed(
                "No candidate passed: the log holds every schedule of the spaces as illegal."
            )
        counts = ", ".join(f"{count} {status}" for status, count in history.failures.items())
        first = errors.get("search") or next(iter(errors.values()))
        raise SearchFailed(f"No candidate passed: {counts}. The first failure:\n{first}")
