"""SciPy's softmax and its kin."""

import numpy as np
import pytest

import autotune
from tests.programs.differential import agrees, floats
from tests.random_numpy import assert_same, evaluate_function

scipy = pytest.importorskip("scipy")
special = pytest.importorskip("scipy.special")
softmax, logsumexp = special.softmax, special.logsumexp
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = 100 * floats(6, 9, dtype=np.float32)
EXTREME = X.copy()
EXTREME[0], EXTREME[1, 2], EXTREME[2, 3], EXTREME[3, :4] = -np.inf, np.inf, np.nan, -np.inf


def by_every_name(x):
    rows = softmax(x, -1), special.log_softmax(x, axis=1), scipy.special.softmax(x=x[4:])
    return *rows, logsumexp(x, 1), special.logsumexp(x[3:]), logsumexp(x, (0,), keepdims=True)


def weighted(x):
    b = np.arange(9) % 3 - 0.5 * (np.arange(9) % 4)
    return logsumexp(x, 1, b), *logsumexp(x, axis=1, b=b, return_sign=True), logsumexp(x, 0, 2)


@pytest.mark.parametrize("x", [X, EXTREME, X.astype(np.int32)], ids=["large", "extreme", "int32"])
@pytest.mark.parametrize("function", [by_every_name, weighted])
def test_they_are_traced_and_equal_scipys(function, x):
    assert_same(evaluate_function(function, x), function(x), rtol=1e-4)


def test_attention_is_one_kernel():
    def attention(q, k, v):
        return softmax(q @ k.T * softmax([1.0, 1.0])[0], axis=-1) @ v

    fused, x = autotune.fuse(attention), floats(6, 9)
    assert "exp" in fused.formula(x, x, x)
    assert_same(fused(x, x, x), attention(x, x, x))


def test_a_whole_program_compiles_them():
    def iterate(x):
        while logsumexp(x) > 4.2:
            x = special.softmax(x, axis=1) + special.log_softmax(x, 0) - logsumexp(x, 0, 0.5)
        return x

    agrees(iterate, floats(6, 9) + 1)
