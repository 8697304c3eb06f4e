"""Re-measurement: times the finalists again, alone on the machine. This time is reported."""

import time
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from autotune.measure.outcome import Failure, Rounds
from autotune.measure.timer import LEAST_ROUNDS, steady_times
from autotune.measure.worker import Worker
from autotune.measure.worker_pool import WorkerPool

SURVIVORS = 3  # of the screening, who share the rest of the time
CLOSE = 1.2  # one that is this much slower does not survive; nor, therefore, one that was demoted
BEHIND = 1.01  # at least, for one that did not survive
SCREENING_SHARE = 0.5
PAUSED_SHARE = 0.15
# Waking a thread takes tens of microseconds, which only a call shorter than this can feel. After a
# pause, a threaded finalist may lose this much to a serial one: the cost of a wake-up in vain.
SHORT_CALL_S = 0.001
WAKE_ALLOWANCE = 1.25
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
        end = time.monotonic() + seconds
        times, _ = self._benchmark(codes, SCREENING_SHARE * seconds)
        if not times:
            return Ranking({})
        times |= self._demoted(times, woken, PAUSED_SHARE * seconds)
        ranked = sorted(times, key=times.__getitem__)
        bar = CLOSE * times[ranked[0]]
        default = [
            code for text, code in self.codes.items() if text in (self.default, self.baseline)
        ]
        survivors = [c for c in dict.fromkeys(ranked[:SURVIVORS] + default) if times[c] < bar]
        left_s = max(0, end - time.monotonic())
        if len(survivors) == 1 and left_s < LEAST_ROUNDS * times[ranked[0]]:
            return self._ranking(times)  # there is nothing to decide, and no time to be more exact
        last, rounds = self._benchmark(survivors, left_s)
        if not last:
            return self._ranking(times)
        # The two benchmarks ran in different processes, and a winner must beat the default in both.
        last = {c: last[c] for c in last if all(times[c] <= times[each] for each in default)}
        winner = min(last, key=last.__getitem__)
        # The machine drifts between the two, so the screening only gives ratios to the winner.
        behind = {code: max(times[code] / times[winner], BEHIND) * last[winner] for code in times}
        return self._ranking(behind | last, doubt(rounds, survivors.index(winner)))

    def _ranking(self, times: Mapping[bytes, float], doubt: float | None = None) -> Ranking:
        return Ranking({text: times[code] for text, code in self.codes.items()}, doubt)

    def _demoted(
        self, times: Mapping[bytes, float], threaded: Collection[bytes], seconds: float
    ) -> dict[bytes, float]:
        """New times for threaded code that loses to serial code after a pause: as far behind."""
        serial = min((c for c in times if c not in threaded), key=times.__getitem__, default=None)
        if serial is None:
            return {}
        bar = min(SHORT_CALL_S, CLOSE * times[serial])  # one just behind could win in the end
        doubtful = [code for code in times if code in threaded and times[code] < bar]
        if not doubtful:
            return {}
        paused, _ = self._benchmark([serial, *doubtful], seconds, pause=True)
        losses = {code: paused[code] / paused[serial] for code in paused}
        return {c: loss * times[serial] for c, loss in losses.items() if loss > WAKE_ALLOWANCE}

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
    logs = np.log(rounds)
    ratios = logs[:, [winner]] - logs
    middle = np.median(ratios, axis=0)
    # For normal noise, a median's standard error is 1.86 median deviations over the root of n.
    error = 1.86 * np.median(abs(ratios - middle), axis=0) / sqrt(len(rounds))
    worst = float(np.expm1(max(middle + 2 * error)))
    return worst if worst > HARMLESS_DOUBT else None
