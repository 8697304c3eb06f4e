"""Runs a strategy on a recording, as the tuning loop would, with a clock that is only counted."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from autotune.search.budget import FIRST_DRAWS, batch_size, next_draws
from autotune.search.encoding import Floats
from autotune.search.pool import Candidate, Pool
from autotune.search.strategies import RandomSearch
from benchmarks.search.recorded_pool import Landscape, RecordedPool

# What a batch's choice is taken to cost beside its analyses, in setting their number. The measured
# time would make no two replays the same.
CHOOSING_S = 0.005


@dataclass(frozen=True)
class Contender:
    make: Callable[[Pool], RandomSearch]
    guided: bool = True  # by the default, the spaces' first points and the rules' modelled cost
    effects: Floats | None = None  # of the features, from a log of other kernels


@dataclass
class Curve:
    """After each trial."""

    speeds: list[float] = field(default_factory=list)  # the best so far, over the recording's best
    seconds: list[float] = field(default_factory=list)
    times: dict[Candidate, float] = field(default_factory=dict)  # as the strategy saw them


def replay(landscape: Landscape, contender: Contender, trials: int, seed: int) -> Curve:
    recording, curve = landscape.recording, Curve()
    trial_s, draw_s, times = recording.trial_s, recording.draw_s, curve.times
    pool = RecordedPool(landscape, contender.guided, random.Random(seed))
    strategy = contender.make(pool)
    strategy.effects = contender.effects
    batch = pool.take(pool.add(pool.first_draws())) if contender.guided else []
    clock, speed, draws = 0.0, 0.0, FIRST_DRAWS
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
        strategy.warm_up()
        start, analysed = time.process_time(), pool.analysed
        batch = strategy.propose(times, count, draws)
        analysing_s = (pool.analysed - analysed) * draw_s
        draws = next_draws(draws, CHOOSING_S + analysing_s, count * trial_s)
        clock += time.process_time() - start + analysing_s
        if not batch:
            return curve
