"""Which candidates to try next, given the time of each one tried (infinite if it failed)."""

from collections.abc import Callable, Hashable, Mapping
from math import isfinite

from autotune.search.pool import Candidate, Pool

Times = Mapping[Candidate, float]
Strategy = Callable[[Pool, Times, int], list[Candidate]]

INITIAL_TRIALS = 20  # with fewer, the rules' modelled cost ranks better than a learned model
POOL_SIZE = 600
# For each candidate of a batch. A draw costs an analysis, about a fiftieth of a compile.
RANDOM_DRAWS = 3
NEIGHBOUR_DRAWS = 7
PROMISING_DRAWS = 3


def random_search(pool: Pool, times: Times, count: int) -> list[Candidate]:
    pool.add_random(0, until_waiting=count)
    return pool.take(pool.waiting[:count])


def bayesian_search(pool: Pool, times: Times, count: int) -> list[Candidate]:
    """Grow the pool at random and around the leaders, then let the surrogate choose from it."""
    passed = sorted((c for c in times if isfinite(times[c])), key=times.__getitem__)
    _add_neighbours(pool, _leaders(passed), NEIGHBOUR_DRAWS * count)
    pool.add_random(RANDOM_DRAWS * count, until_waiting=count)
    if len(passed) < INITIAL_TRIALS or len(pool.waiting) <= count:
        return pool.take(_initial_design(pool, count))

    from autotune.search.surrogate import Surrogate  # takes a second, so not before it is needed

    model = Surrogate(list(times), list(times.values()), seed=pool.rng.getrandbits(32))
    ranked = [pool.waiting[index] for index in model.predict(pool.waiting).argsort()]
    pool.forget(ranked[POOL_SIZE:])
    # Neighbours of what only looks good reach further from the leaders than one trial would.
    _add_neighbours(pool, ranked[:count], PROMISING_DRAWS * count)
    # The trees know nothing of a region with no trials, so the prior keeps one place in a batch.
    scouts = pool.take(_initial_design(pool, count // 8))
    return pool.take(model.choose(pool.waiting, count - len(scouts))) + scouts


def _initial_design(pool: Pool, count: int) -> list[Candidate]:
    """The cheapest by the rules' cost, blurred for variety, from each family in turn."""
    blurred = {each: each.analysis.cost + pool.rng.gauss(0, 0.1) for each in pool.waiting}
    families: dict[Hashable, list[Candidate]] = {}
    for candidate in sorted(blurred, key=blurred.__getitem__):
        families.setdefault(_family(candidate), []).append(candidate)
    # A family's n-th member pays for the n before it, so a much worse family still gets few.
    scores = {
        candidate: blurred[candidate] + 0.15 * place
        for family in families.values()
        for place, candidate in enumerate(family[:count])
    }
    return sorted(scores, key=scores.__getitem__)[:count]


def _leaders(ranked: list[Candidate]) -> list[Candidate]:
    """The fastest few, and the fastest of each family, best first."""
    ranked = [candidate for candidate in ranked if candidate.space is not None]
    champions = {_family(candidate): candidate for candidate in reversed(ranked)}
    return [c for place, c in enumerate(ranked) if place < 5 or champions[_family(c)] is c]


def _family(candidate: Candidate) -> Hashable:
    return candidate.space, candidate.analysis.parallel


def _add_neighbours(pool: Pool, parents: list[Candidate], draws: int) -> None:
    if parents:
        weights = [1 / (2 + place) for place in range(len(parents))]
        for parent in pool.rng.choices(parents, weights, k=draws):
            pool.add_neighbour(parent)


STRATEGIES: dict[str, Strategy] = {"bayes": bayesian_search, "random": random_search}
