from collections import Counter

import numpy as np
import pytest

from autotune.measure.operands import Operands
from autotune.measure.timer import Timer, steady_times

VECTOR = {"X": "float32[N]"}


@pytest.fixture
def operands(workload_of):
    return Operands(workload_of("X[i] = X[i] / 2", VECTOR, VECTOR, N=4))


@pytest.fixture
def timer(operands):
    return Timer(operands, {"X": np.ones(4, np.float32)}, updated={"X"})


def test_drift_that_slows_a_whole_round_does_not_change_the_ranking():
    rounds = [[1.0 * drift, 1.1 * drift] for drift in (1, 1.8, 0.8, 1, 1.3)]
    assert steady_times(rounds) == pytest.approx([1.0, 1.1])


def test_a_slow_loser_costs_one_long_call_and_a_close_one_more(timer):
    calls = Counter()

    def taking(seconds):
        return lambda count: calls.update({seconds: count}) or count * seconds

    ratios = timer.compare([taking(0.05)], [taking(0.2), taking(0.1), taking(0.049)])
    assert ratios == pytest.approx([1, 4, 2, 0.98])
    assert calls[0.2] == calls[0.1] == 1
    assert calls[0.049] == calls[0.05] > 3


def test_one_interruption_does_not_condemn_a_short_kernel(timer):
    delays = iter([0, 0, 0.01])
    ratios = timer.compare([lambda n: n * 1e-3], [lambda n: n * 1e-3 + next(delays, 0)])
    assert ratios == pytest.approx([1, 1])


def test_with_cold_operands_each_timed_call_is_alone_and_follows_a_sweep(operands):
    events = []
    timer = Timer(operands, {}, set(), cool=lambda: events.append("sweep"))
    timer.benchmark([lambda count: events.append(count) or 1e-6], 0, pause=False)
    assert events == ["sweep", 1] * 4


def test_updates_in_place_are_not_timed_on_subnormals(timer, operands):
    x = operands["X"].array

    def halve(count):
        for _ in range(count):
            np.divide(x, 2, x)
        return count * (1e-8 if x[0] >= np.finfo(x.dtype).tiny else 1e-6)

    assert timer.benchmark([halve], 0, pause=False) == pytest.approx([1e-8])
