"""Which candidates to try next, given the times of those tried."""

from collections.abc import Hashable
from functools import cache
from math import isfinite

from threadpoolctl import ThreadpoolController

from autotune.search.encoding import Floats
from autotune.search.pool import Candidate, Draw, Pool, Times
from autotune.search.screen import screen
from autotune.search.surrogate import Regressor, Surrogate

FOREST_TRIALS = 64  # a shorter run would not repay the import
POOL_SIZE = 300
LEADERS, PROMISING = 5, 8
RANDOM_SHARE = 0.12  # of the draws, at least. The rest are neighbours.
EVEN_TRIALS = 4  # after this many, half of the draws are neighbours
PROMISING_SHARE = 0.3  # of the neighbours. The rest are the leaders'.
SCREENED = 6  # neighbours for each one that is analysed

_blas = cache(ThreadpoolController)


class RandomSearch:
    def __init__(self, pool: Pool) -> None:
        self.hints: Times = {}  # trials of a similar workload, with times over that one's best
        self.effects: Floats | None = None  # of the features, in the log's other workloads
        self._pool = pool

    def warm_up(self) -> None:
        """Do what is slow and needed once. It is called beside a batch's compiles."""

    def propose(self, times: Times, count: int, draws: float) -> list[Candidate]:
        """`count` candidates, for each of which there is time to analyse `draws` schedules."""
        self._pool.top_up(count)
        return self._pool.take(self._pool.waiting[:count])


class BayesianSearch(RandomSearch):
    """Grows the pool at random and around the leaders, and lets the surrogate choose from it."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._trials = 0
        self._forest: Regressor | None = None

    def warm_up(self) -> None:
        if self._trials >= FOREST_TRIALS and self._forest is None:
            from autotune.search.forest import predict  # scikit-optimize takes over a second

            self._forest = predict

    def propose(self, times: Times, count: int, draws: float) -> list[Candidate]:
        pool, self._trials = self._pool, len(times) + count
        with _blas().limit(limits=1):  # its idle threads would spin beside the workers
            self._grow(times, round(draws * count))
            pool.top_up(count)
            if len(pool.waiting) <= count:
                return pool.take(pool.waiting)
            surrogate = Surrogate(times, self.hints, pool.waiting, self.effects, self._forest)
            batch, ranked = surrogate.choose(count)
        pool.forget([each for each in ranked[POOL_SIZE:] if each not in batch])
        return pool.take(batch)

    def _grow(self, times: Times, count: int) -> None:
        """Analyse `count` more points: those that the model has most hope of, and random ones."""
        pool, draws = self._pool, []
        if times:
            surrogate = Surrogate(times, self.hints, pool.waiting, self.effects)
            # Their neighbours reach further than a leader's.
            promising = surrogate.choose(1)[1][:PROMISING] if pool.waiting else []
            nearby = int(count * min(1 - RANDOM_SHARE, len(times) / (len(times) + EVEN_TRIALS)))
            draws = self._neighbours(promising, int(PROMISING_SHARE * nearby * SCREENED))
            draws += self._neighbours(_leaders(times), nearby * SCREENED - len(draws))
            draws = screen([*dict.fromkeys(draws)], surrogate.merits, nearby, pool.rng)
        pool.add(draws + pool.random_draws(count - len(draws)))

    def _neighbours(self, parents: list[Candidate], count: int) -> list[Draw]:
        """Up to `count` new ones, mostly of the first parents."""
        pool, points = self._pool, [parent.draw for parent in parents if parent.draw]
        weights = [1 / (2 + place) for place in range(len(points))]
        chosen = pool.rng.choices(points, weights, k=2 * count) if points else []
        return [*dict.fromkeys(filter(pool.is_new, map(pool.neighbour, chosen)))][:count]


def _leaders(times: Times) -> list[Candidate]:
    """The fastest few, and the fastest of each family, best first."""
    ranked = _passed(times)
    family_bests = {_family(candidate): candidate for candidate in reversed(ranked)}
    return [c for place, c in enumerate(ranked) if place < LEADERS or family_bests[_family(c)] is c]


def _passed(times: Times) -> list[Candidate]:
    """The points of the spaces that passed, the fastest first."""
    return sorted([c for c in times if c.draw and isfinite(times[c])], key=times.__getitem__)


def _family(candidate: Candidate) -> Hashable:
    return candidate.draw and candidate.draw.space, candidate.analysis.parallel


STRATEGIES = {"bayes": BayesianSearch, "random": RandomSearch}
