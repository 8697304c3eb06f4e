"""A Gaussian process that learns speed from the trials so far, and chooses the next batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from skopt.acquisition import gaussian_ei
from skopt.learning import GaussianProcessRegressor
from skopt.learning.gaussian_process.kernels import ConstantKernel, DotProduct, Matern

from autotune.search.encoding import Floats, encode, merits
from autotune.search.pool import Candidate, Times

# Fitting these to each run's trials would take longer than a batch does, so they are set by replay.
KERNEL = Matern(0.5, nu=1.5) + ConstantKernel(0.15) * DotProduct(sigma_0=2.0)
NOISE = 0.1
HINT_NOISE = 0.6  # a trial at another size says less
PRIOR_WEIGHT = 0.6  # of the rules' modelled speed, from which the model learns the difference
SHORTLIST = 50


def choose(
    times: Times, hints: Times, candidates: Sequence[Candidate], count: int
) -> tuple[list[Candidate], list[Candidate]]:
    """A batch of `count`, and all the candidates, the most promising first."""
    everyone, known = [*times, *hints, *candidates], len(times) + len(hints)
    table, prior = encode(everyone), _prior(everyone, known)
    own = np.array([*times.values()])
    losses = -merits(np.concatenate([own.min() / own, 1 / np.array([*hints.values()])]))
    noise = np.repeat([NOISE, HINT_NOISE], [len(times), len(hints)])
    model = GaussianProcessRegressor(KERNEL, noise, optimizer=None)
    model.fit(table[:known], losses - prior[:known])

    expected = model.predict(table) + prior
    order = known + np.argsort(expected[known:])
    shortlist = order[: max(SHORTLIST, 2 * count)]
    _, covariance = model.predict(table[shortlist], return_cov=True)
    # The best time was partly luck, so the bar is what the model believes of the best.
    picks = _picks(_Belief(expected[shortlist], covariance), expected[: len(times)].min(), count)
    return [everyone[index] for index in shortlist[picks]], [everyone[index] for index in order]


def _prior(candidates: Sequence[Candidate], known: int) -> Floats:
    """Losses as the rules expect them, centred on those of the `known` first candidates."""
    costs = np.array([each.analysis.cost for each in candidates])
    speeds = np.exp(costs.min() - costs)
    losses: Floats = PRIOR_WEIGHT * (speeds[:known].mean() - speeds) / (speeds.std() + 1e-9)
    return losses


def _picks(belief: "_Belief", bar: float, count: int) -> list[int]:
    """Each has the greatest expected improvement, were those before it already tried."""
    picks: list[int] = []
    for _ in range(count):
        improvement = gaussian_ei(None, belief, y_opt=bar, xi=0.0)
        improvement[picks] = -1
        picks.append(int(np.argmax(improvement)))
        belief = belief.after_trying(picks[-1])
    return picks


@dataclass(frozen=True)
class _Belief:
    """The posterior over a shortlist, in the form that scikit-optimize's acquisitions take."""

    mean: Floats
    covariance: Floats

    def predict(self, _: None, return_std: bool) -> tuple[Floats, Floats]:
        return self.mean, np.sqrt(np.maximum(np.diag(self.covariance), 0))

    def after_trying(self, pick: int) -> "_Belief":
        """If it turned out as expected, we would be surer of those that are like it."""
        shared = self.covariance[pick] / sqrt(self.covariance[pick, pick] + NOISE)
        return _Belief(self.mean, self.covariance - np.outer(shared, shared))
