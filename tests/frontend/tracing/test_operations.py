"""Traces against NumPy, through the evaluator, so nothing here is compiled."""

import copy
import math

import numpy as np
import pytest
from scipy import special

from space.frontend.tracing.dispatch import HANDLERS
from tests.random_numpy import assert_same, evaluate_function

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((2, 4, 6), np.float32)
COUNTS = rng.integers(-100, 100, (4, 6), np.int8)
EDGES = np.array([0, -0.0, 1e-30, 0.5, -0.5, 1, -1, 2.5, -7, 60, 1e30, np.inf, -np.inf, np.nan])
UFUNCS = [getattr(special if "scipy" in n else np, n.split(".")[-1], None) for n in HANDLERS]
UFUNCS = [each for each in UFUNCS if isinstance(each, np.ufunc) and not each.signature]


def check(function, *arguments):
    with np.errstate(all="ignore"):
        expected = function(*copy.deepcopy(arguments))
    assert_same(evaluate_function(function, *copy.deepcopy(arguments)), expected)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_each_ufunc_equals_numpy_at_the_edges(ufunc):
    takes_floats = any(types.startswith("f") for types in ufunc.types)
    values = EDGES.astype("float32") if takes_floats else np.arange(-9, 40, 7, "int32")
    check(lambda x: ufunc(*[x[:, None], x][: ufunc.nin]), values)


@pytest.mark.parametrize("power", [-2, -1.5, -1, -0.5, 0, 0.5, 1.5, 2.5, 3, 0.3])
def test_powers_equal_numpy_at_the_edges(power):
    check(lambda x, p: x**p, EDGES, power)


def test_the_normal_distribution_keeps_its_left_tail():
    x = np.linspace(-30, 0, 31)
    assert_same(evaluate_function(lambda x: special.ndtr(x), x), special.ndtr(x), 1e-12, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: (x * 2.0, x * np.float64(2), x / np.sqrt(x.shape[1]), x / math.sqrt(len(x))),
        lambda x, n: (n + 1, n / 2, n * 0.5, n < 300, n.sum(), n.mean(0), n.sum(dtype="int8")),
        lambda x, n: ((n > 0) + (n < 5), (n > 0).sum(1), (n > 0) @ (n > 0).T, n @ n.T, n * x),
        lambda x, n: (n.clip(-500, 5), np.clip(x, min=0), np.add(n, n, dtype="int32"), n.var()),
        lambda x, n: (x.round(1), n.round(), np.nan_to_num(x / n.clip(0, 1)), np.vecdot(x, x)),
        lambda x, n: tuple(np.linalg.norm(x, order, axis=1) for order in (None, 1, 3, np.inf)),
        lambda x, n: (x.reshape(3, 8, order="F"), x.mT, np.tensordot(x, n, ([0], [0]))),
        lambda x, n: (np.vstack([x[0], n[1]]), np.array([x.sum(), 1]), np.tril(np.ones((3, 4)))),
        lambda x, n: (sum(row * k for k, row in enumerate(x)), x.reshape(np.prod(x.shape))),
        lambda x, n: x * isinstance(x, np.ndarray) * np.isscalar(x.sum()) + np.ndim(x),
        lambda x, n: np.where(np.arange(len(x))[:, None] >= np.arange(x.shape[1]), x, -np.inf),
        lambda x, n: (np.repeat(x, 3), np.tile(n, 2), np.diag(x[0]), np.column_stack([x[0], n[0]])),
        lambda x, n: (np.nansum(np.log(x), 0), np.polyval(x[0], n), np.average(n, 1), np.diag(n)),
        lambda x, n: (x.repeat(2, 0), divmod(7, len(x))[1] * x, n.clip(-99 * len(n), len(n))),
        lambda x, n: x @ np.linalg.inv(np.eye(6) + np.ones((6, 6))),
    ],
)
def test_types_shapes_and_values_are_numpys(function):
    check(function, X, COUNTS)


def test_views_see_writes_and_copies_do_not():
    def function(x, y):
        t = x + y
        view, kept, element, shallow = t.T[::-2], t.copy(), t[0, 1], copy.copy(t)
        view += 1
        t[1:, 0] = y[:-1, 1]
        total = before = t.sum()
        total += 1
        return t, view, kept, element, shallow, total, before

    check(function, X, Y)


def test_an_array_from_zeros_can_be_filled():
    def laplacian(u):
        out = np.zeros(u.shape, u.dtype)
        out[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        out[1:-1, 1:-1] -= 4 * np.asarray(u)[1:-1, 1:-1]
        return out

    check(laplacian, X)


def test_a_constant_is_taken_as_it_was_when_it_was_used():
    def function(x):
        ramp = np.linspace(0, 1, 6)
        first = x * ramp
        ramp += 1
        return first + ramp

    check(function, X)


def test_parameters_may_have_the_names_of_indices_sizes_and_functions():
    def function(i, M, sum, pi, result):
        return np.deg2rad(i * M).sum(1) + sum.max() * pi + result

    check(function, X, Y, X, 2.0, 3)
