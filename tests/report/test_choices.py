from itertools import product

import numpy as np
import pytest

from autotune.report.choices import choices_that_mattered


def test_choices_are_ranked_by_their_effect_and_idle_ones_left_out():
    schedules, times = [], []
    for tile, copy, order, unroll in product((2, 4, 8), (0, 1), ("a, b", "b, a"), (0, 1)):
        steps = [f"mo, mi = split(m, {tile})", f"reorder({order})"]
        steps += ["cache_read(B, at=mo)", "vectorize(B.n)"] * copy + ["unroll(mi)"] * unroll
        schedules.append("\n".join(steps))
        times.append(8 / tile * (1 if copy else 2) * (1.5 if order == "a, b" else 1))
    found = choices_that_mattered(schedules * 3, times * 3)
    assert [(choice.best, choice.worst) for choice in found] == [
        ("split(m, 8)", "split(m, 2)"),
        ("cache_read(B, at=mo)", "no cache_read(B)"),
        ("reorder(b, a)", "reorder(a, b)"),
    ]
    assert [choice.ratio for choice in found] == pytest.approx([4, 2, 1.5])


def test_noise_does_not_make_a_choice_with_many_options_matter():
    times = np.random.default_rng(0).lognormal(size=600)
    schedules = [f"split(m, {trial % 150})" for trial in range(600)]
    assert all(choice.share < 0.1 for choice in choices_that_mattered(schedules, times))


def test_too_few_or_equal_times_say_nothing():
    assert choices_that_mattered([], []) == []
    assert choices_that_mattered(["unroll(a)", ""], [1, 2]) == []
    assert choices_that_mattered(["unroll(a)", ""] * 5, [1] * 10) == []
