"""How a run's best time has fallen, and what further trials can be expected to gain."""

from math import inf

WORTHWHILE = 0.01  # a smaller gain is not worth further trials
# A run has converged once its latest trials, at least so many and this share of all, gained less.
PATIENCE, PATIENCE_SHARE = 32, 1 / 3
BATCH = 8
FIRST_SHARE = 0.2  # of the distance to the machine's limit, which a first batch closes
LEAST_HEADROOM = 0.02  # a formula may spell out more operations than its best code needs


class Progress:
    def __init__(self) -> None:
        self._bests: dict[int, float] = {}  # the best time, by the trials that had been made

    def note(self, trials: int, best_s: float) -> None:
        self._bests[trials] = best_s

    @property
    def trials(self) -> int:
        return max(self._bests, default=0)

    @property
    def best_s(self) -> float:
        return self._bests.get(self.trials, inf)

    @property
    def has_converged(self) -> bool:
        return self.trials > PATIENCE and self._recent_gain() < WORTHWHILE

    def expected_gain(self, headroom: float, earlier_trials: int = 0) -> float:
        """The share of the time that the next batch should save. `headroom` is the most it could.

        The best of n draws is beaten by the next b with a chance of b / (n + b).
        """
        headroom = max(headroom, LEAST_HEADROOM)
        gain = min(headroom, FIRST_SHARE * headroom + self._recent_gain())
        return gain * BATCH / (earlier_trials + self.trials + BATCH)

    def _recent_gain(self) -> float:
        since = self.trials - max(PATIENCE, PATIENCE_SHARE * self.trials)
        timed = [trials for trials, best_s in self._bests.items() if best_s < inf]
        if not timed:
            return 1.0 if self._bests else 0.0
        then = max([trials for trials in timed if trials <= since], default=min(timed))
        return max(0, 1 - self.best_s / self._bests[then])
