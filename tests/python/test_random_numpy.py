"""Random NumPy functions are compiled, and equal their undecorated selves or are refused.

`python -m benchmarks.fuzz numpy numpy_sizes` runs many more.
"""

from tests.random_calls import tally
from tests.random_numpy import check_numpy
from tests.random_sizes import check_numpy_sizes


def test_a_random_function_is_right_or_refused_and_nearly_all_are_accepted():
    accepted, refusals = tally(check_numpy, range(100, 280))
    assert accepted >= 165, refusals


def test_one_decorated_function_is_right_at_size_after_size():
    accepted, refusals = tally(check_numpy_sizes, range(40))
    assert accepted >= 32, refusals
