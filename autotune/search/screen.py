"""Picks the points that are worth an analysis, which costs a hundred times more than this does.

Each option of each hole is given an effect on the speed, by ridge regression on the trials.
"""

from collections.abc import Sequence

import numpy as np

from autotune.search.encoding import Floats, merits
from autotune.search.pool import Draw, Times

RIDGE = 1.5  # in trials: an option that is tried this often gets half of the credit
LUCK = 0.3  # the spread of an untried option's effect, which lets it through now and then


def screen(draws: Sequence[Draw], times: Times, count: int, seed: int) -> list[Draw]:
    tried = {each.draw: time_s for each, time_s in times.items() if each.draw}
    if len(draws) <= count or not tried:
        return list(draws)
    known, new = np.split(_options([*tried, *draws]), [len(tried)])
    similarity = known @ known.T + RIDGE * np.eye(len(tried))
    speeds = min(times.values()) / np.array([*tried.values()])
    effects = known.T @ np.linalg.solve(similarity, merits(speeds))
    doubts = LUCK * np.sqrt(new @ (1 / (1 + known.sum(axis=0) / RIDGE)))
    scores = new @ effects + doubts * np.random.default_rng(seed).standard_normal(len(draws))
    return [draws[index] for index in np.argsort(-scores)[:count]]


def _options(draws: Sequence[Draw]) -> Floats:
    """A column for each space, and for each option of each of its holes."""
    columns: dict[tuple[str, int, int], int] = {}
    rows = [
        [columns.setdefault((space, *pick), len(columns)) for pick in enumerate((0, *point))]
        for space, point in draws
    ]
    table = np.zeros((len(rows), len(columns)))
    for values, row in zip(table, rows, strict=True):
        values[row] = 1
    return table
