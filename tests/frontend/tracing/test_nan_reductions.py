import warnings

import numpy as np
import pytest

from tests.random_numpy import assert_same, evaluate_function

X = np.float32([[1, np.nan, -3, np.nan], [np.nan] * 4, [2, 5, 7, np.nan], [-np.inf, 0, 1, np.nan]])


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "mean", "var", "std"])
@pytest.mark.parametrize("x", [X, X[:3].astype(float), np.int8([[1, -2], [3, 100]])], ids=len)
def test_a_reduction_passes_over_nan(name, x):
    reduce, options = getattr(np, f"nan{name}"), {"ddof": 1} if name in ("var", "std") else {}

    def function(x):
        return reduce(x), reduce(x, 0, **options), reduce(x, axis=-1, keepdims=True)

    with warnings.catch_warnings(action="ignore"):
        assert_same(evaluate_function(function, x), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.linspace(x.min(), x.max(), 7),
        lambda x: np.linspace(x[0], 9, 4, endpoint=False, retstep=True, axis=-1),
        lambda x: np.linspace(0, x.max() * 3, len(x), dtype="int32"),
        lambda x: np.linspace(x[0, 0], x[1], 1),
        lambda x: x * np.linspace(0, 1, x.shape[1]),
    ],
)
def test_linspace_takes_traced_ends(function):
    for x in (np.float32([[1, 2, 8], [3, 5, 7]]), np.int32([[1, 2, 8], [3, 5, 7]])):
        assert_same(evaluate_function(function, x), function(x))
