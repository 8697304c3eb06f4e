from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.compiler.target import host_cpu
from autotune.log import reader
from autotune.measure.worker import Worker
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.runtime.linker import assemble
from autotune.search.tune import Job, SearchFailed, tune

CRASH = "define i32 @autotune_kernel(ptr %args) {\n store volatile i32 0, ptr null\n ret i32 0\n}"


@pytest.fixture
def job(configs, tmp_path):
    definition = read_kernel_file(configs / "gemm.toml").definition
    workload = row_major_workload(definition, {"M": 12, "N": 16, "K": 8}, 1)
    return Job("gemm", definition, workload, host_cpu(), tmp_path / "log.db", workers=1, seed=0)


def column(job, name):
    return [row[name] for row in reader.query(job.db, "SELECT * FROM trials ORDER BY id")]


def test_a_short_run_tries_known_schedules_first_and_never_loses_to_the_default(job):
    result = tune(replace(job, trials=5, schedules={"mine": "reorder(k, n, m)  # slow"}))
    assert column(job, "origin") == ["default", "named", "search", "search", "search"]
    assert column(job, "schedule")[1] == "reorder(k, n, m)"
    assert (result.trials, result.failed) == (5, 0)
    assert result.time_s <= result.default_time_s
    [best] = reader.best(job.db)
    assert (best.time_s, best.confirmed) == (result.time_s, True)


def test_a_small_space_ends_cleanly_and_a_second_run_repeats_nothing(job):
    job = replace(job, spaces={"two": "mo, mi = split(m, choice(2, 4))"})
    assert tune(replace(job, trials=1)).schedule is not None
    result = tune(replace(job, trials=500))
    assert (result.trials, result.exhausted) == (2, True)
    assert len(set(column(job, "schedule"))) == len(column(job, "schedule")) == 3


def test_a_space_of_illegal_schedules_fails_with_counts_and_logs_no_best(job):
    with pytest.raises(SearchFailed, match="2 invalid"):
        tune(replace(job, spaces={"bad": "unroll(choice(p, q))"}))
    assert column(job, "status") == ["invalid", "invalid"]
    assert reader.best(job.db) == []


def test_a_crash_is_logged_and_the_run_goes_on(job, monkeypatch):
    def miscompile(worker, schedule, timeout, compile=Worker.compile):
        crashes = schedule == "mo, mi = split(m, 2)"
        return assemble(CRASH) if crashes else compile(worker, schedule, timeout)

    monkeypatch.setattr(Worker, "compile", miscompile)
    result = tune(replace(job, spaces={"two": "mo, mi = split(m, choice(2, 4))"}))
    assert column(job, "status") == ["ok", "crash", "ok"]
    assert result.failures == {"crash": 1}


def test_tuning_an_update_in_place_leaves_the_callers_array_alone():
    vector = {"X": "float32[N]"}
    double = autotune.define("X[i] = 2 * X[i]", inputs=vector, outputs=vector)
    x = np.arange(50, dtype=np.float32)
    double.tune(x, trials=2, workers=1)
    assert (x == np.arange(50)).all()
    assert double.plan(x).origin == "tuned"
