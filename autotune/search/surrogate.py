"""A Gaussian process that learns speed from the trials so far, and chooses the next batch."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import erfc, inf, pi, sqrt

import numpy as np

from autotune.search.encoding import (
    Floats,
    balanced,
    choice_table,
    feature_table,
    merits,
    relevant,
    standardized,
    thresholds,
)
from autotune.search.pool import Candidate, Draw, Times
from autotune.search.prior import prior

# From rows with their merits, the merits of other rows.
Regressor = Callable[[Floats, Floats, Floats], Floats]

# A short run has too few trials to fit these to, so they are set by replay.
FEATURES_WEIGHT, CHOICES_WEIGHT, COST_WEIGHT = 0.6, 0.77, 0.24  # in the distance of two candidates
LENGTH_SCALE = 0.8
# The variance of the merit that each term of the kernel explains.
CONSTANT, LINEAR, ADDITIVE, JOINT, CHOICES = 0.6, 0.1, 0.3, 0.5, 0.7
NOISE = 0.15
HINT_NOISE = 0.6  # a trial at another size says less

DOUBT = 1.15  # scales the posterior's spread, and so trades refining the leaders for exploring
# The rules and a first trial can misjudge a whole space. So the log of a candidate's expected
# improvement gets this much more, over 1 + the trials of its space.
NEGLECT = 10.0


class Surrogate:
    """The posterior over the merits of the tried and the waiting candidates."""

    def __init__(
        self,
        times: Times,
        hints: Times,
        waiting: Sequence[Candidate],
        effects: Floats | None = None,
        forest: Regressor | None = None,
    ) -> None:
        self._candidates = [*times, *hints, *waiting]
        self._tried, self._known = tried, known = len(times), len(times) + len(hints)
        best_s = min([time_s for time_s in times.values() if time_s < inf], default=1)
        seen = merits(np.array([*times.values(), *[best_s * hint for hint in hints.values()]]))
        expected = prior(self._candidates, effects)
        expected -= expected[:known].mean() if known else 0

        table, kernel = _encoded(self._candidates, seen)
        noise = np.diag(np.repeat([NOISE, HINT_NOISE], [tried, len(hints)]))
        weights = np.linalg.solve(kernel[:known, :known] + noise, kernel[:known])
        self._mean = expected + (seen - expected[:known]) @ weights
        self._covariance = kernel[known:, known:] - kernel[known:, :known] @ weights[:, known:]
        if forest:
            self._mean = (self._mean + forest(table[:known], seen, table)) / 2

    @property
    def merits(self) -> dict[Draw, float]:
        """Those that it expects of the candidates that are points of the spaces."""
        pairs = zip(self._candidates, self._mean.tolist(), strict=True)
        return {each.draw: merit for each, merit in pairs if each.draw}

    def choose(self, count: int) -> tuple[list[Candidate], list[Candidate]]:
        """A batch, and all that wait, the most promising first.

        Each pick has the greatest expected improvement, were those before it already tried.
        """
        waiting, mean = self._candidates[self._known :], self._mean[self._known :]
        # The best time was partly luck, so the bar is what the model believes of the best.
        gains = mean - (self._mean[: self._tried] if self._tried else mean).max()
        spaces = np.array([_space(each) for each in waiting])
        tried = Counter(map(_space, self._candidates[: self._tried]))
        # After the default, each space's first point is tried, if only in this very batch.
        trials = np.array([tried[space] or min(1, self._tried) for space in spaces])
        variance, explained = np.diag(self._covariance), np.zeros((count, len(waiting)))
        picks: list[int] = []
        for number in range(count):
            scores = _log_improvement(gains, DOUBT * np.sqrt(np.maximum(variance, 1e-9)))
            scores += NEGLECT / (1 + trials)
            if not picks:
                ranked = [waiting[index] for index in np.argsort(-scores, kind="stable")]
            scores[picks] = -inf
            picks.append(pick := int(np.argmax(scores)))
            # Were it to turn out as expected, we would be surer of those that are like it.
            shared = self._covariance[pick] - explained[:, pick] @ explained
            explained[number] = shared / sqrt(variance[pick] + NOISE)
            variance = variance - explained[number] ** 2
            trials += spaces == spaces[pick]
        return [waiting[pick] for pick in picks], ranked


def _encoded(candidates: Sequence[Candidate], seen: Floats) -> tuple[Floats, Floats]:
    """A row for each candidate, and the kernel: the covariance of each pair's merits.

    The first candidates have the merits `seen`.
    """
    features = relevant(balanced(feature_table(candidates)), seen)
    choices = relevant(balanced(choice_table(candidates)), seen)
    costs = standardized(np.array([[each.analysis.cost] for each in candidates]))
    table = np.hstack([FEATURES_WEIGHT * features, CHOICES_WEIGHT * choices, COST_WEIGHT * costs])
    steps = np.hstack([relevant(thresholds(each), seen) for each in (features, choices)])
    products = table @ table.T
    apart = sqrt(3) / LENGTH_SCALE * _distances(products)
    return table, (
        CONSTANT
        + LINEAR * products
        + ADDITIVE / 2 * (steps @ steps.T)
        + JOINT * (1 + apart) * np.exp(-apart)  # Matérn 3/2
        + CHOICES * np.exp(-_distances(choices @ choices.T))
    )


def _distances(products: Floats) -> Floats:
    squares = np.diag(products)
    distances: Floats = np.sqrt(np.maximum(squares[:, None] + squares - 2 * products, 0))
    return distances


def _log_improvement(gains: Floats, spreads: Floats) -> Floats:
    """The log of the expected part above 0 of normal variables."""
    z = np.maximum(gains / spreads, -30)  # below which it underflows
    above = np.array([*map(erfc, (-z / sqrt(2)).tolist())]) / 2
    logs: Floats = np.log(spreads * (z * above + np.exp(-z * z / 2) / sqrt(2 * pi)))
    return logs


def _space(candidate: Candidate) -> str:
    return candidate.draw.space if candidate.draw else ""
