"""Re-measurement: times the finalists again, alone on the machine. This time is reported."""

import time
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from autotune.measure.outcome import Failure, Rounds
from autotune.measure.timer import LEAST_ROUNDS, steady_times
from autotune.measure.worker import Worker
from autotune.measure.worker_pool import WorkerPool

Times = Mapping[bytes, float]

SURVIVORS = 3  # of the screening, who share the rest of the time
CLOSE = 1.2  # one that is this much slower does not survive; nor, therefore, one that was demoted
BEHIND = 1.01  # at least, for one that did not survive
SCREENING_SHARE = 0.5
PAUSED_SHARE = 0.15
LATE_S = 0.1  # the second benchmark is worth ending so much later
# Waking a thread takes tens of microseconds, which only a call shorter than this can feel. After a
# pause, a threaded finalist may lose this much to a serial one: the cost of a wake-up in vain.
SHORT_CALL_S = 0.001
WAKE_ALLOWANCE = 1.25
ONE_CORE = 1.3  # threads that keep fewer cores busy are taking turns on one
QUICKEST = 0.1  # the share of the samples that stand for a quiet machine
HARMLESS_DOUBT = 0.03  # a winner that might be this much slower than another is still a winner


@dataclass(frozen=True)
class Ranking:
    times: dict[str, float]  # by schedule; empty if the screening itself failed
    doubt: float | None = None  # see `doubt`


@dataclass(frozen=True)
class Remeasurement:
    worker_pool: WorkerPool
    codes: Mapping[str, bytes]  # the finalists', by schedule
    timeout_s: float  # for one candidate's calls
    default: str | None = None  # it is in the last benchmark too, unless it is clearly behind
    baseline: str | None = None  # a schedule in use, which is treated as the default is

    def run(self, threaded: Collection[str], seconds: float) -> Ranking:
        """Screen all the finalists, and then spend the rest of the time on the best few."""
        codes = list(dict.fromkeys(self.codes.values()))
        woken = {self.codes[schedule] for schedule in threaded}
        start = time.monotonic()
        times, rounds = self._benchmark(codes, SCREENING_SHARE * seconds)
        if not times:
            return Ranking({})
        each_s = (time.monotonic() - start) / len(rounds) / len(codes)  # in one round
        in_use = [c for text, c in self.codes.items() if text in (self.default, self.baseline)]
        base = min(in_use, key=times.__getitem__, default=None)
        times |= self._demoted(times, woken, base, PAUSED_SHARE * seconds)
        times |= self._unopposed(times, woken, base)
        ranked = sorted(times, key=times.__getitem__)
        bar = CLOSE * times[ranked[0]]
        survivors = [c for c in dict.fromkeys(ranked[:SURVIVORS] + in_use) if times[c] < bar]
        left_s = max(0, start + seconds - time.monotonic())
        # With one survivor there is nothing to decide, and long calls leave no time to be exact.
        needed_s = LEAST_ROUNDS * times[ranked[0]] if len(survivors) == 1 else 0
        is_over = left_s + LATE_S < max(needed_s, len(survivors) * each_s)
        last, last_rounds = ({}, []) if is_over else self._benchmark(survivors, left_s)
        if not last:
            return self._ranking(times | _unproven(times, base, codes, rounds))
        # The two benchmarks ran in different processes, and a winner must beat the default in both.
        last = {c: last[c] for c in last if all(times[c] <= times[each] for each in in_use)}
        last |= _unproven(last, base, survivors, last_rounds)
        winner = min(last, key=last.__getitem__)
        # The machine drifts between the two, so the screening only gives ratios to the winner.
        behind = {code: max(times[code] / times[winner], BEHIND) * last[winner] for code in times}
        return self._ranking(behind | last, doubt(last_rounds, survivors.index(winner)))

    def _ranking(self, times: Times, doubt: float | None = None) -> Ranking:
        return Ranking({text: times[code] for text, code in self.codes.items()}, doubt)

    def _demoted(
        self, times: Times, threaded: Collection[bytes], base: bytes | None, seconds: float
    ) -> dict[bytes, float]:
        """New times for threaded code that loses after a pause: as far behind as it was there.

        It meets the code that is in use, and the best serial code unless that is slower still.
        """
        serial = min((c for c in times if c not in threaded), key=times.__getitem__, default=None)
        others = [code for code in dict.fromkeys([serial, base]) if code is not None]
        others = [code for code in others if base is None or times[code] <= BEHIND * times[base]]
        # One that is just behind could still win in the end.
        bar = min(SHORT_CALL_S, CLOSE * min([times[code] for code in others], default=0))
        doubtful = [code for code in times if code in threaded and times[code] < bar]
        if len(codes := list(dict.fromkeys(others + doubtful))) < 2 or not doubtful:
            return {}
        paused, _ = self._benchmark(codes, seconds, pause=True)
        return {
            code: loss * times[other]
            for other in others
            for code in doubtful
            if paused and (loss := paused[code] / paused[other]) > WAKE_ALLOWANCE
        }

    def _unopposed(
        self, times: Times, threaded: Collection[bytes], base: bytes | None
    ) -> dict[bytes, float]:
        """New times for serial code, if it came near threads in use that got only one core."""
        if base is None or base not in threaded:
            return {}
        near = [c for c in times if c not in threaded and times[c] < CLOSE * times[base]]
        if not near:
            return {}
        [(_, cores)] = self.worker_pool.map(
            lambda worker, code: worker.busy_cores(code, self.timeout_s), [base], "alone"
        )
        if isinstance(cores, Failure) or cores > ONE_CORE:
            return {}
        return {code: times[code] * self.worker_pool.workload.threads for code in near}

    def _benchmark(
        self, codes: Sequence[bytes], seconds: float, pause: bool = False
    ) -> tuple[dict[bytes, float], Rounds]:
        def benchmark(worker: Worker, candidates: list[bytes]) -> Rounds | Failure:
            timeout = seconds + len(candidates) * self.timeout_s
            return worker.benchmark(candidates, seconds, pause, timeout)

        [(_, rounds)] = self.worker_pool.map(benchmark, [list(codes)], "alone")
        if isinstance(rounds, Failure):
            warnings.warn(
                f"A race of the finalists failed ({rounds.error}), so earlier times rank them.",
                stacklevel=2,
            )
            return {}, []
        return dict(zip(codes, steady_times(rounds), strict=True)), rounds


def doubt(rounds: Rounds, winner: int) -> float | None:
    """If noise hides the order: the share by which the winner may be slower than another one.

    That is the far end of a 95% interval around the median of the two candidates' ratios.
    """
    worst = float(max(_slowdowns(rounds, winner)))
    return worst if worst > HARMLESS_DOUBT else None


def _slowdowns(rounds: Rounds, own: int) -> NDArray[np.float64]:
    """The share by which one candidate may be slower than each."""
    logs = np.log(rounds)
    ratios = logs[:, [own]] - logs
    middle = np.median(ratios, axis=0)
    # For normal noise, a median's standard error is 1.86 median deviations over the root of n.
    error = 1.86 * np.median(abs(ratios - middle), axis=0) / sqrt(len(rounds))
    slowdowns: NDArray[np.float64] = np.expm1(middle + 2 * error)
    return slowdowns


def _unproven(
    times: Times, base: bytes | None, codes: Sequence[bytes], rounds: Rounds
) -> dict[bytes, float]:
    """New times, just behind the code in use, for those whose lead over it may be noise.

    Other work only slows a call, so a lead must also hold between the two's quickest samples.
    """
    if base is None or base not in times:
        return {}
    margin = 0 if len(rounds) >= LEAST_ROUNDS else HARMLESS_DOUBT
    quickest, theirs = np.quantile(rounds, QUICKEST, axis=0), codes.index(base)

    def is_proven(own: int) -> bool:
        is_ahead = _slowdowns(rounds, own)[theirs] < -margin
        return bool(is_ahead and quickest[own] < BEHIND * quickest[theirs])

    ahead = [code for code in times if code != base and times[code] <= times[base]]
    return {code: BEHIND * times[base] for code in ahead if not is_proven(codes.index(code))}
