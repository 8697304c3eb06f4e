"""The merits that candidates are expected to have before any of them is timed."""

from collections.abc import Sequence

import numpy as np

from autotune.search.encoding import Floats, feature_table, merits, standardized
from autotune.search.pool import Candidate, Times

RULES_WEIGHT = 0.5  # more finds the best sooner where the rules are right, and never where not
RIDGE = 4.0  # in workloads: with this many, a feature gets half of the effect that they show


def prior(candidates: Sequence[Candidate], effects: Floats | None = None) -> Floats:
    """By the rules' modelled speed, and by the features' `effects` in other workloads."""
    costs = np.array([each.analysis.cost + each.analysis.correction for each in candidates])
    expected = RULES_WEIGHT * standardized(np.exp(costs.min() - costs))
    if effects is not None and candidates[0].analysis.features:
        expected += standardized(feature_table(candidates)) @ effects
    return expected


def fit_effects(workloads: Sequence[Times]) -> Floats | None:
    """Ridge regression of what the rules missed on the features. Each workload counts the same.

    Features and merits are standardized within a workload, so its size and speed drop out.
    """
    if not workloads:
        return None
    rows, missed = [], []
    for times in workloads:
        weight = len(times) ** -0.5
        rows.append(weight * standardized(feature_table([*times])))
        missed.append(weight * (merits(np.array([*times.values()])) - prior([*times])))
    table = np.vstack(rows)
    gram = table.T @ table + RIDGE * np.eye(table.shape[1])
    effects: Floats = np.linalg.solve(gram, table.T @ np.concatenate(missed))
    return effects
