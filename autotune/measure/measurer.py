"""The measurer: gives each schedule a time or a failure, a batch at a time."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from math import inf
from statistics import median

from autotune.measure.outcome import Built, Failure
from autotune.measure.timer import HURRY_S, steady_times
from autotune.measure.worker import Worker
from autotune.measure.worker_pool import Use, WorkerPool

Outcome = float | Failure  # seconds for a call

COMPILE_S = 30.0
FIRST_CALLS_S = 600.0  # nothing is known yet of how long a call should take
CALLS_S = 5.0  # afterwards: this long, plus this many of the incumbent's calls
CALLS = 100
CHECKS = 4  # and this many times what the first check took
ANCHOR_S = 0.02
LONG_CALL_S = 0.05  # the check's own calls time one that is longer well enough for an anchor
DRIFT = 1.5  # how far a machine's speed strays from one run to the next
# The check's calls are enough to dismiss a candidate this many times slower than the incumbent,
# unless they were so short that waiting for a core could explain it.
CLEAR_LOSS = 5.0
CLEAR_LOSS_S = 0.02
MARGIN = 0.985  # a smaller win is not worth a change of incumbent
LUCK = 0.92  # the best of a batch of equals may seem this much faster
LARGEST_GROUP = 12
# Kernels that stream their arguments faster than this compete for the shared cache and memory.
# Side by side, a transpose's ratios were off by up to 30%, and a matrix product's by 2%.
BYTES_A_SECOND = 2.5e9


@dataclass(frozen=True)
class Timed:
    code: bytes
    time_s: float


class Measurer:
    """A batch is first compiled and checked on every core, and only then timed.

    So nothing but other timings runs beside a timing, and each of those has its own cores.
    """

    def __init__(
        self, worker_pool: WorkerPool, timeout: float | None = None, spare_s: float = inf
    ) -> None:
        """`spare_s` is the most that the run can afford to lose to one very slow candidate."""
        self.deadline = inf  # on the monotonic clock; what is unfinished then has no outcome
        self.codes: dict[str, bytes] = {}  # of the schedules that passed, until they are deleted
        self.logged_anchor_s = inf  # the first code's time in the log, so that runs compare
        self.worker_pool = worker_pool
        self._timeout = timeout
        self._spare_s = spare_s
        self._first_check_s = 0.0
        self._builds_s: deque[float] = deque(maxlen=9)  # of the latest compiles with their checks
        self._known: list[Timed] = []  # the incumbent and, while it is new, its predecessor
        self._outcomes: dict[int, Outcome] = {}  # by the code's hash: identical code is timed once

    @property
    def whole(self) -> "Measurer":
        """The one that measures at full size."""
        return self

    @property
    def timeout_s(self) -> float:
        if self._timeout or not self._known:
            return self._timeout or FIRST_CALLS_S
        usual_s = min(CALLS_S + CALLS * self.call_s, self._spare_s)
        return usual_s + CHECKS * self._first_check_s

    @property
    def best_s(self) -> float:
        """The incumbent's time. A small lead counts once the next batch has cleared it of luck."""
        if not self._known:
            return inf
        new_s, proven_s = self._known[0].time_s, self._known[-1].time_s
        return new_s if new_s < LUCK * proven_s else proven_s

    @property
    def build_s(self) -> float:
        """What it usually takes to compile and check a candidate."""
        return median(self._builds_s or [0])

    @property
    def timing_s(self) -> float:
        """And to time one."""
        return HURRY_S * len(self.worker_pool.timed) + 2 * self.call_s if self._known else 0

    @property
    def call_s(self) -> float:
        """For one of the incumbent's calls at each size that is timed."""
        return self._known[0].time_s * sum(sample.scale for sample in self.worker_pool.timed)

    def measure(
        self, schedules: Sequence[str], meanwhile: Callable[[], object] = lambda: None
    ) -> Iterator[tuple[str, Outcome]]:
        """Outcomes as they become known. `meanwhile` runs beside the compiles."""
        builds: dict[str, Built] = {}
        build = partial(self._build, builds)
        for schedule, built in self.worker_pool.map(build, schedules, meanwhile=meanwhile):
            if isinstance(built, Failure):
                yield schedule, built
            elif built:
                builds[schedule] = built
        self._time(list({built.code: built for built in builds.values()}.values()))
        for schedule, built in builds.items():
            if outcome := self._outcomes.get(hash(built.code)):
                self.codes[schedule] = built.code
                yield schedule, outcome

    def build(self, schedules: Sequence[str]) -> Iterator[tuple[str, Failure]]:
        """Compile and check those that have no code yet, and give the failures."""
        missing = [schedule for schedule in schedules if schedule not in self.codes]
        for schedule, built in self.worker_pool.map(partial(self._build, None), missing):
            if isinstance(built, Failure):
                yield schedule, built
            elif built:
                self.codes[schedule] = built.code

    def _build(self, builds: Sized | None, worker: Worker, schedule: str) -> Built | Failure | None:
        """None if there would be no time left to time it and the `builds` before it."""
        timing_s = 0 if builds is None else (1 + len(builds)) * self.timing_s
        if self._time_left() <= self.build_s + timing_s:
            return None
        worker.wake()
        begun = time.monotonic()
        code = worker.compile(schedule, min(COMPILE_S, self._time_left()))
        if isinstance(code, Failure):
            return self._unless_cut_short(code)
        if hash(code) in self._outcomes:
            return Built(code, 0)
        start = time.monotonic()
        built = worker.check(code, min(self.timeout_s, self._time_left()))
        if isinstance(built, Failure):
            return self._unless_cut_short(built)
        self._first_check_s = self._first_check_s or time.monotonic() - start
        self._builds_s.append(time.monotonic() - begun)
        return built

    def _time(self, builds: list[Built]) -> None:
        codes = []
        for built in sorted(builds, key=lambda built: built.rough_s):
            if hash(built.code) in self._outcomes:
                continue
            if not self._known:
                self._time_anchor(built)
            elif built.rough_s > max(CLEAR_LOSS * self._known[0].time_s, CLEAR_LOSS_S):
                self._note(built.code, built.rough_s)
            else:
                codes.append(built.code)
        if codes:
            use = self._use()
            count = max(len(self.worker_pool.workers_for(use)), -(-len(codes) // LARGEST_GROUP))
            self._time_groups([codes[n::count] for n in range(min(count, len(codes)))], use)

    def _time_anchor(self, built: Built) -> None:
        def benchmark(worker: Worker, code: bytes) -> Outcome:
            if built.rough_s > LONG_CALL_S:
                return built.rough_s
            rounds = worker.benchmark([code], ANCHOR_S, False, self._timeout_for(1))
            return rounds if isinstance(rounds, Failure) else steady_times(rounds)[0]

        [(code, outcome)] = self.worker_pool.map(benchmark, [built.code], "alone")
        if not isinstance(outcome, Failure):
            if 1 / DRIFT < self.logged_anchor_s / outcome < DRIFT:
                outcome = self.logged_anchor_s
            self._known = [Timed(code, outcome)]
        self._note(code, outcome)

    def _time_groups(self, groups: list[list[bytes]], use: Use) -> None:
        """Each group takes turns with the incumbent, and its ratios cancel the machine's drift."""
        known = [each.code for each in self._known]
        ratios: dict[bytes, float] = {}
        suspects = []
        for group, found in self.worker_pool.map(partial(self._compare, known), groups, use):
            if not isinstance(found, Failure):
                ratios |= zip(known + group, found, strict=True)
            elif len(group) == 1:
                self._note(group[0], found)
            else:
                suspects += group
        if ratios:
            self._note_ratios(ratios)
        if suspects:
            self._time_groups([[code] for code in suspects], use)

    def _note_ratios(self, ratios: dict[bytes, float]) -> None:
        # A win is partly luck, which each incumbent would hand down to the next. So a new one's
        # time comes from a second benchmark against its predecessor.
        unit_s = self._known[-1].time_s / ratios[self._known[-1].code]
        timed = sorted(
            [Timed(code, ratio * unit_s) for code, ratio in ratios.items()], key=lambda t: t.time_s
        )
        known = {each.code for each in self._known}
        for each in timed:
            if each.code not in known:
                self._note(each.code, each.time_s)
        incumbent = next(each for each in timed if each.code in known)
        wins = timed[0].time_s < MARGIN * incumbent.time_s
        self._known = [timed[0], incumbent] if wins else [incumbent]

    def _compare(
        self, known: list[bytes], worker: Worker, group: list[bytes]
    ) -> list[float] | Failure:
        if self._time_left() <= 0:
            return Failure("timeout", "the run has ended")
        return worker.compare(known, group, self._timeout_for(len(group)))

    def _use(self) -> Use:
        if self.worker_pool.cpu.gpu or self.worker_pool.setup.cold:
            return "alone"
        largest = max(self.worker_pool.timed, key=lambda sample: sample.scale)
        program, time_s = largest.workload.program, largest.scale * self._known[0].time_s
        moved = sum(program.tensors[name].bytes for name in program.arguments)
        return (
            "alone" if moved > max(self.worker_pool.cpu.l2, BYTES_A_SECOND * time_s) else "timing"
        )

    def _note(self, code: bytes, outcome: Outcome) -> None:
        if not isinstance(outcome, Failure) or self._unless_cut_short(outcome):
            self._outcomes[hash(code)] = outcome

    def _timeout_for(self, candidates: int) -> float:
        calls_s = CALLS * self.call_s if self._known else 0
        return max(0, min((3 + candidates) * self.timeout_s + calls_s, self._time_left()))

    def _time_left(self) -> float:
        return self.deadline - time.monotonic()

    def _unless_cut_short(self, failure: Failure) -> Failure | None:
        """It is no fault of a candidate's that the run's time ended."""
        return None if failure.status == "timeout" and self._time_left() <= 0 else failure
