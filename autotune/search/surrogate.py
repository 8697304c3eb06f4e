"""A Gaussian process that learns speed from the trials so far, and chooses the next batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from skopt.acquisition import gaussian_ei
from skopt.learning import GaussianProcessRegressor
from skopt.learning.gaussian_process.kernels import ConstantKernel, DotProduct, Matern
from threadpoolctl import ThreadpoolController

from autotune.search.encoding import Floats, encode
from autotune.search.pool import Candidate, Times

# Fitting these to each run's trials takes longer than a batch does, so they are set by replay.
KERNEL = Matern(1.0, nu=1.5) + ConstantKernel(0.3) * DotProduct(sigma_0=2.0)
NOISE = 0.05
HINT_NOISE = 0.5  # a trial at another size says less
SHORTLIST = 100

_BLAS = ThreadpoolController()


def choose(
    times: Times, hints: Times, candidates: Sequence[Candidate], count: int
) -> tuple[list[Candidate], list[Candidate]]:
    """A batch of `count`, and all the candidates in the order of their expected time."""
    with _BLAS.limit(limits=1):  # its idle threads would spin beside the timings
        known, table = np.split(encode([*times, *hints, *candidates]), [len(times) + len(hints)])
        model = _fitted(known, times, hints)
        # The best time was partly luck, so the bar is what the model believes of the best.
        bar = model.predict(known[: len(times)]).min()
        order = np.argsort(model.predict(table))
        shortlist = order[: max(SHORTLIST, 2 * count)]
        picks = _picks(_Belief(*model.predict(table[shortlist], return_cov=True)), bar, count)
    return [candidates[shortlist[pick]] for pick in picks], [candidates[index] for index in order]


def _fitted(table: Floats, times: Times, hints: Times) -> GaussianProcessRegressor:
    """It learns speed, not time, so that how slow the slow ones are matters little."""
    own = np.array(list(times.values()))
    speeds = np.concatenate([own.min() / own, 1 / np.array(list(hints.values()))])
    noise = np.repeat([NOISE, HINT_NOISE], [len(times), len(hints)])
    losses = (speeds.mean() - speeds) / (speeds.std() + 1e-9)
    return GaussianProcessRegressor(KERNEL, noise, optimizer=None).fit(table, losses)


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
