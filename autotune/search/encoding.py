"""Candidates and their speeds as numbers to learn from. Like schedules lie close together."""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import log2, sqrt

import numpy as np
from numpy.typing import NDArray

from autotune.search.pool import Candidate
from space.schedule.text import parse_canonical

Floats = NDArray[np.float64]

NUMBER = re.compile(r"\b\d{1,18}\b")
# What each group of columns adds to the distance between two candidates.
FEATURES_WEIGHT, CHOICES_WEIGHT, COST_WEIGHT = 1.0, 1.5, 0.4
SHARPNESS = 4  # a trial at 84% of the best speed has half of its merit


def encode(candidates: Sequence[Candidate]) -> Floats:
    """The rules' features, the schedule's own choices and the rules' modelled cost."""
    features = np.array([each.analysis.features for each in candidates])
    costs = np.array([[each.analysis.cost] for each in candidates])
    groups = [
        (features, FEATURES_WEIGHT),
        (_choice_table(candidates), CHOICES_WEIGHT),
        (costs, COST_WEIGHT),
    ]
    table = np.hstack([weight * _standardized(columns) for columns, weight in groups])
    return table / sqrt(sum(weight**2 for _, weight in groups))


def merits(speeds: Floats) -> Floats:
    """What is learned from shares of the best speed. How slow the slow ones are matters little."""
    sharpened = speeds**SHARPNESS
    scaled: Floats = (sharpened - sharpened.mean()) / (sharpened.std() + 1e-9)
    return scaled


def _standardized(columns: Floats) -> Floats:
    """Those that vary, with equal variances that add up to 1. If none does, a column of zeros."""
    varying = columns[:, np.ptp(columns, axis=0) > 1e-9]
    if not varying.size:
        return np.zeros((len(columns), 1))
    scaled: Floats = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    return scaled / sqrt(varying.shape[1])


def _choice_table(candidates: Sequence[Candidate]) -> Floats:
    rows = [choices(each.schedule) for each in candidates]
    columns = {name: n for n, name in enumerate(dict.fromkeys(n for row in rows for n in row))}
    table = np.zeros((len(rows), len(columns)))
    for values, row in zip(table, rows, strict=True):
        values[[columns[name] for name in row]] = list(row.values())
    return table


@lru_cache(maxsize=1024)
def choices(schedule: str) -> dict[str, float]:
    """The steps that a schedule takes, their factors and each reordered loop's depth.

    They are read from the text, not the point, so they serve across spaces and for logged trials.
    """
    found: dict[str, float] = {}
    for line in parse_canonical(schedule):
        step = str(line)
        if line.step == "reorder":
            loops = reversed(line.arguments)
            found |= {f"depth of {loop}": depth for depth, loop in enumerate(loops, 1)}
        else:
            factors = [int(number) for number in NUMBER.findall(step)]
            found[step.partition(",")[0]] = 1  # that it is taken, whatever its other arguments
            found[NUMBER.sub("#", step)] = 1 + sum(log2(1 + factor) for factor in factors)
    return found
