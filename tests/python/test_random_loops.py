"""Random loops and whole programs are compiled, and equal their undecorated selves.

`python -m benchmarks.fuzz loops loops_sizes widened` runs many more.
"""

import pytest

from tests.random_calls import KERNEL, PYTHON, REGIONS, SPLIT, WHOLE, tally
from tests.random_loops import check_widened
from tests.random_programs import check_loops
from tests.random_sizes import check_loops_sizes


def test_a_random_function_is_right_and_nearly_all_are_compiled():
    ways = tally(check_loops, range(50))
    assert ways[KERNEL] >= 18 and ways[WHOLE] >= 12 and ways[REGIONS] >= 2, ways
    assert ways[SPLIT] >= 1 and ways[SPLIT] + ways[PYTHON] <= 8, ways


def test_one_decorated_function_is_right_at_size_after_size():
    ways = tally(check_loops_sizes, range(6))
    assert ways[KERNEL] >= 2 and not ways[PYTHON], ways


def test_with_widen_it_equals_numbas_build():
    pytest.importorskip("numba")
    ways = tally(check_widened, range(3))
    assert ways[KERNEL] >= 2 and not ways[PYTHON], ways
