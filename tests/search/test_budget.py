from math import inf

import pytest

from autotune.search.budget import FEWEST_DRAWS, MODEL_SHARE, Budget


def budget_of(trials, seconds):
    return Budget(trials, inf, seconds, settles=False)


@pytest.mark.parametrize(
    ("round_s", "due_s"), [(0.005, 0.75), (0.2, 6), (1.5, 9), (5, 9), (12, 12)]
)
def test_remeasurement_gets_a_tenth_of_the_run_and_a_few_rounds_at_least(clock, round_s, due_s):
    budget = budget_of(inf, 60)
    with budget.turn():
        clock.now += 54
    assert budget.remeasure_s(round_s) == pytest.approx(due_s)


def test_a_runs_own_seconds_pass_only_in_its_turns_and_the_shared_ones_always(clock):
    budget = Budget(inf, 10, 60, settles=False)
    budget.allow(inf, clock.now + 60)
    with budget.turn():
        clock.now += 4
    clock.now += 40
    assert (budget.spent_s, budget.left_s) == (4, 6)
    clock.now += 15
    assert budget.left_s == 1


def test_the_last_batches_shrink_to_the_trials_and_the_seconds_that_are_left():
    budget = budget_of(100, 60)
    budget.learn(8, 0.1, 7.9)
    assert [budget.next_batch(50, 2, left_s) for left_s in (30, 3.5, 0.9)] == [8, 3, 0]
    assert budget.next_batch(98, 2, 30) == 2
    budget.allow(1, inf)
    assert budget.next_batch(50, 2, 30) == 1


@pytest.mark.parametrize("draw_s", [0.004, 0.01])
def test_the_draws_settle_where_the_model_has_its_share_of_the_time(draw_s):
    budget = budget_of(1000, 60)
    for _ in range(10):
        choosing_s = 0.02 + 8 * budget.draws * draw_s
        budget.learn(8, choosing_s, 0.8)
    assert budget.draws > FEWEST_DRAWS
    assert choosing_s == pytest.approx(MODEL_SHARE * 0.8, rel=0.01)
