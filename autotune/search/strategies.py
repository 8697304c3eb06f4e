"""Which candidates to try next, given the times of those tried."""

from collections.abc import Callable, Hashable
from math import isfinite, log

from threadpoolctl import ThreadpoolController

from autotune.search.pool import Candidate, Draw, Pool, Times
from autotune.search.screen import screen

INITIAL_TRIALS = 8  # with fewer, the rules' modelled cost ranks better than a learned model
POOL_SIZE = 300
LEADERS = 5
# Shares of the draws. The rest are neighbours of the leaders.
RANDOM_SHARE = 0.12
PROMISING_SHARE = 0.25
SCREENED = 6  # neighbours for each one that is analysed


class RandomSearch:
    def __init__(self, pool: Pool) -> None:
        self.hints: Times = {}  # trials of a similar workload, with times over that one's best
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
        self._choose: Callable[..., tuple[list[Candidate], list[Candidate]]] | None = None
        self._promising: list[Candidate] = []  # their neighbours reach further than a leader's
        self._blas = ThreadpoolController()

    def warm_up(self) -> None:
        if self._choose is None:
            from autotune.search.surrogate import choose  # scikit-optimize takes over a second

            self._choose = choose
            self._blas = ThreadpoolController()  # SciPy has brought a BLAS of its own

    def propose(self, times: Times, count: int, draws: float) -> list[Candidate]:
        pool, passed = self._pool, sum(map(isfinite, times.values()))
        with self._blas.limit(limits=1):  # its idle threads would spin beside the workers
            self._grow(times, round(draws * count), SCREENED if passed >= INITIAL_TRIALS else 1)
            pool.top_up(count)
            informed = passed and passed + len(self.hints) >= INITIAL_TRIALS
            if not (self._choose and informed and len(pool.waiting) > count):
                return pool.take(_initial_design(pool, times, count))
            batch, ranked = self._choose(times, self.hints, pool.waiting, count)
        pool.forget([each for each in ranked[POOL_SIZE:] if each not in batch])
        self._promising = ranked[:count]
        return pool.take(batch)

    def _grow(self, times: Times, count: int, screened: int) -> None:
        pool, nearby = self._pool, int((1 - RANDOM_SHARE) * count)
        draws = self._neighbours(self._promising, int(PROMISING_SHARE * count * screened))
        draws += self._neighbours(_leaders(times), nearby * screened - len(draws))
        draws = screen(list(dict.fromkeys(draws)), times, nearby, pool.rng.getrandbits(32))
        pool.add(draws + pool.random_draws(count - len(draws)))

    def _neighbours(self, parents: list[Candidate], count: int) -> list[Draw]:
        """Up to `count` new ones, mostly of the first parents."""
        pool, points = self._pool, [parent.draw for parent in parents if parent.draw]
        weights = [1 / (2 + place) for place in range(len(points))]
        chosen = pool.rng.choices(points, weights, k=2 * count) if points else []
        return [*dict.fromkeys(filter(pool.is_new, map(pool.neighbour, chosen)))][:count]


def _initial_design(pool: Pool, times: Times, count: int) -> list[Candidate]:
    """The cheapest by the rules' cost, blurred for variety, from each family in turn."""
    blurred = {each: each.analysis.cost + pool.rng.gauss(0, 0.1) for each in pool.waiting}
    families: dict[Hashable, list[Candidate]] = {}
    for candidate in sorted(blurred, key=blurred.__getitem__):
        families.setdefault(_family(candidate), []).append(candidate)
    # The rules can misjudge a whole family, as its trials show. One with none gets the benefit.
    errors: dict[Hashable, float] = {}
    for candidate in _passed(times):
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
    ranked = _passed(times)
    family_bests = {_family(candidate): candidate for candidate in reversed(ranked)}
    return [c for place, c in enumerate(ranked) if place < LEADERS or family_bests[_family(c)] is c]


def _passed(times: Times) -> list[Candidate]:
    """The points of the spaces that passed, the fastest first."""
    return sorted([c for c in times if c.draw and isfinite(times[c])], key=times.__getitem__)


def _family(candidate: Candidate) -> Hashable:
    return candidate.draw and candidate.draw.space, candidate.analysis.parallel


STRATEGIES = {"bayes": BayesianSearch, "random": RandomSearch}
