"""Random NumPy functions are compiled, and equal their undecorated selves.

`python -m benchmarks.fuzz numpy numpy_sizes` runs many more.
"""

from tests.random_calls import KERNEL, PYTHON, tally
from tests.random_numpy import check_numpy
from tests.random_sizes import check_numpy_sizes


def test_a_random_function_is_right_and_nearly_all_are_one_kernel():
    ways = tally(check_numpy, range(100, 190))
    assert ways[KERNEL] >= 81 and ways[PYTHON] <= 4, ways


def test_one_decorated_function_is_right_at_size_after_size():
    ways = tally(check_numpy_sizes, range(15))
    assert ways[KERNEL] >= 11, ways
