import time
from types import SimpleNamespace

import pytest

from autotune.search.budget import FEWEST_DRAWS, MODEL_SHARE, Budget


def budget_of(trials, seconds, elapsed_s=0):
    return Budget(SimpleNamespace(budget=(trials, seconds), started=time.monotonic() - elapsed_s))


@pytest.mark.parametrize("round_s", [0.005, 0.2, 1.5])
def test_the_trials_end_in_time_for_the_remeasurement_and_what_follows_it(round_s):
    budget = budget_of(10**6, 60)
    budget.epilogue_s = 2
    trials_s = budget.deadline(round_s) - time.monotonic()
    late = budget_of(10**6, 60, elapsed_s=trials_s)
    late.epilogue_s = 2
    assert 45 < trials_s < trials_s + late.remeasure_s(round_s) < 58


def test_the_last_batches_shrink_to_the_trials_and_the_seconds_that_are_left():
    budget = budget_of(100, 60)
    budget.learn(8, 0.1, 7.9)
    now = time.monotonic()
    assert [budget.next_batch(50, 2, now + left_s) for left_s in (30, 5, 1)] == [8, 3, 0]
    assert budget.next_batch(98, 2, now + 30) == 2


@pytest.mark.parametrize("draw_s", [0.004, 0.01])
def test_the_draws_settle_where_the_model_has_its_share_of_the_time(draw_s):
    budget = budget_of(1000, 60)
    for _ in range(10):
        choosing_s = 0.02 + 8 * budget.draws * draw_s
        budget.learn(8, choosing_s, 0.8)
    assert budget.draws > FEWEST_DRAWS
    assert choosing_s == pytest.approx(MODEL_SHARE * 0.8, rel=0.01)
