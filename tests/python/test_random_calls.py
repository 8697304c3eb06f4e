"""The fuzzers' check must itself fail on each kind of wrong result."""

import numpy as np
import pytest

from tests.random_calls import PYTHON, Example, check, fitted

SOURCE = "GAIN = 2\ndef f(x):\n    x[0] += 1\n    return x * GAIN,"
CALL = "x = np.float32([1, nan, inf])\narguments = x,"
EXAMPLE = Example(SOURCE, (CALL, f"GAIN = 3\n{CALL}"))


def stale(f, x):
    f.__globals__["GAIN"] = 2
    return f(x)


@pytest.mark.parametrize(
    "wrongly",
    [
        lambda f, x: (np.nextafter(f(x)[0], np.float32(np.inf)),),
        lambda f, x: (np.nan_to_num(f(x)[0], posinf=np.inf),),
        lambda f, x: (f(x)[0].astype("float64"),),
        lambda f, x: (f(x)[0][None],),
        lambda f, x: list(f(x)),
        lambda f, x: f(x.copy()),
        stale,
    ],
    ids=["an ulp", "NaN", "dtype", "shape", "container", "an argument", "stale state"],
)
def test_a_difference_is_seen_and_shown_with_its_source(wrongly):
    assert check(EXAMPLE, lambda f, **_: f) == PYTHON
    with pytest.raises(AssertionError) as failure:
        check(EXAMPLE, lambda f, **_: lambda x: wrongly(f, x))
    assert SOURCE in failure.value.__notes__[0]


@pytest.mark.parametrize(
    "wrongly",
    [lambda f, x: None, lambda f, x: {}[0], lambda f, x: f(x.copy())],
    ids=["none", "another kind", "an argument"],
)
def test_an_error_has_to_be_of_the_same_kind_and_follow_the_same_writes(wrongly):
    example = Example("def f(x):\n    x[0] += 1\n    return x[3]", (CALL,))
    assert fitted(example, may_fail=True) and not fitted(example)
    assert check(example, lambda f, **_: f) == PYTHON
    with pytest.raises((AssertionError, KeyError)):
        check(example, lambda f, **_: lambda x: wrongly(f, x))


def test_a_call_whose_floats_would_round_is_left_out():
    assert fitted(EXAMPLE) == EXAMPLE
    assert fitted(Example(SOURCE, (CALL, f"GAIN = 0.1\n{CALL}"))).calls == (CALL,)
