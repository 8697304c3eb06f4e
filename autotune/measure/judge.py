"""Gives each schedule a time or a failure, a batch at a time, and times the finalists again."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from autotune.measure.crew import Crew
from autotune.measure.outcome import Built, Failure
from autotune.measure.worker import Worker

Outcome = float | Failure  # seconds for a call

COMPILE_S = 30.0
FIRST_CALLS_S = 600.0  # nothing is known yet of how long a call should take
CALLS_S = 5.0  # afterwards: this long, plus this many of the incumbent's calls
CALLS = 100
# The check's calls are enough to dismiss a candidate this many times slower than the incumbent,
# unless they were so short that waiting for a core could explain it.
CLEAR_LOSS = 5.0
CLEAR_LOSS_S = 0.02
MARGIN = 0.98  # a smaller win is not worth a change of incumbent
# Waking a thread takes tens of microseconds, which only a call shorter than this can feel. After a
# pause, a threaded finalist may lose this much to a serial one: the cost of a wake-up in vain.
SHORT_CALL_S = 0.001
WAKE_ALLOWANCE = 1.25


@dataclass(frozen=True)
class Incumbent:
    code: bytes
    time_s: float


class Judge:
    """A batch is first compiled and checked on every core, and only then timed.

    So nothing but other timings runs beside a timing, and each of those has its own cores.
    """

    def __init__(self, crew: Crew, timeout: float | None = None) -> None:
        self.deadline = inf  # on the monotonic clock; what is unfinished then has no outcome
        self.codes: dict[str, bytes] = {}  # of the schedules that passed
        self._crew = crew
        self._timeout = timeout
        self._incumbent: Incumbent | None = None
        self._anchor: Incumbent | None = None  # the first incumbent: the unit of every time
        self._outcomes: dict[bytes, Outcome] = {}  # identical machine code is timed once

    def measure(
        self, schedules: Sequence[str], meanwhile: Callable[[], object] = lambda: None
    ) -> Iterator[tuple[str, Outcome]]:
        """Outcomes as they become known. `meanwhile` runs beside the compiles."""
        builds = self._crew.map(self._build, schedules, self._crew.size)
        meanwhile()
        untimed: dict[bytes, list[str]] = {}
        rough: dict[bytes, Built] = {}
        for schedule, built in builds:
            if isinstance(built, Failure):
                yield schedule, built
            elif built:
                self.codes[schedule] = built.code
                if built.code in self._outcomes:
                    yield schedule, self._outcomes[built.code]
                else:
                    untimed.setdefault(built.code, []).append(schedule)
                    rough[built.code] = built

        queue = sorted(rough.values(), key=lambda built: built.rough_s)
        at_once = self._crew.timers if self._incumbent else 1
        for timed, outcome in self._crew.map(self._time, queue, at_once):
            if outcome is not None:
                self._outcomes[timed.code] = outcome
                for schedule in untimed[timed.code]:
                    yield schedule, outcome

    def confirm(
        self, finalists: Sequence[str], threaded: Collection[str], seconds: float
    ) -> dict[str, float]:
        """Time schedules that have passed against each other, with the machine to themselves."""
        self.deadline = inf
        times = self._race(finalists, seconds, pause=False)
        serial = min((s for s in times if s not in threaded), key=times.__getitem__, default=None)
        doubtful = [s for s in times if s in threaded and times[s] < SHORT_CALL_S]
        if serial is not None and doubtful:
            paused = self._race([serial, *doubtful], seconds / 4, pause=True)
            for schedule in paused:
                if (loss := paused[schedule] / paused[serial]) > WAKE_ALLOWANCE:
                    times[schedule] = max(times[schedule], loss * times[serial])
        return times

    def _race(self, schedules: Sequence[str], seconds: float, pause: bool) -> dict[str, float]:
        def race(worker: Worker, codes: list[bytes]) -> list[float] | Failure:
            return worker.race(codes, seconds, pause, seconds + len(codes) * self._patience())

        codes = list(dict.fromkeys(self.codes[schedule] for schedule in schedules))
        [(_, times)] = self._crew.map(race, [codes], 1)
        if isinstance(times, Failure):
            return {}
        return {schedule: times[codes.index(self.codes[schedule])] for schedule in schedules}

    def _build(self, worker: Worker, schedule: str) -> Built | Failure | None:
        if self._time_left() <= 0:
            return None
        code = worker.compile(schedule, min(COMPILE_S, self._time_left()))
        if isinstance(code, Failure):
            return self._unless_cut_short(code)
        if isinstance(known := self._outcomes.get(code), float):
            return Built(code, known)
        built = worker.check(code, min(self._patience(), self._time_left()))
        return self._unless_cut_short(built) if isinstance(built, Failure) else built

    def _time(self, worker: Worker, built: Built) -> Outcome | None:
        incumbent = self._incumbent
        if incumbent and built.rough_s > max(CLEAR_LOSS * incumbent.time_s, CLEAR_LOSS_S):
            return built.rough_s
        if self._time_left() <= 0:
            return None
        outcome = self._against(worker, built.code, incumbent)
        if self._anchor and self._wins(outcome):
            # A win is partly luck, and each incumbent would hand its luck down to the next.
            outcome = self._against(worker, built.code, self._anchor)
        if isinstance(outcome, Failure):
            return self._unless_cut_short(outcome)
        if self._wins(outcome):
            self._incumbent = Incumbent(built.code, outcome)
            self._anchor = self._anchor or self._incumbent
        return outcome

    def _against(self, worker: Worker, code: bytes, rival: Incumbent | None) -> Outcome:
        patience = 4 * self._patience() + (CALLS * rival.time_s if rival else 0)
        timeout = min(patience, max(0, self._time_left()))
        if rival is None:
            times = worker.race([code], 0.05, False, timeout)
            return times if isinstance(times, Failure) else times[0]
        ratio = worker.compare(code, rival.code, timeout)
        return ratio if isinstance(ratio, Failure) else ratio * rival.time_s

    def _wins(self, outcome: Outcome) -> bool:
        bar = MARGIN * self._incumbent.time_s if self._incumbent else inf
        return not isinstance(outcome, Failure) and outcome < bar

    def _patience(self) -> float:
        usual = CALLS_S + CALLS * self._incumbent.time_s if self._incumbent else FIRST_CALLS_S
        return self._timeout or usual

    def _time_left(self) -> float:
        return self.deadline - time.monotonic()

    def _unless_cut_short(self, failure: Failure) -> Failure | None:
        """It is no fault of a candidate's that the run's time ended."""
        return None if failure.status == "timeout" and self._time_left() <= 0 else failure
