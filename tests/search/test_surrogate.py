import subprocess
import sys
from math import inf

import numpy as np
import pytest

from autotune.search.encoding import choice_table, merits
from autotune.search.pool import Candidate, Draw
from autotune.search.prior import fit_effects, prior
from autotune.search.surrogate import Surrogate
from space.rules.analysis import Analysis

pytestmark = pytest.mark.filterwarnings("error")


def candidate(factor, features=(), cost=0.0, space="main", correction=0.0):
    analysis = Analysis(tuple(features), True, cost, False, "", correction)
    return Candidate(f"mo, mi = split(m, {factor})", analysis, Draw(space, (factor,)))


def test_merits_fall_with_time_whatever_its_unit_and_ties_stay_ties():
    times = np.array([1.0, 1.1, 1.1, 5.0, inf])
    first, second, third, slow, failed = merits(times)
    assert first > second == third > slow > failed
    assert merits(1e-9 * times) == pytest.approx(merits(times))


@pytest.mark.parametrize("times", [[], [1.0], [2.0, 2.0], [inf, inf]])
@pytest.mark.parametrize("features", [(), (1.0, 1.0)])
def test_trials_that_teach_nothing_leave_the_choice_to_the_rules(times, features):
    tried = {candidate(2, features, cost=1): time_s for time_s in times}
    waiting = [candidate(2, features, cost=1, correction=more) for more in (0.2, -0.1, 0.3, 0)]
    batch, ranked = Surrogate(tried, {}, waiting).choose(2)
    assert batch == ranked[:2] == [waiting[1], waiting[3]]


def test_trials_overrule_the_rules():
    everyone = [candidate(factor, [factor], cost=factor / 100) for factor in range(1, 61)]
    times = {each: 100 - each.draw.point[0] for each in everyone[::4]}
    [pick], _ = Surrogate(times, {}, [each for each in everyone if each not in times]).choose(1)
    assert pick.draw.point[0] > 50


def test_a_batch_does_not_spend_itself_on_copies_of_one_candidate():
    twins, other = [candidate(4, [1]) for _ in range(5)], candidate(32, [9])
    batch, _ = Surrogate({}, {}, [*twins, other]).choose(2)
    assert other in batch and set(batch) & set(twins)


def test_a_space_whose_one_trial_lost_is_tried_again():
    main = [candidate(factor, [factor]) for factor in range(1, 41)]
    other = [candidate(factor, [factor], cost=0.1, space="other") for factor in range(41, 51)]
    times = {each: 1 + each.draw.point[0] / 100 for each in main[::4]} | {other[0]: 1.5}
    batch, _ = Surrogate(times, {}, [c for c in main + other if c not in times]).choose(8)
    assert 0 < len(set(batch) & set(other)) < 5


def test_a_feature_that_slowed_other_workloads_is_avoided_at_any_scale():
    rng = np.random.default_rng(0)
    workloads = [
        {candidate(2, scale * row): scale * (1 + row[1]) for row in rng.random((24, 3))}
        for scale in (1e-3, 1, 50, 1e4)
    ]
    effects = fit_effects(workloads)
    assert effects[1] < -3 * max(abs(effects[0]), abs(effects[2]))
    assert np.argmax(prior([candidate(2, [7, n, 7]) for n in (5, 3, 8)], effects)) == 1


def test_equal_steps_in_two_parts_of_a_schedule_are_different_choices():
    def in_parts(first, second):
        text = f"part(A)\nio, ii = split(i, {first})\npart(B)\nio, ii = split(i, {second})"
        return Candidate(text, Analysis((), True, 0, False, ""))

    table = choice_table([in_parts(2, 4), in_parts(8, 4), in_parts(2, 8)])
    assert len(np.unique(table, axis=0)) == 3


def test_the_search_loads_without_scikit_optimize():
    code = "import sys, autotune.search.strategies; print({'skopt', 'scipy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
