import numpy as np
import pytest

import autotune
from autotune.compiler.listings import listing
from tests.kernels import AVX2, formula

ROWS = {"X": "float32[3, N]"}, {"Y": "float32[3, N]"}
STEPS = "o, v = split(j, 16)\nreorder(o, i, v)\nunroll(i)\nvectorize(v)\nalign(Y)"


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_aligned_loop_writes_its_rows_and_nothing_else_wherever_they_start(dynamic):
    compute = "Y[i, j] = X[i, j - 1] + j if j > 0 else 7"
    kernel = autotune.define(compute, inputs=ROWS[0], outputs=ROWS[1], dynamic=dynamic)
    kernel = kernel.with_schedule(STEPS)
    for length in (150, 140, 20, 33)[: 4 if dynamic else 1]:
        x = np.random.default_rng(0).random((3, length), np.float32)
        expected = np.c_[[7] * 3, x[:, :-1] + np.arange(1, length, dtype=np.float32)]
        for start in range(16, 33):
            block = np.zeros(x.size + 64, np.float32)
            kernel(x, out=block[start : start + x.size].reshape(x.shape))
            np.testing.assert_array_equal(block[start : start + x.size], expected.ravel())
            assert np.count_nonzero(block) == x.size


@pytest.mark.parametrize(
    ("compute", "is_shifted"),
    [
        ("Y[i, j] = X[i, j] * j", True),
        ("Y[i, j] = X[i, j] + Y[i, j]", False),  # a second store would add twice
        ("Y[i, j] = X[i, j % 16]", False),
        ("Y[i, j] = X[i, j] * (j // 8 % 2)", False),
    ],
)
def test_only_a_loop_that_may_start_anywhere_is_shifted(compute, is_shifted):
    inputs = ROWS[0] | (ROWS[1] if "+ Y" in compute else {})
    workload = formula(compute, inputs, ROWS[1], N=160)
    assert ("misalignment" in listing(workload, STEPS, AVX2, "unroll")) == is_shifted
