"""Paired timing: candidates take turns, so that their ratio cancels the machine's drift."""

import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from statistics import median

import numpy as np

from autotune.measure.operands import Array, Operands
from autotune.measure.outcome import Rounds
from space.ir.types import is_float

Run = Callable[[int], float]  # makes that many calls and returns the seconds that they took
Sampler = Callable[[], float]  # measures the seconds of one call

SAMPLE_S = 0.0005  # long beside the clock and ctypes, short beside the machine's drift
COLD_S = 0.005  # a call this long warms the caches for itself
PAUSE_S = 0.003  # long enough for idle threads to stop spinning and sleep
BUSY_S = 0.05  # a few ticks of the coarsest clock of CPU time
MOST_REPEATS = 1 << 16
LEAST_ROUNDS = 3  # of a benchmark, unless they are slow
LONG_S = 0.5  # one round is enough if it takes this long, and two if they take half of it
# After this many rounds, a candidate this many times slower than the incumbent is dropped.
GIVE_UP = {1: 1.6, 2: 1.25, 3: 1.12, 5: 1.04, 9: 1.0, 15: 0.0}
HURRY_S = 0.015  # for each candidate; after that, only a likely winner goes on, and not for long
GIVE_UP_IN_A_HURRY = {1: 1.08, 2: 1.03, 3: 1.0, 4: 1.0}


class Timer:
    def __init__(
        self,
        operands: Operands,
        inputs: dict[str, Array],
        updated: set[str],
        cool: Callable[[], None] | None = None,
    ) -> None:
        """With `cool`, each call is timed alone, and that is called before it."""
        self._cool = cool
        self._operands = operands
        self._inputs = inputs
        self._old_values = {name: inputs[name] for name in updated}

    def compare(self, known: Sequence[Run], candidates: Sequence[Run]) -> list[float]:
        """The time of each, `known` first, over that of the incumbent, which is `known[0]`.

        All take turns in shuffled rounds, which the candidates leave as they fall behind.
        """
        self._operands.load(self._inputs)
        samplers = [self._sampler(run) for run in (*known, *candidates)]
        hurry = time.perf_counter() + HURRY_S * len(candidates)
        ratios: list[list[float]] = [[] for _ in samplers]
        running = list(range(len(known), len(samplers)))
        while running:
            order = random.sample([*range(1, len(known)), *running], len(known) - 1 + len(running))
            order.insert(len(order) // 2, 0)  # in the middle, it is never far from any
            times = {candidate: samplers[candidate]() for candidate in order}
            for candidate, seconds in times.items():
                ratios[candidate].append(seconds / times[0])
            bar = _bar(len(ratios[0]), times[0], late=time.perf_counter() > hurry)
            running = [candidate for candidate in running if _estimate(ratios[candidate]) <= bar]
        return [_estimate(own) for own in ratios]

    def benchmark(self, candidates: Sequence[Run], seconds: float, pause: bool) -> list[float]:
        """Each candidate's time for a call: back to back, or after a pause."""
        return steady_times(self.rounds(candidates, seconds, pause))

    def rounds(self, candidates: Sequence[Run], seconds: float, pause: bool) -> Rounds:
        samplers = [self._paused(run) if pause else self._sampler(run) for run in candidates]
        return self._shuffled_rounds(samplers, seconds)

    def benchmark_in_blocks(
        self, candidates: Sequence[Run], seconds: float, settle_s: float
    ) -> list[float]:
        """Each turn starts unclocked, until the threads of the one before have gone to sleep."""

        def block(sample: Sampler) -> float:
            settled = time.perf_counter() + settle_s
            while (warm_up := sample()) < settle_s and time.perf_counter() < settled:
                pass
            if warm_up > 10 * settle_s:
                return warm_up
            return median(sample() for _ in range(3 if warm_up < 10 * COLD_S else 1))

        samplers = [partial(block, self._sampler(run)) for run in candidates]
        return steady_times(self._shuffled_rounds(samplers, seconds, long_s=2 * LONG_S))

    def _shuffled_rounds(
        self, samplers: Sequence[Sampler], seconds: float, long_s: float = LONG_S
    ) -> Rounds:
        """The least number, and then as many as end within `seconds`."""
        start = time.perf_counter()
        self._operands.load(self._inputs)
        order = list(range(len(samplers)))
        rounds: Rounds = []
        while True:
            random.shuffle(order)
            times = {candidate: samplers[candidate]() for candidate in order}
            rounds.append([times[candidate] for candidate in sorted(times)])
            spent_s = time.perf_counter() - start
            is_enough = len(rounds) >= LEAST_ROUNDS or spent_s > long_s / len(rounds)
            if is_enough and spent_s * (1 + 1 / len(rounds)) >= seconds:
                return rounds

    def _sampler(self, run: Run) -> Sampler:
        """Times one call. The first sample of a short kernel also settles how often to repeat."""
        if self._cool:
            return self._cooled(run, self._cool)
        repeats = 0
        warm_up = True

        def sample() -> float:
            nonlocal repeats, warm_up
            once = self._fresh(run, 1) if warm_up else 0
            if not repeats:
                warm_up = once < COLD_S
                repeats = self._repeats(run) if warm_up else 1
                if not warm_up:
                    return once
            return self._fresh(run, repeats) / repeats

        return sample

    def _cooled(self, run: Run, cool: Callable[[], None]) -> Sampler:
        is_first = True

        def sample() -> float:
            nonlocal is_first
            self._operands.load(self._old_values)
            cool()
            seconds, was_first, is_first = run(1), is_first, False
            # A first call also maps its scratch space, which only a short one feels.
            return sample() if was_first and seconds < COLD_S else seconds

        return sample

    def busy_cores(self, run: Run) -> float:
        """How many cores its calls keep busy. Threads that share a core count as one."""
        self._operands.load(self._inputs)
        sample = self._sampler(run)
        sample()
        start, used = time.perf_counter(), time.process_time()
        while time.perf_counter() < start + BUSY_S:
            sample()
        return (time.process_time() - used) / (time.perf_counter() - start)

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
            if is_float(array.dtype.name)
        )


def _bar(rounds: int, incumbent_s: float, late: bool) -> float:
    """The ratio above which a candidate is dropped. One round of a short call decides nothing."""
    if rounds == 1 and incumbent_s < COLD_S:
        return inf
    return GIVE_UP_IN_A_HURRY.get(rounds, 0.0) if late else GIVE_UP.get(rounds, inf)


def _estimate(ratios: Sequence[float]) -> float:
    """The median ratio. Of two it is the lower, since an interruption may have spoilt one."""
    return median(ratios) if len(ratios) > 2 else min(ratios)


def steady_times(rounds: Sequence[Sequence[float]]) -> list[float]:
    """Each column's median, once every round is scaled to the machine's median speed."""
    times = np.array(rounds)
    drift = np.median(times / np.median(times, axis=0), axis=1, keepdims=True)
    return [float(seconds) for seconds in np.median(times / drift, axis=0)]
