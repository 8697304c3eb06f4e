"""Random functions of loops are compiled, and equal their undecorated selves or are refused.

`python -m benchmarks.fuzz loops loops_sizes widened` runs many more.
"""

import pytest

from tests.random_calls import tally
from tests.random_loops import check_loops, check_widened
from tests.random_sizes import check_loops_sizes


def test_a_random_function_is_right_or_refused_and_most_are_accepted():
    accepted, refusals = tally(check_loops, range(180))
    assert accepted >= 120, refusals


def test_one_decorated_function_is_right_at_size_after_size():
    accepted, refusals = tally(check_loops_sizes, range(40))
    assert accepted >= 15, refusals


def test_with_widen_it_equals_numbas_build():
    pytest.importorskip("numba")
    accepted, refusals = tally(check_widened, range(12))
    assert accepted >= 7, refusals
