"""A helper under one of Numba's decorators computes what Numba's build of it does."""

import math

import numpy as np
import pytest

import autotune
from tests.programs.differential import agrees, floats

numba = pytest.importorskip("numba")


def test_an_assignment_converts_to_the_type_that_is_declared_for_its_variable():
    @numba.njit(locals={"count": numba.uint8, "step": numba.int32})
    def counted(n):
        count, step = 0, 1.75
        for _ in range(n):
            count += step
        return count

    def function(n):
        return counted(n) + 1

    agrees(function, 300)
    assert autotune.kernel(function, strict=True)(300) == 45


def test_of_several_signatures_the_one_with_the_arguments_types_converts():
    @numba.njit(["i8(f4[:], i8)", "f8(f8[:], f8)"])
    def scaled(x, by):
        return x[0] * by

    @numba.njit(["i8(i8)", "f4(f4)"])
    def same(value):
        return value

    def function(x):
        return scaled(x, 100.5), same(len(x))

    for dtype in (np.float32, np.float64):
        agrees(function, floats(3, dtype=dtype))
        assert autotune.kernel(function)(x := floats(3, dtype=dtype)) == function(x)
    with pytest.raises(autotune.InputError, match="none has exactly these types"):
        autotune.kernel(lambda x: same(x[0]), strict=True)(np.ones(3, np.int8))


def test_a_vectorized_function_of_numbers_is_inlined():
    @numba.vectorize
    def outward(value):
        return math.floor(value) if value < 0 else math.ceil(value)

    def function(x):
        total = 0
        for value in x:
            total += outward(10 * value)
        return total

    agrees(function, floats(9))
