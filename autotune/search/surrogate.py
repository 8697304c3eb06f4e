"""A model of log time, learned from the trials so far."""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import log2

import numpy as np
from numpy.typing import NDArray
from skopt.acquisition import gaussian_ei
from skopt.learning import ExtraTreesRegressor

from autotune.search.pool import Candidate

Floats = NDArray[np.float64]

TREES = 32  # 100 rank a little better and take three times as long
# In log time. How much slower the slow ones are should not use up the trees or widen their spread.
WORST_GAP = 1.2
NUMBER = re.compile(r"\b\d+\b")


class Surrogate:
    """Extra trees on the rules' features, their modelled cost and the schedule's own choices."""

    def __init__(self, tried: Sequence[Candidate], times: Sequence[float], seed: int) -> None:
        """A failed trial has an infinite time, and is learned as one of the slowest."""
        names = dict.fromkeys(name for candidate in tried for name in choices(candidate.schedule))
        self._columns = {name: column for column, name in enumerate(names)}
        targets = np.minimum(np.log(times) - np.log(min(times)), WORST_GAP)
        self._trees = ExtraTreesRegressor(
            n_estimators=TREES, max_features=0.5, min_samples_leaf=2, random_state=seed
        ).fit(self._table(tried), targets)
        # The best time was partly luck, so the bar is what the model believes of the best.
        self._bar = self._trees.predict(self._table(tried)).min()

    def rank(self, candidates: Sequence[Candidate], count: int) -> list[Candidate]:
        """A batch of `count`, and then the others by their expected time.

        The batch takes turns between the least expected time and the greatest expected
        improvement. Each pick discounts the candidates that share its leaves, for diversity.
        """
        table = self._table(candidates)
        leaves = self._trees.apply(table)
        improvement = gaussian_ei(table, self._trees, y_opt=self._bar, xi=0.0) + 1e-12
        speed = np.exp(-4 * self._trees.predict(table))
        novelty = np.ones(len(candidates))
        batch: list[int] = []
        for turn in range(min(count, len(candidates))):
            pick = int(np.argmax((improvement if turn % 2 else speed) * novelty))
            batch.append(pick)
            novelty *= 1 - 0.7 * (leaves == leaves[pick]).mean(axis=1)
            novelty[pick] = -1
        others = [index for index in np.argsort(-speed) if index not in batch]
        return [candidates[index] for index in batch + others]

    def _table(self, candidates: Sequence[Candidate]) -> Floats:
        chosen = np.zeros((len(candidates), len(self._columns)))
        for row, candidate in enumerate(candidates):
            for name, value in choices(candidate.schedule).items():
                if name in self._columns:
                    chosen[row, self._columns[name]] = value
        modelled = [(*each.analysis.features, each.analysis.cost) for each in candidates]
        return np.hstack([np.array(modelled), chosen])


@lru_cache(maxsize=4096)
def choices(schedule: str) -> dict[str, float]:
    """The steps that a schedule takes, their factors and each reordered loop's depth.

    They are read from the text, not the point, so they serve across spaces and for logged trials.
    """
    found: dict[str, float] = {}
    for step in schedule.splitlines():
        if step.startswith("reorder("):
            loops = reversed(step.removeprefix("reorder(").removesuffix(")").split(", "))
            found |= {f"depth of {loop}": depth for depth, loop in enumerate(loops, 1)}
        else:
            factors = [int(number) for number in NUMBER.findall(step)]
            found[NUMBER.sub("#", step)] = 1 + sum(log2(1 + factor) for factor in factors)
    return found
