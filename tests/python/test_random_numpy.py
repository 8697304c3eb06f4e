"""Random NumPy functions are compiled, and equal their undecorated selves or are refused.

`python -m benchmarks.fuzz numpy other_sizes` runs many more.
"""

from tests.random_calls import tally
from tests.random_numpy import check_numpy, check_other_sizes


def test_a_random_function_is_right_or_refused_and_nearly_all_are_accepted():
    accepted, refusals = tally(check_numpy, range(125, 305))
    assert accepted >= 165, refusals


def test_its_formula_holds_at_other_sizes():
    compared, others = tally(check_other_sizes, range(100, 200))
    assert compared >= 58, others
