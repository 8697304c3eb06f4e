"""Candidates and their speeds as numbers to learn from. Like schedules lie close together."""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import log2, sqrt
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from autotune.search.pool import Candidate
from space.schedule.text import parse_canonical

Floats = NDArray[np.float64]

NUMBER = re.compile(r"\b\d{1,18}\b")
SHARPNESS = 4  # a trial at 84% of the best speed has half of its worth
CUTS = 8  # of each column, for `thresholds`


def merits(times: Floats) -> Floats:
    """What is learned from times: half by rank and half by speed, both steep among the best.

    It matters little how slow the slow ones are. A failure, with an infinite time, has no speed.
    """
    ranked = np.sort(times)
    places = (1 + ranked.searchsorted(times, "left") + ranked.searchsorted(times, "right")) / 2
    speeds = np.divide(ranked[:1], times, out=np.zeros(len(times)), where=times < np.inf)
    return standardized(standardized(-np.log(places)) + standardized(speeds**SHARPNESS))


def standardized(columns: Floats) -> Floats:
    """Each with mean 0 and variance 1, or all 0 if it does not vary."""
    if not len(columns):
        return columns
    centred = columns - columns.mean(axis=0)
    spread = np.sqrt((centred**2).mean(axis=0))
    scaled: Floats = centred / np.where(spread > 1e-9, spread, np.inf)
    return scaled


def balanced(columns: Floats) -> Floats:
    """Those that vary, with equal weights. Columns that say the same thing share one's."""
    scaled = standardized(columns[:, np.ptp(columns, axis=0) > 1e-9])
    # For each column, the sum of its squared correlations with all of them.
    copies = (np.linalg.multi_dot([scaled, scaled.T, scaled]) * scaled).mean(axis=0) / len(scaled)
    shared: Floats = scaled / np.sqrt(copies)
    return shared


def thresholds(columns: Floats) -> Floats:
    """Whether each value is above some of its column's. Sums of these follow any curve."""
    cuts = np.sort(columns, axis=0)[np.linspace(0, len(columns) - 1, CUTS + 1).astype(int)]
    cut, column = np.nonzero(cuts[:-1] < cuts[1:])
    above = columns[:, column] > cuts[cut, column]
    centred: Floats = above - above.mean(axis=0)
    return centred


def relevant(centred: Floats, seen: Floats) -> Floats:
    """Weighs each column by its correlation with the merits `seen` in the first rows.

    Each is given as much again as chance would show. The variances then add up to 1.
    """
    if known := len(seen):
        correlations = seen @ standardized(centred[:known]) / known
        centred = centred * np.sqrt(correlations**2 + 1 / known)
    return centred / sqrt((centred**2).sum() / len(centred) or 1)


def feature_table(candidates: Sequence[Candidate]) -> Floats:
    return np.array([each.analysis.features for each in candidates], dtype=float)


def choice_table(candidates: Sequence[Candidate]) -> Floats:
    """The steps that each schedule takes, their factors and each reordered loop's depth.

    They are read from the text, not the point, so they serve across spaces and for logged trials.
    """
    rows = [_choices(each.schedule) for each in candidates]
    names, values = np.concatenate(rows).T
    distinct, columns = np.unique(names, return_inverse=True)
    table = np.zeros((len(rows), len(distinct)))
    table[np.repeat(range(len(rows)), [*map(len, rows)]), columns] = values
    return table


@lru_cache(maxsize=2048)
def _choices(schedule: str) -> Floats:
    """Pairs of a name's checksum and a value. Each part of a schedule has names of its own."""
    pairs, part = [], 0
    for line in schedule.splitlines():
        part = crc32(line.partition(",")[0].encode()) if line.startswith("part(") else part
        pairs += [(name ^ part, value) for name, value in _choices_in(line)]
    return np.array(pairs, dtype=float).reshape(-1, 2)


@lru_cache(maxsize=4096)
def _choices_in(line: str) -> list[tuple[int, float]]:
    if line.startswith("reorder("):
        loops = reversed(parse_canonical(line)[0].arguments)
        found = {f"depth of {loop}": float(depth) for depth, loop in enumerate(loops, 1)}
    else:
        factors = sum(log2(1 + int(number)) for number in NUMBER.findall(line))
        # The first says that the step is taken, whatever its other arguments.
        found = {line.partition(",")[0]: 1, NUMBER.sub("#", line): 1 + factors}
    return [(crc32(name.encode()), value) for name, value in found.items()]
