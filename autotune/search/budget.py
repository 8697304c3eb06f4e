"""How a run's trials and seconds are shared among batches, the model and re-measurement."""

import time
from collections import deque
from statistics import median_low

from autotune.search.job import Job

# A larger batch leaves cores idle less often, and a smaller one learns sooner.
SMALLEST_BATCH = 8
BATCH_PER_WORKER = 2
BATCH_GROWTH = 1 / 16  # of the trials so far
LARGEST_BATCH = 64  # unless there are workers for more

MODEL_SHARE = 0.2  # of the time that a batch takes to measure, for choosing it
FEWEST_DRAWS, FIRST_DRAWS, MOST_DRAWS = 1.25, 6.0, 8.0  # analysed for each candidate of a batch

REMEASURE_SHARE = (
    0.1  # of the run. Telling the leaders apart gains more than the last trials would.
)
REMEASURE_ROUNDS = 150
FEWEST_ROUNDS = 6
SPARE_SHARE, LEAST_SPARE_S = 0.04, 2.0  # what one very slow candidate may cost
EXIT_S = 0.6  # for the interpreter to start and stop, and the workers to end


class Budget:
    def __init__(self, job: Job) -> None:
        self.trials, self.seconds = job.budget
        self.spare_s = max(LEAST_SPARE_S, SPARE_SHARE * self.seconds)
        self.model_s = 0.0  # spent so far on choosing candidates
        self.draws = FIRST_DRAWS
        self.epilogue_s = 0.0  # kept for after the re-measurement
        self._end = job.started + self.seconds - min(EXIT_S, self.seconds / 4)
        self._started = job.started
        self._trial_s: deque[float] = deque(maxlen=3)  # wall time for each of a batch's candidates

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def learn(self, count: int, choosing_s: float, measuring_s: float) -> None:
        """From a batch of `count` candidates."""
        self.model_s += choosing_s
        self._trial_s.append((choosing_s + measuring_s) / max(1, count))
        if choosing_s:
            self.draws = next_draws(self.draws, choosing_s, measuring_s)

    def deadline(self, round_s: float) -> float:
        """When trials must end, on the monotonic clock, given a round of re-measurement."""
        remeasure_s = max(FEWEST_ROUNDS * round_s, self._remeasure_s(round_s, self.seconds))
        return self._end - self.epilogue_s - remeasure_s

    def next_batch(self, done: int, workers: int, deadline: float) -> int:
        """0 once the trials or the seconds are spent."""
        # A batch that is cut short while it compiles is lost whole, so the last ones shrink.
        usual_s = median_low(self._trial_s or [0])
        fitting = max(0, deadline - time.monotonic()) / max(1.5 * usual_s, 0.001)
        return int(min(batch_size(done, workers), self.trials - done, fitting))

    def remeasure_s(self, round_s: float) -> float:
        left_s = self._end - self.epilogue_s - time.monotonic()
        return max(
            0, min(left_s, self._remeasure_s(round_s, self.elapsed_s / (1 - REMEASURE_SHARE)))
        )

    def _remeasure_s(self, round_s: float, run_s: float) -> float:
        return min(REMEASURE_ROUNDS * round_s, REMEASURE_SHARE * run_s)


def batch_size(done: int, workers: int) -> int:
    grown = min(LARGEST_BATCH, int(BATCH_GROWTH * done))
    return max(SMALLEST_BATCH, BATCH_PER_WORKER * workers, grown)


def next_draws(draws: float, choosing_s: float, measuring_s: float) -> float:
    """As many as bring the model's time to its share."""
    return min(max(draws * MODEL_SHARE * measuring_s / choosing_s, FEWEST_DRAWS), MOST_DRAWS)
