"""How a run's trials and seconds are shared among batches, the model and re-measurement."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from statistics import median_low

# A larger batch leaves cores idle less often, and a smaller one learns sooner.
SMALLEST_BATCH = 8
BATCH_PER_WORKER = 2
BATCH_GROWTH = 1 / 16  # of the trials so far
LARGEST_BATCH = 64  # unless there are workers for more

MODEL_SHARE = 0.2  # of the time that a batch takes to measure, for choosing it
FEWEST_DRAWS, FIRST_DRAWS, MOST_DRAWS = 1.25, 6.0, 8.0  # analysed for each candidate of a batch

REMEASURE_SHARE = 0.1  # of the run: to tell the leaders apart gains more than last trials would
REMEASURE_ROUNDS = 150
FEWEST_ROUNDS = 6  # unless they take more than this share of the run:
LONG_ROUNDS_SHARE = 0.15
SPARE_SHARE, LEAST_SPARE_S = 0.04, 2.0  # what one very slow candidate may cost


class Budget:
    """One run's. Its clock runs only during its own turns."""

    def __init__(self, trials: float, seconds: float, shared_s: float, settles: bool) -> None:
        """`shared_s` are the seconds of all runs. One that `settles` ends once it has converged."""
        self.trials, self.seconds, self.settles = trials, min(seconds, shared_s), settles
        self.spare_s = max(LEAST_SPARE_S, SPARE_SHARE * self.seconds)
        self.model_s = 0.0  # spent so far on choosing candidates
        self.draws = FIRST_DRAWS
        self.fair_s = self.seconds  # what it would get if all runs got the same
        self.shared_trials = inf  # those that all runs have left
        self._end = inf
        self._spent_s = 0.0
        self._since: float | None = None  # the start of this turn
        self._trial_s: deque[float] = deque(maxlen=3)  # wall time for each of a batch's candidates

    @property
    def spent_s(self) -> float:
        return self._spent_s + (0 if self._since is None else time.monotonic() - self._since)

    @property
    def left_s(self) -> float:
        return min(self._end - time.monotonic(), self.seconds - self.spent_s)

    @property
    def trial_s(self) -> float:
        return median_low(self._trial_s or [0])

    def allow(self, trials: float, end: float) -> None:
        """What the other runs leave to it: more trials, and a moment on the monotonic clock."""
        self.shared_trials, self._end = trials, end

    @contextmanager
    def turn(self, since: float | None = None) -> Iterator[None]:
        self._since = time.monotonic() if since is None else since
        try:
            yield
        finally:
            self._spent_s, self._since = self.spent_s, None

    def learn(self, count: int, choosing_s: float, measuring_s: float) -> None:
        """From a batch of `count` candidates."""
        self.model_s += choosing_s
        self._trial_s.append((choosing_s + measuring_s) / max(1, count))
        if choosing_s:
            self.draws = next_draws(self.draws, choosing_s, measuring_s)

    def trials_left(self, done: int) -> float:
        return min(self.trials - done, self.shared_trials)

    def next_batch(self, done: int, workers: int, left_s: float) -> int:
        """0 once the trials are spent, or none fits into `left_s`."""
        fitting = max(0, left_s) / max(self.trial_s, 0.001)
        return int(max(0, min(batch_size(done, workers), self.trials_left(done), fitting)))

    def remeasure_s(self, round_s: float) -> float:
        """What is due to the re-measurement by now, given one round of it."""
        share_s = self.spent_s * REMEASURE_SHARE / (1 - REMEASURE_SHARE)
        fewest_s = min(FEWEST_ROUNDS * round_s, LONG_ROUNDS_SHARE * self.seconds)
        return max(round_s, fewest_s, min(REMEASURE_ROUNDS * round_s, share_s))


def batch_size(done: int, workers: int) -> int:
    grown = min(LARGEST_BATCH, int(BATCH_GROWTH * done))
    return max(SMALLEST_BATCH, BATCH_PER_WORKER * workers, grown)


def next_draws(draws: float, choosing_s: float, measuring_s: float) -> float:
    """As many as bring the model's time to its share."""
    return min(max(draws * MODEL_SHARE * measuring_s / choosing_s, FEWEST_DRAWS), MOST_DRAWS)
