"""Budgets, on a clock and workers that only pretend."""

import re
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import autotune
from autotune.compiler.target import host_cpu
from autotune.log import reader
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.search.parts import PartedSearch
from autotune.search.progress import PATIENCE
from autotune.search.scheduler import Scheduler
from autotune.search.tune import Job, SearchFailed, WeightedJob, tune, tune_together
from space.frontend.formula.definition import Definition
from space.rules.cuts import LONG_RUN
from space.rules.spaces import default_schedule
from space.schedule.text import canonical

SPACE = {"rows": f"mo, mi = split(m, choice{tuple(range(2, 302))})"}


@pytest.fixture
def job_of(configs, tmp_path, clock):
    definition = read_kernel_file(configs / "gemm.toml").definition

    def make(size, **options):
        workload = row_major_workload(definition, dict.fromkeys("MNK", size), 1)
        cpu = replace(host_cpu(), l2=1 << 20, l3=32 << 20)
        job = Job(f"gemm{size}", definition, workload, cpu, tmp_path / "log.db", workers=1, seed=0)
        return replace(job, spaces=SPACE, strategy="random", started=clock.now, **options)

    return make


def factor(schedule):
    """Of a point of the space. The default has none."""
    return int(found[1]) if (found := re.fullmatch(r"mo, mi = split\(m, (\d+)\)", schedule)) else 0


def test_time_goes_to_the_task_with_most_to_gain_and_the_budget_holds(machine, job_of, clock):
    call_s = {16: 1e-3, 17: 1e-3, 18: 1.01e-4, 19: 1e-3}
    machine.seconds = lambda workload, schedule: call_s[workload.sizes["M"]]
    start = clock.now
    with Scheduler(seconds=20) as scheduler:
        hot, warm, at_its_limit, rare = [
            scheduler.add(job_of(size), calls, call_s[size])
            for size, calls in {16: 3000, 17: 1000, 18: 10_000, 19: 1}.items()
        ]
        scheduler.finish()
    assert 19 < clock.now - start <= 20
    assert hot.result.trials > 2 * warm.result.trials > 20
    assert at_its_limit.result is None or at_its_limit.result.trials < 10
    assert rare.result is None
    assert all(record.confirmed for record in reader.best(hot.job.db))


def test_trials_are_shared_too_and_a_jobs_own_budget_limits_its_share(machine, job_of):
    machine.seconds = lambda workload, schedule: 1e-3
    with Scheduler(trials=30) as scheduler:
        capped, other = scheduler.add(job_of(16, trials=5), 100), scheduler.add(job_of(17))
        scheduler.finish()
    assert (capped.result.trials, other.result.trials) == (5, 25)


def test_a_task_that_fails_does_not_end_the_others(machine, job_of):
    machine.seconds = lambda workload, schedule: 1e-3
    machine.is_wrong = lambda workload, schedule: workload.sizes["M"] == 16
    with Scheduler(seconds=5) as scheduler, pytest.warns(match="gemm16 was not tuned"):
        failing, other = scheduler.add(job_of(16, trials=2)), scheduler.add(job_of(17, trials=2))
        scheduler.finish()
    assert failing.result is None and other.result.trials == 2
    with pytest.raises(SearchFailed):
        tune(job_of(16, trials=2))


def test_with_no_budget_a_run_stops_once_trials_gain_nothing_and_says_so(machine, job_of):
    machine.seconds = lambda workload, schedule: 1e-3
    flat = tune(job_of(16))
    assert flat.ending == "converged" and "unlikely to gain 1%" in flat.note
    assert PATIENCE < flat.trials <= PATIENCE + 8
    assert tune(job_of(17, trials=50)).ending == "trials"

    tried = {}
    machine.seconds = lambda _, s: 1e-3 * 0.995 ** tried.setdefault(s, min(len(tried), 40))
    gaining = tune(job_of(18))
    assert gaining.ending == "converged" and gaining.trials >= 36 + PATIENCE


def test_a_lucky_timing_in_every_batch_does_not_keep_a_run_going(machine, job_of):
    timings = Counter()

    def seconds(workload, schedule):
        timings[schedule] += 1  # the first is its check's, and the second its trial's
        return 0.95e-3 if timings[schedule] == 2 and factor(schedule) else 1e-3

    machine.seconds = seconds
    result = tune(job_of(16))
    assert result.ending == "converged" and result.trials <= PATIENCE + 8


def test_each_trial_of_a_batch_is_reported_with_its_own_count(machine, job_of):
    machine.seconds, counts = lambda workload, schedule: 1e-3, []
    tune(job_of(16, trials=12), lambda result: counts.append(result.trials))
    assert counts == list(range(1, 13))


def test_a_run_with_no_time_to_search_says_so(machine, job_of):
    machine.seconds = lambda workload, schedule: 1e-3
    result = tune(job_of(16, seconds=0.1))
    assert (result.trials, result.ending) == (1, "no time") and "no time" in result.note
    assert tune(job_of(17, seconds=1)).ending == "seconds"


def test_a_profile_is_tuned_in_one_budget_and_ends_with_a_table(
    machine, clock, monkeypatch, capsys
):
    def seconds(workload, schedule):
        return 1e-3 if schedule == kernel.plan(x).schedule else 5e-4

    for module in ("autotune.profiler.profile", "autotune.library"):
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(**vars(clock), perf_counter=float))
    monkeypatch.setattr("autotune.measure.children.take", Mock)
    monkeypatch.setattr("autotune.measure.children.give_back", id)
    vector, x, start = "float32[N]", np.ones(4096, np.float32), clock.now
    kernel = autotune.define("Y[i] = 2 * X[i]", {"X": vector}, {"Y": vector}, threads=1)
    machine.seconds, manual = seconds, kernel.with_schedule("")
    with autotune.profile() as profile:
        for each, call_s in (kernel, 3.0), (manual, 1.0):
            profile.called(each, each.variant(x), call_s, {"N": 4096})
    with pytest.raises(autotune.InputError, match="total_seconds must be above 0"):
        profile.tune(total_seconds=0)
    tuning = profile.tune(total_seconds=2, workers=1)
    assert clock.now - start <= 2 and len(tuning) == 1
    assert [row["after_s"] for row in tuning.rows] == pytest.approx([1.5, 1.0])
    assert re.search(r"4.00 s +2.50 s +1.60x .* all kernels", capsys.readouterr().out)
    assert kernel.plan(x).origin == "tuned"
    with pytest.warns(match="no time to search"):
        kernel.tune(x[:99], seconds=0.01, workers=1)


def test_nothing_slower_than_the_schedule_in_use_wins(machine, job_of):
    machine.seconds = lambda _, schedule: 5e-4 if schedule == "reorder(k, m, n)" else 1e-3
    result = tune(job_of(16, seconds=0.1, baseline="reorder(k, m, n)"))
    assert (result.schedule, result.baseline_time_s) == ("reorder(k, m, n)", 5e-4)


def test_a_kernel_in_parts_shares_the_budget_through_them_with_its_weights_cold(machine, job_of):
    machine.seconds = lambda workload, schedule: workload.operations / 1e11
    square = "float32[N, N]"
    compute = "\n".join(
        f"{y}[i, j] = sum({x}[i, k] * {w}[k, j] for k in range(N))" for y, x, w in ("HXV", "YHW")
    )
    chain = Definition.parse(compute, dict.fromkeys("XVW", square), {"Y": square})
    other = job_of(64)
    workload = row_major_workload(chain, {"N": 600}, 1)
    job = replace(other, label="chain", definition=chain, workload=workload, spaces={})
    uses = [WeightedJob(job, 100, 1.0), WeightedJob(other, 1, 1e-5), WeightedJob(job, 1, 0.01)]
    whole, rare, again = tune_together(uses, 24, None)
    assert whole is again and 23 <= whole.trials <= 24 and rare is None
    assert {record.kernel for record in reader.best(job.db)} > {"chain"}
    assert all(share.job.cold for share in PartedSearch.of(job).parts.shares())


def test_a_long_program_in_a_short_budget_is_tuned_by_its_parts_alone(machine, job_of, clock):
    def seconds(workload, schedule):
        is_default = schedule == canonical(default_schedule(workload, job.cpu))
        return workload.operations / (1e11 if is_default else 2e11)

    square, layers = "float32[N, N]", LONG_RUN + 1
    compute = "\n".join(
        f"X{n + 1}[i, j] = sum(X{n}[i, k] * W[k, j] for k in range(N))" for n in range(layers)
    )
    chain = Definition.parse(compute, {"X0": square, "W": square}, {f"X{layers}": square})
    workload = row_major_workload(chain, {"N": 600}, 1)
    job = replace(job_of(64), label="chain", definition=chain, workload=workload, spaces={})
    machine.seconds, start = seconds, clock.now
    [hasty] = tune_together([WeightedJob(job, 10, 1.0)], None, 0.05)
    assert (hasty.ending, hasty.trials, clock.now) == ("no time", 0, start)
    [result] = tune_together([WeightedJob(job, 10, 1.0)], None, 2)
    assert 1.5 < clock.now - start <= 2 and result.ending == "seconds" and result.trials > 8
    assert all(len(checked.program.stages) <= 2 for checked, _ in machine.checked)
    assert (result.baseline_time_s, result.time_s) == pytest.approx((0.1, 0.05), rel=0.1)
    assert result.schedule.startswith("part(")


def at_200_gflops(workload, schedule):
    return workload.operations / 2e11 * (1 - factor(schedule) / 1000)


def test_a_large_workload_is_searched_on_a_slice_and_confirmed_whole(machine, job_of, clock):
    def served(_):
        assert len(machine.checked) < 3 or not factor(reader.best(job.db)[0].schedule)

    machine.seconds, job = at_200_gflops, job_of(3000, seconds=20)
    result = tune(job, served)
    assert result.trials > 50 and 17 < clock.now - job.started <= 20
    assert result.slice["K"] == 3000 and result.slice["M"] < 1500
    whole = [schedule for workload, schedule in machine.checked if workload is job.workload]
    assert factor(result.schedule) > 250 and result.schedule in whole and len(whole) <= 5
    assert result.time_s == pytest.approx(at_200_gflops(job.workload, result.schedule))
    assert reader.best(job.db)[0].schedule == result.schedule


def test_a_finalist_that_is_wrong_only_on_the_whole_is_logged_so_and_never_serves(machine, job_of):
    machine.seconds, job = at_200_gflops, job_of(3000, trials=12)
    machine.is_wrong = lambda workload, schedule: workload is job.workload and factor(schedule)
    result = tune(job)
    assert result.failures["wrong"] and not factor(result.schedule)
    assert reader.best(job.db)[0].schedule == result.schedule
