"""Lists, iterators and views keep their meaning in loops, and translation grows with the text."""

import collections

import numpy as np
import pytest

import autotune
from space.frontend.loops import recorder
from tests.python.undecorated import assert_same, compiled, from_cell

X = np.array([-4.0, 9.0, 2.5])


def defined(body):
    return from_cell("def f(x, A):\n" + "".join(f"    {line}\n" for line in body.split("\n")))


@pytest.mark.parametrize(
    "body",
    [
        "return x[0] if x.shape == [3] else x[1]",
        "return x[0] if [1, 2][:1] == [1] and (1, 2) != [1, 2] else x[1]",
        "r = x[0, ...]\nr += 1.0\nreturn x[0]",
        "r = x[0, ...]\nx[0] = 7.0\nreturn r * 2",
        "where = (0, -1)\nA[where] = 5.0",
        "where = (..., 1)\nA[where] = 5.0",
        "return x[0] if range(len(x) - 3) else x[1]",
        "low, high = zip((x[0], 1), (x[1], 2))\nreturn low[1] * high[1]",
        "s = 0.0\nfor n, (a, b) in enumerate(zip(x, reversed(x))):\n    s += n * a - b\nreturn s",
    ],
)
def test_a_container_means_what_it_means_in_python(body):
    assert_same(defined(body), X, np.ones((2, 3)))


@pytest.mark.parametrize(
    "body",
    [
        "rows = [0, -1]\nA[rows] = 0.0",
        "rows = [0, -1]\nA[0, rows] = 0.0",
        "p = zip(x, x)\nfor a, b in p:\n    A[0, 0] += a\nfor a, b in p:\n    A[0, 1] += b",
        "p = enumerate(x)\nfor i in range(2):\n    for j, a in p:\n        A[i, j] = a",
        "p = reversed((1, 2, 3, 4))\nfor a, b in zip(p, p):\n    x[0] += a * b",
    ],
)
def test_a_list_as_an_index_and_a_spent_iterator_mean_what_they_mean_in_python(body):
    assert_same(defined(body), X, np.ones((2, 3)), run=compiled)


def test_a_list_is_returned_as_a_list():
    assert autotune.kernel(defined("return [x[0], (x[1], x[2])]"))(X, X) == [-4.0, (9.0, 2.5)]


def test_a_dict_is_read_with_the_key_that_python_has():
    weights = collections.defaultdict(float, {(0, 1): 3.0})

    def f(x):
        return x[0] * weights[0, 1]

    assert_same(f, X)


def test_the_greatest_of_many_floats_does_not_double_with_each():
    function = defined(f"return max({', '.join(f'x[{n}]' for n in range(40))})")
    x = np.random.default_rng(0).random(40)
    assert len(autotune.kernel(function).formula(x, x)) < 8000
    assert_same(function, x, x)


def test_helpers_that_double_at_each_level_end_quickly(monkeypatch):
    monkeypatch.setattr(recorder, "MOST_STEPS", 500)
    helpers = "".join(f"def g{n}(v):\n    return g{n + 1}(g{n + 1}(v))\n" for n in range(22))
    function = from_cell(
        f"{helpers}def g22(v):\n    return v\ndef f(x):\n    return x[0] * g0(2)\n"
    )
    with pytest.raises(autotune.InputError, match="unrolls to over"):
        autotune.kernel(function).formula(X)
