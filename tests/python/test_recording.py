"""Tracing turns its record of lines and the collector off for a while, and nothing is lost."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune

AXIS, SHIFT = 0, 1.0
X = np.arange(9.0).reshape(3, 3)


class Axis:
    def __index__(self):
        return AXIS


def test_what_is_read_inside_an_operation_or_after_one_is_guarded(monkeypatch):
    axis = Axis()

    def function(x):
        y = (x * 2)[1:]
        return np.sum(y, axis=axis) + SHIFT

    fused = autotune.fuse(function, strict=True)
    for name, value in (("AXIS", 0), ("AXIS", 1), ("SHIFT", 5.0)):
        monkeypatch.setitem(globals(), name, value)
        assert_array_equal(fused(X), function(X))


@pytest.mark.parametrize("is_enabled", [False, True])
def test_the_collector_is_left_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(autotune.InputError):
            autotune.fuse(lambda x: x + x[0, :2]).formula(X)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
