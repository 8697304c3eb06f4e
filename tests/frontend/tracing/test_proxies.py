"""A traced function takes the branches that the plain one takes."""

import numbers
from collections.abc import Iterable, Sized
from dataclasses import is_dataclass

import numpy as np
import pytest

import autotune

X = np.array([-4.0, 9.0])
NAMES = "value indices sizes name term memory ndim dtype __len__ __iter__ __array__ is_integer dot"


def test_a_traced_value_answers_questions_about_its_kind_as_the_real_one_does():
    def answers(x, s, n):
        values = x, x.sum(), x[0, ...], s, n, x.shape[0]
        found = [hasattr(v, name) for v in values for name in NAMES.split()]
        kinds = np.ndarray, float, int, numbers.Real, Iterable, Sized
        found += [isinstance(v, kind) for v in values for kind in kinds]
        found += [test(v) for v in values for test in (np.iterable, is_dataclass, callable)]
        return x + 1, str(found)

    assert autotune.fuse(answers)(X, 1.5, 2)[1] == answers(X, 1.5, 2)[1]


def test_the_text_of_a_scalar_follows_its_value():
    labelled = autotune.fuse(lambda x, s: (x * s, f"{s!r} {(s,)}"))
    assert [labelled(X, s)[1] for s in (1.5, 2.5)] == ["1.5 (1.5,)", "2.5 (2.5,)"]


def set_flat(x):
    y = x * 2
    y.flat = 3.0
    return y


def set_shape(x):
    y = x * 2
    y.shape = (2, 1)
    return y


def swallowed(x):
    try:
        return x * float(x[0])
    except Exception:
        return np.zeros_like(x)


def converted(x):
    try:
        return x * np.float32(x[0])
    except ValueError:
        return np.zeros_like(x)


@pytest.mark.parametrize(
    "function",
    [set_flat, set_shape, swallowed, converted, lambda x: np.emath.sqrt(x), lambda x: f"{x}" and x],
)
def test_what_cannot_be_traced_is_still_right(function):
    np.testing.assert_array_equal(autotune.fuse(function)(X), function(X), strict=True)


def test_zeros_of_two_signs_are_two_constants():
    def f(x):
        return 1 / (x * 0.0), 1 / (x * -0.0)

    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(autotune.fuse(f)(X), f(X))


@pytest.mark.parametrize("between", [lambda A: A, lambda A: A + 1])
def test_a_chain_of_reshapes_grows_with_its_length(between):
    def shuffle(A):
        for _ in range(6):
            A = between(A.reshape(4, 9).T.reshape(6, 6))
        return A * 2

    A = np.arange(36.0).reshape(6, 6)
    fused = autotune.fuse(shuffle)
    assert len(fused.formula(A)) < 10_000
    np.testing.assert_array_equal(fused(A), shuffle(A))
