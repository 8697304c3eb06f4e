"""Timing on a machine whose speed drifts: rivals take turns, and their ratio is what counts."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from statistics import median

import numpy as np

from autotune.measure.operands import Array, Operands

Run = Callable[[int], float]  # makes that many calls and returns the seconds that they took
Sampler = Callable[[], float]  # measures the seconds of one call

SAMPLE_S = 0.0005  # long beside the clock and ctypes, short beside the machine's drift
COLD_S = 0.005  # a call this long warms the caches for itself
PAUSE_S = 0.003  # long enough for idle threads to stop spinning and sleep
COMPARE_S = 0.08  # after this long, only a likely winner goes on, and only to its third turn
LATE_LOSS = 1.05
RECENT_S = 0.5  # the machine's speed holds for about this long
RECENT_LOSS = 1.2
MOST_REPEATS = 1 << 16
# After this many turns, a candidate this many times slower than the incumbent is dropped.
GIVE_UP = {1: 1.6, 2: 1.3, 3: 1.15, 7: 1.02, 15: 0.0}


@dataclass(frozen=True)
class _Recent:
    run: Run
    seconds: float
    until: float


class Timer:
    def __init__(self, operands: Operands, inputs: dict[str, Array], updated: set[str]) -> None:
        self._operands = operands
        self._inputs = inputs
        self._old_values = {name: inputs[name] for name in updated}
        self._recent: _Recent | None = None

    def compare(self, candidate: Run, incumbent: Run) -> float:
        """The candidate's time over the incumbent's."""
        self._operands.load(self._inputs)
        start = time.perf_counter()
        sample_candidate, sample_incumbent = self._sampler(candidate), self._sampler(incumbent)
        seconds = sample_candidate()
        # A long call of the incumbent that has only just been timed can dismiss several in a row.
        recent = self._recent if self._recent and start < self._recent.until else None
        if recent and recent.run is incumbent and seconds > RECENT_LOSS * recent.seconds:
            return seconds / recent.seconds
        ratios: list[float] = []
        while True:
            rival_s = sample_incumbent()
            if rival_s > COLD_S:
                self._recent = _Recent(incumbent, rival_s, time.perf_counter() + RECENT_S)
            ratios.append(seconds / rival_s)
            # An interruption can spoil a turn, and make a short call look many times slower. So
            # the kinder of two turns counts, and only long calls are judged on one.
            estimate = median(ratios) if len(ratios) > 2 else min(ratios)
            judged = len(ratios) > 1 or rival_s > COLD_S
            late = time.perf_counter() - start > COMPARE_S
            if judged and estimate > (LATE_LOSS if late else GIVE_UP.get(len(ratios), inf)):
                return estimate
            if late and len(ratios) > 2:
                return estimate
            seconds = sample_candidate()

    def race(self, rivals: Sequence[Run], seconds: float, pause: bool) -> list[float]:
        """Each rival's time for a call: back to back, or after a pause."""
        samplers = [self._paused(run) if pause else self._sampler(run) for run in rivals]
        return self._shuffled_rounds(samplers, seconds)

    def race_in_blocks(self, rivals: Sequence[Run], seconds: float, settle_s: float) -> list[float]:
        """Each turn starts unclocked, until the threads of the rival before have gone to sleep."""

        def block(sample: Sampler) -> float:
            settled = time.perf_counter() + settle_s
            while (warm_up := sample()) < settle_s and time.perf_counter() < settled:
                pass
            return warm_up if warm_up > 10 * settle_s else median(sample() for _ in range(3))

        samplers = [partial(block, self._sampler(run)) for run in rivals]
        return self._shuffled_rounds(samplers, seconds)

    def _shuffled_rounds(self, samplers: Sequence[Sampler], seconds: float) -> list[float]:
        self._operands.load(self._inputs)
        end = time.perf_counter() + seconds
        order = list(range(len(samplers)))
        rounds: list[list[float]] = []
        while len(rounds) < 3 or time.perf_counter() < end:
            random.shuffle(order)
            times = {rival: samplers[rival]() for rival in order}
            rounds.append([times[rival] for rival in sorted(times)])
        return steady_times(rounds)

    def _sampler(self, run: Run) -> Sampler:
        """Times one call. The first sample of a short kernel also settles how often to repeat."""
        repeats = 0
        warm_up = True

        def sample() -> float:
            nonlocal repeats, warm_up
            if not repeats:
                once = self._fresh(run, 1)
                warm_up = once < COLD_S
                repeats = self._repeats(run) if warm_up else 1
                if not warm_up:
                    return once
            if warm_up:
                self._fresh(run, 1)
            return self._fresh(run, repeats) / repeats

        return sample

    def _paused(self, run: Run) -> Sampler:
        def sample() -> float:
            self._fresh(run, 1)
            self._operands.load(self._old_values)
            time.sleep(PAUSE_S)
            return run(1)

        return sample

    def _repeats(self, run: Run) -> int:
        """Enough to fill a sample, unless updates in place would by then leave the normal range."""
        repeats, seconds = 1, self._fresh(run, 1)
        healthy = self._normal_values()
        while seconds < SAMPLE_S / 2 and repeats < MOST_REPEATS:
            seconds = self._fresh(run, 2 * repeats)
            if self._normal_values() < 0.99 * healthy:
                break
            repeats *= 2
        return repeats

    def _fresh(self, run: Run, repeats: int) -> float:
        self._operands.load(self._old_values)
        return run(repeats)

    def _normal_values(self) -> int:
        """How many of the floats that are updated in place are not 0, subnormal, inf or NaN."""
        arrays = [self._operands[name].array for name in self._old_values]
        return sum(
            int(np.count_nonzero(np.isfinite(array) & (abs(array) >= np.finfo(array.dtype).tiny)))
            for array in arrays
            if array.dtype.kind == "f"
        )


def steady_times(rounds: Sequence[Sequence[float]]) -> list[float]:
    """Each column's median, once every round is scaled to the machine's median speed."""
    times = np.array(rounds)
    drift = np.median(times / np.median(times, axis=0), axis=1, keepdims=True)
    return [float(seconds) for seconds in np.median(times / drift, axis=0)]
