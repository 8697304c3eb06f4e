"""A second opinion for long runs. Trees find the sharp edges that a smooth kernel blurs."""

from skopt.learning import ExtraTreesRegressor

from autotune.search.encoding import Floats

TREES = 16
LEAF = 2  # trials


def predict(known: Floats, merits: Floats, rows: Floats) -> Floats:
    forest = ExtraTreesRegressor(TREES, min_samples_leaf=LEAF, max_features=0.5, random_state=0)
    predicted: Floats = forest.fit(known, merits).predict(rows)
    return predicted
