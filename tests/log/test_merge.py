"""Merging and pruning."""

import shutil

import pytest

from autotune.log import reader
from autotune.log.merge import merge
from autotune.log.prune import prune
from autotune.log.rows import Trial, WorkloadKey
from autotune.log.writer import Writer

KEY = WorkloadKey("a" * 64, '{"N": 8}', '{"X": ["unit"]}', 1, "cpu")


@pytest.fixture
def ours(tmp_path):
    return tmp_path / "ours.db"


@pytest.fixture
def theirs(tmp_path):
    return tmp_path / "theirs.db"


def run(path, times, again=None):
    """Logs and confirms `times`, in a round with the logged schedules of `again`."""
    with Writer(path, 1) as log:
        workload = log.add_workload("k", "{}", KEY, 1)
        ids = {each.trial.schedule: each.id for each in reader.trials(path, KEY)}
        for schedule, time_s in times.items():
            origin = "default" if schedule == "default" else "search"
            ids[schedule] = log.add_trial(workload, Trial(schedule, "ok", time_s, origin=origin))
        log.confirm(workload, {ids[s]: time_s for s, time_s in (times | (again or {})).items()})


def fail(path, schedule, status):
    with Writer(path, 1) as log:
        log.add_trial(log.add_workload("k", "{}", KEY, 1), Trial(schedule, status))


def merged(source, path):
    with Writer(path, 1) as log:
        return merge(source, log)


def pruned(path, keep):
    with Writer(path, 1) as log:
        return prune(log, keep)


def ranking(path):
    return [record.schedule for record in reader.best(path, top=10)]


def test_a_merge_adds_each_trial_once_however_often_and_either_way(ours, theirs):
    run(ours, {"a": 2.0})
    run(theirs, {"b": 1.0, "c": 3.0})
    before = theirs.read_bytes()
    assert [merged(theirs, ours), merged(theirs, ours), merged(ours, ours)] == [2, 0, 0]
    assert theirs.read_bytes() == before
    assert [merged(ours, theirs), merged(theirs, ours)] == [1, 0]
    assert ranking(ours) == ranking(theirs) == ["b", "c", "a"]


def test_a_later_and_poorer_run_with_another_log_does_not_displace_the_winner(ours, theirs):
    run(ours, {"good": 1.0})
    run(theirs, {"poor": 2.0})
    for source, path in [(theirs, ours), (theirs, ours), (ours, theirs), (theirs, ours)]:
        merged(source, path)
        assert ranking(path) == ["good", "poor"]


def test_a_winner_that_was_beaten_side_by_side_on_a_slow_day_stays_beaten(ours, theirs):
    run(ours, {"old": 1.0})
    shutil.copy(ours, theirs)
    run(theirs, {"new": 1.5}, again={"old": 1.8})
    merged(theirs, ours)
    assert [(r.schedule, r.time_s) for r in reader.best(ours, top=2)] == [
        ("new", 1.5),
        ("old", 1.8),
    ]


def test_it_stays_beaten_once_it_has_been_pruned_away(ours, theirs):
    run(ours, {"old": 1.0, "default": 2.0})
    shutil.copy(ours, theirs)
    run(ours, {"new": 1.5}, again={"old": 1.8, "default": 3.6})
    pruned(ours, 1)
    merged(theirs, ours)
    assert ranking(ours)[0] == "new"


def test_a_poorer_winner_from_a_quicker_host_does_not_displace_the_winner(ours, theirs):
    run(ours, {"good": 1.0, "default": 3.0})
    run(theirs, {"poor": 0.9, "default": 1.5})
    for source, path in [(theirs, ours), (theirs, ours), (ours, theirs), (theirs, ours)]:
        merged(source, path)
        assert ranking(path)[0] == "good"


def test_a_comparison_with_blas_is_merged_whichever_log_holds_it(ours, theirs):
    run(ours, {"a": 1.0})
    shutil.copy(ours, theirs)
    with Writer(theirs, 1) as log:
        log.set_library_speedup(reader.best(theirs)[0].trial, 1.5)
    for source, path in [(ours, theirs), (theirs, ours)]:
        merged(source, path)
        assert reader.best(path)[0].library_speedup == 1.5


def test_pruning_keeps_the_best_and_the_default_and_shrinks_the_file(ours):
    run(ours, {"default": 99.0} | {f"{n}{' ' * 3000}": float(n) for n in range(1, 21)})
    fail(ours, "slow", "timeout")
    best, size = reader.best(ours, top=2), ours.stat().st_size
    assert [pruned(ours, 2), pruned(ours, 2)] == [19, 0]
    assert reader.best(ours, top=2) == best
    assert ranking(ours)[2:] == ["default"]
    assert ours.stat().st_size < size


@pytest.mark.parametrize("passed_here", [True, False])
def test_a_wrong_schedule_does_not_come_back_into_a_pruned_log(ours, theirs, passed_here):
    run(theirs, {"wrong": 1.0, "right": 2.0})
    if passed_here:
        shutil.copy(theirs, ours)
    fail(ours, "wrong", "wrong")
    pruned(ours, 1)
    merged(theirs, ours)
    assert ranking(ours) == ["right"]
