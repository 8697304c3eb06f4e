"""Runs a function compiled whole and as it is, and compares all that a caller can see."""

import warnings

import numpy as np
import pytest

from autotune.python.compiled import Compiled
from autotune.python.regions import copies
from autotune.python.source import Sources


def compiled(function, **options):
    return Compiled(function, Sources(function).find, **{"threads": 1, **options})


def floats(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(dtype)


def integers(high, *shape, dtype=np.int64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, high, shape).astype(dtype)


def complexes(*shape, dtype=np.complex128):
    return (floats(*shape) + 1j * floats(*shape, seed=1)).astype(dtype)


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_same(*pair)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "fc":
            error = 1000 * np.finfo(want.dtype).eps
            np.testing.assert_allclose(got, want, rtol=error, atol=error)
        else:
            np.testing.assert_array_equal(got, want)
    else:
        assert got == want


def agrees(function, *arguments, whole=None):
    """In its result or its error, and in what it leaves in its arguments."""
    whole, ours, theirs = whole or compiled(function), copies(arguments), copies(arguments)
    try:
        with warnings.catch_warnings(action="ignore"):
            want = function(*theirs)
    except Exception as error:
        with pytest.raises(type(error)):
            whole(*ours)
    else:
        assert_same(whole(*ours), want)
    assert_same(ours, theirs)
    return whole


def cases(*calls):
    """Makes a test of a function: that it agrees with itself for each tuple of arguments."""

    def decorate(function):
        def test():
            whole = compiled(function)
            with warnings.catch_warnings(action="ignore"):
                function(*copies(calls[0]))  # so that not every case is an error
            for arguments in calls:
                agrees(function, *arguments, whole=whole)

        return test

    return decorate
