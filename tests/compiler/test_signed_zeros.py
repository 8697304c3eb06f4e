"""0.0 and -0.0 are equal to Python, and expressions that differ only in them are not the same."""

import numpy as np
import pytest

import autotune

ONES = np.ones(40, np.float32)


def kernel(compute):
    inputs = {"X": "float32[N]", "W": "float32[N]"}
    return autotune.define(compute, inputs, {"Y": "float32[N]"}, threads=1)


def test_work_on_a_constant_is_not_shared_within_a_kernel():
    both = kernel("Y[i] = X[i] * atan2(0.0, W[i]) - X[i] * atan2(-0.0, W[i])")
    assert both(ONES, autotune.constant(-ONES)) == pytest.approx(2 * np.pi)


def test_work_on_a_constant_is_not_shared_between_kernels():
    for zero in (0.0, -0.0):
        one = kernel(f"Y[i] = X[i] * atan2({zero}, W[i])")
        assert one(ONES, autotune.constant(-ONES)) == pytest.approx(np.arctan2(zero, -1))


def test_a_copy_serves_only_the_reads_with_its_own_border():
    both = kernel("Y[i] = atan2(pad(X, 0.0)[i - 1], W[i]) - atan2(pad(X, -0.0)[i - 1], W[i])")
    assert both.with_schedule("cache_read(X)")(ONES, -ONES)[0] == pytest.approx(2 * np.pi)
