import random
from dataclasses import replace
from math import inf, log2
from statistics import median

import pytest

from autotune.compiler.target import target_cpu
from autotune.measure.outcome import attempt
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.search.pool import Pool
from autotune.search.strategies import STRATEGIES
from space.rules.features import analyse
from space.schedule.holes import Space

FACTORS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
TILES = f"""
    mo, mi = split(m, choice{FACTORS})
    no, ni = split(n, choice{FACTORS})
    ko, ki = split(k, choice{FACTORS})
    reorder(any_order(mo, no, ko), mi, ni, ki)
"""


@pytest.fixture
def pool_of(configs):
    definition = read_kernel_file(configs / "gemm.toml").definition
    workload = row_major_workload(definition, {"M": 96, "N": 96, "K": 96}, 1)
    # A named CPU gets this machine's caches, which would change the features and so the draws.
    cpu = replace(target_cpu("haswell"), l1=32 << 10, l2=512 << 10, l3=8 << 20)

    def analyse_all(schedules):
        return [attempt(analyse, workload, each, cpu) for each in schedules]

    def make(text, seed=0, generated=False):
        return Pool({"mine": Space.parse(text)}, analyse_all, generated, random.Random(seed))

    return make


def pretend_time(candidate):
    """A bowl that the rules know nothing of, with a failing region beside its bottom."""
    m, n, k = (FACTORS[option] for option in candidate.draw.point[:3])
    return inf if m == 32 else 1 + 0.2 * (abs(log2(m / 12)) + abs(log2(n / 3)) + abs(log2(k / 6)))


def search(pool, strategy, batches, hints=None):
    times, searcher = {}, STRATEGIES[strategy](pool)
    searcher.hints = hints or {}
    for _ in range(batches):
        times |= {each: pretend_time(each) for each in searcher.propose(times, 8, 4)}
        searcher.warm_up()
    return times


def near_best(times):
    return sum(time < 1.3 for time in times.values())


def test_the_surrogate_closes_in_on_an_optimum_that_random_search_only_samples(pool_of):
    bayes, blind = (near_best(search(pool_of(TILES), name, 7)) for name in ("bayes", "random"))
    assert bayes >= 2 * blind + 5


def test_the_forest_joins_a_long_run_and_no_short_one(pool_of, monkeypatch):
    from autotune.search import forest

    known, predict = [], forest.predict
    monkeypatch.setattr("autotune.search.strategies.FOREST_TRIALS", 16)
    monkeypatch.setattr(forest, "predict", lambda *a: known.append(len(a[0])) or predict(*a))
    assert len(search(pool_of(TILES), "bayes", 4)) == 32
    assert known == [16, 24]


def test_trials_of_a_similar_workload_steer_the_first_batches(pool_of):
    hints = search(pool_of(TILES, 9), "random", 10)
    cold, warm = (
        [
            time
            for seed in range(3)
            for time in search(pool_of(TILES, seed), "bayes", 2, given).values()
        ]
        for given in ({}, hints)
    )
    assert median(warm) < median(cold)


def test_a_forgotten_point_of_a_small_space_is_still_tried(pool_of):
    pool = pool_of("mo, mi = split(m, choice(2, 4, 8))")
    pool.top_up(8)
    pool.forget(pool.waiting[:2])
    assert len(STRATEGIES["random"](pool).propose({}, 8, 4)) == 3 and pool.exhausted


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_seed_fixes_the_draws_and_none_repeats(pool_of, strategy):
    def draws(seed):
        return list(search(pool_of(TILES, seed), strategy, 2))

    first, again, other = ([each.analysis.key for each in draws(seed)] for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first)) == 16


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_small_space_is_tried_once_less_what_was_claimed(pool_of, strategy):
    pool = pool_of("mo, mi = split(m, choice(2, 4, 4, 8))")
    pool.claim({"mo, mi = split(m, 8)": None})
    batch = STRATEGIES[strategy](pool).propose({}, 8, 4)
    assert sorted(each.schedule for each in batch) == [f"mo, mi = split(m, {n})" for n in (2, 4)]
    assert STRATEGIES[strategy](pool).propose(dict.fromkeys(batch, 1.0), 8, 4) == []


@pytest.mark.parametrize(("generated", "reported"), [(True, []), (False, ["unroll(q)"])])
def test_illegal_points_are_reported_only_from_a_users_space(pool_of, generated, reported):
    pool = pool_of("unroll(q)", generated=generated)
    assert STRATEGIES["bayes"](pool).propose({}, 8, 4) == []
    assert list(pool.failed) == reported
