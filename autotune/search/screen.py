"""Picks the points that are worth an analysis, which costs a hundred times more than this does.

Each option of each hole is given an effect, by ridge regression on what the surrogate believes of
the points that have been analysed. So the screen learns what features say without computing any.
"""

import random
from collections.abc import Mapping, Sequence

import numpy as np

from autotune.search.encoding import Floats
from autotune.search.pool import Draw

RIDGE = 1.5  # in points: an option that is taken this often gets half of the credit
LUCK = 0.3  # the spread of an unknown option's effect, which lets it through now and then


def screen(
    draws: Sequence[Draw], merits: Mapping[Draw, float], count: int, rng: random.Random
) -> list[Draw]:
    if len(draws) <= count:
        return list(draws)
    known, new = np.split(_options([*merits, *draws]), [len(merits)])
    similarity = known @ known.T + RIDGE * np.eye(len(merits))
    effects = known.T @ np.linalg.solve(similarity, np.array([*merits.values()]))
    doubts = LUCK * np.sqrt(new @ (1 / (1 + known.sum(axis=0) / RIDGE)))
    scores = new @ effects + doubts * np.array([rng.gauss() for _ in draws])
    return [draws[index] for index in np.argsort(-scores)[:count]]


def _options(draws: Sequence[Draw]) -> Floats:
    """A column for each space, and for each option of each of its holes."""
    columns: dict[tuple[str, int, int], int] = {}
    rows = [
        [columns.setdefault((space, *pick), len(columns)) for pick in enumerate((0, *point))]
        for space, point in draws
    ]
    table = np.zeros((len(rows), len(columns)))
    table[np.repeat(range(len(rows)), [*map(len, rows)]), np.concatenate(rows)] = 1
    return table
