"""Which candidates to try next, given the time of each one tried (infinite if it failed).

A strategy's `prepare` runs beside a batch's compiles. Its `propose` keeps every worker waiting.
"""

from collections.abc import Callable, Hashable, Mapping
from math import isfinite, log

from autotune.search.pool import Candidate, Pool

Times = Mapping[Candidate, float]

INITIAL_TRIALS = 16  # with fewer, the rules' modelled cost ranks better than a learned model
POOL_SIZE = 600
# For each candidate of a batch. A draw costs an analysis, a fiftieth of a compile or more.
RANDOM_DRAWS = 2
LEADER_DRAWS = 4
PROMISING_DRAWS = 2
NEW_BEST_DRAWS = 3


class RandomSearch:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def prepare(self, times: Times, count: int) -> None:
        self._pool.add_random(0, until_waiting=count)

    def propose(self, times: Times, count: int) -> list[Candidate]:
        self.prepare(times, count)
        return self._pool.take(self._pool.waiting[:count])


class BayesianSearch:
    """Grows the pool at random and around the leaders, and lets the surrogate choose from it."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._best: list[Candidate] = []
        self._promising: list[Candidate] = []  # their neighbours reach further than a leader's

    def prepare(self, times: Times, count: int) -> None:
        _add_neighbours(self._pool, _leaders(times), LEADER_DRAWS * count)
        _add_neighbours(self._pool, self._promising, PROMISING_DRAWS * count)
        self._pool.add_random(RANDOM_DRAWS * count, until_waiting=0)

    def propose(self, times: Times, count: int) -> list[Candidate]:
        pool = self._pool
        if (best := _leaders(times)[:1]) != self._best:
            self._best = best
            _add_neighbours(pool, best, NEW_BEST_DRAWS * count)
        pool.add_random(0, until_waiting=count)
        if sum(map(isfinite, times.values())) < INITIAL_TRIALS or len(pool.waiting) <= count:
            return pool.take(_initial_design(pool, times, count))

        from autotune.search.surrogate import Surrogate  # a short run is spared this slow import

        model = Surrogate(list(times), list(times.values()), seed=pool.rng.getrandbits(32))
        # The trees know nothing of a region with no trials, so the prior keeps a place in a batch.
        scouts = pool.take(_initial_design(pool, times, count // 8))
        ranked = model.rank(pool.waiting, count - len(scouts))
        pool.forget(ranked[POOL_SIZE:])
        self._promising = ranked[:count]
        return pool.take(ranked[: count - len(scouts)]) + scouts


def _initial_design(pool: Pool, times: Times, count: int) -> list[Candidate]:
    """The cheapest by the rules' cost, blurred for variety, from each family in turn."""
    blurred = {each: each.analysis.cost + pool.rng.gauss(0, 0.1) for each in pool.waiting}
    families: dict[Hashable, list[Candidate]] = {}
    for candidate in sorted(blurred, key=blurred.__getitem__):
        families.setdefault(_family(candidate), []).append(candidate)
    # The rules can misjudge a whole family, as its trials show. One with none gets the benefit.
    errors: dict[Hashable, float] = {}
    for candidate in sorted(times, key=times.__getitem__):
        if candidate.space is not None and isfinite(times[candidate]):
            errors.setdefault(_family(candidate), log(times[candidate]) - candidate.analysis.cost)
    least_error = min(errors.values(), default=0)
    # A family's n-th member pays for the n before it, so a much worse family still gets few.
    scores = {
        candidate: blurred[candidate] + errors.get(family, least_error) + 0.1 * place
        for family, members in families.items()
        for place, candidate in enumerate(members[:count])
    }
    return sorted(scores, key=scores.__getitem__)[:count]


def _leaders(times: Times) -> list[Candidate]:
    """The fastest few, and the fastest of each family, best first."""
    passed = [each for each in times if each.space is not None and isfinite(times[each])]
    ranked = sorted(passed, key=times.__getitem__)
    champions = {_family(candidate): candidate for candidate in reversed(ranked)}
    return [c for place, c in enumerate(ranked) if place < 5 or champions[_family(c)] is c]


def _family(candidate: Candidate) -> Hashable:
    return candidate.space, candidate.analysis.parallel


def _add_neighbours(pool: Pool, parents: list[Candidate], draws: int) -> None:
    if parents:
        weights = [1 / (2 + place) for place in range(len(parents))]
        for parent in pool.rng.choices(parents, weights, k=draws):
            pool.add_neighbour(parent)


STRATEGIES: dict[str, Callable[[Pool], BayesianSearch | RandomSearch]] = {
    "bayes": BayesianSearch,
    "random": RandomSearch,
}
