"""A simple evolutionary search, as a baseline."""

from autotune.search.pool import Candidate, Draw, Pool, Times
from autotune.search.strategies import RandomSearch

POPULATION = 16
TOURNAMENT = 3
ATTEMPTS = 20  # for each child, before it is drawn at random


class Evolution(RandomSearch):
    """The fastest trials breed: tournaments pick two, whose holes are mixed and then mutated."""

    def propose(self, times: Times, count: int, draws: float) -> list[Candidate]:
        pool = self._pool
        population = [each.draw for each in sorted(times, key=times.__getitem__) if each.draw]
        for _ in range(ATTEMPTS * count if len(population) >= POPULATION else 0):
            if len(pool.waiting) < count:
                pool.add([_child(population[:POPULATION], pool)])
        return super().propose(times, count, draws)


def _child(population: list[Draw], pool: Pool) -> Draw:
    def tournament(entrants: list[Draw]) -> Draw:
        return entrants[min(pool.rng.choices(range(len(entrants)), k=TOURNAMENT))]

    first = tournament(population)
    second = tournament([draw for draw in population if draw.space == first.space])
    mixed = tuple(map(pool.rng.choice, zip(first.point, second.point, strict=True)))
    return pool.neighbour(Draw(first.space, mixed))
