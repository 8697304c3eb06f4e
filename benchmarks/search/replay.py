"""Runs a strategy on a recording, as the tuning loop would, with a clock that is only counted."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from autotune.search.budget import FIRST_DRAWS, batch_size, next_draws
from autotune.search.pool import Candidate, Pool
from autotune.search.strategies import RandomSearch
from benchmarks.search.recorded_pool import Landscape, RecordedPool


@dataclass(frozen=True)
class Contender:
    make: Callable[[Pool], RandomSearch]
    guided: bool = True  # by the default, the spaces' first points and the rules' modelled cost
    start_s: float = 0  # to import its model


@dataclass(frozen=True)
class Curve:
    """After each trial."""

    speeds: list[float]  # the best so far, as a share of the recording's best
    seconds: list[float]


def replay(landscape: Landscape, contender: Contender, trials: int, seed: int) -> Curve:
    recording, curve = landscape.recording, Curve([], [])
    trial_s, draw_s = recording.trial_s, recording.draw_s
    pool = RecordedPool(landscape, contender.guided, random.Random(seed))
    strategy = contender.make(pool)
    strategy.warm_up()
    times: dict[Candidate, float] = {}
    batch = pool.take(pool.add(pool.first_draws())) if contender.guided else []
    clock, speed, draws = 0.0, 0.0, FIRST_DRAWS
    start_s = contender.start_s
    while True:
        for candidate in batch:
            timed = landscape.timed[candidate.schedule]
            times[candidate] = timed.seen or inf
            clock, speed = clock + trial_s, max(speed, landscape.best / (timed.time or inf))
            curve.speeds.append(speed)
            curve.seconds.append(clock)
        count = min(batch_size(len(times), recording.workers), trials - len(times))
        if count <= 0:
            return curve
        start, analysed = time.process_time(), pool.analysed
        batch = strategy.propose(times, count, draws)
        choosing_s = time.process_time() - start + (pool.analysed - analysed) * draw_s
        draws = next_draws(draws, choosing_s, count * trial_s)
        clock, start_s = clock + choosing_s + start_s, 0
        if not batch:
            return curve
