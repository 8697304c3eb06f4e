import sys
import time
from collections import defaultdict
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from autotune import define, load
from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import host_cpu
from autotune.log import reader
from autotune.log.rows import Trial
from autotune.log.writer import Writer
from autotune.measure.outcome import Failure
from autotune.measure.worker import Worker
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.runtime.linker import assemble
from autotune.search.finalists import LEADERS
from autotune.search.strategies import RandomSearch
from autotune.search.tune import Job, SearchFailed, tune
from autotune.search.written import for_target
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.holes import Space
from tests.patience import SLOWDOWN

CRASH = "define i32 @autotune_kernel(ptr %args) {\n store volatile i32 0, ptr null\n ret i32 0\n}"

HANG = "define i32 @autotune_kernel(ptr %args) {\n br label %on\non:\n br label %on\n}"
SPLIT_K = "ko, ki = split(k, choice(2, 3, 4, 5))"


@pytest.fixture
def miscompile(monkeypatch):
    """Takes the IR that some schedules are to be compiled to."""

    def install(sources):
        def compile(worker, schedule, timeout, rightly=Worker.compile):
            try:
                return assemble(sources[schedule])
            except KeyError:
                return rightly(worker, schedule, timeout)

        monkeypatch.setattr(Worker, "compile", compile)

    return install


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
        tune(replace(job, spaces={"bad": "unroll(choice(p, q, q))"}))
    assert column(job, "status") == ["invalid", "invalid"]
    assert reader.best(job.db) == []


def test_a_crash_in_analysis_is_reported_and_not_taken_for_the_end_of_the_spaces(job, monkeypatch):
    def analyse(worker, schedules, timeout, rightly=Worker.analyse):
        if list(schedules) == [default_schedule(job.workload, job.cpu)]:
            return rightly(worker, schedules, timeout)
        return [Failure("crash", "analyse: KeyError: 'm'")] * len(schedules)

    monkeypatch.setattr(Worker, "analyse", analyse)
    with pytest.warns(RuntimeWarning, match="KeyError: 'm'") as warned:
        result = tune(replace(job, trials=4))
    assert len(warned) == 1
    assert (result.failures, result.exhausted) == ({"crash": 3}, False)
    assert column(job, "error")[1:] == ["analyse: KeyError: 'm'"] * 3


def test_a_crash_and_a_hang_are_logged_and_the_run_goes_on(job, miscompile):
    miscompile({"mo, mi = split(m, 2)": CRASH, "mo, mi = split(m, 3)": HANG})
    space = {"three": "mo, mi = split(m, choice(2, 3, 4))"}
    result = tune(replace(job, spaces=space, timeout=0.5 * SLOWDOWN))
    assert sorted(column(job, "status")) == ["crash", "ok", "ok", "timeout"]
    assert result.failures == {"crash": 1, "timeout": 1}


def test_a_run_in_which_everything_hangs_fails_with_counts_and_logs_no_best(
    autotune, configs, miscompile, tmp_path
):
    miscompile(defaultdict(lambda: HANG))
    run = autotune("run", configs / "gemm.toml", "--trials=2", "--workers=1", "--timeout=0.05")
    assert run.status == 1
    assert "No candidate passed: 2 timeout" in run.err
    assert reader.best(tmp_path / "log.db") == []


def test_a_new_size_starts_from_another_machines_winner(job):
    def at_size(rows):
        workload = row_major_workload(job.definition, {"M": rows, "N": 64, "K": 32}, 1)
        return replace(job, workload=workload)

    other = at_size(48)
    space = Space.parse(generate_spaces(other.workload, job.cpu)["main"])
    winner = space.fill([min(1, hole.options - 1) for hole in space.holes])
    with Writer(job.db, COMPILER_VERSION) as log:
        key = replace(other.key, machine="elsewhere")
        workload = log.add_workload("gemm", job.definition.to_json(), key, 1)
        log.add_trial(workload, Trial(winner, "ok", 1e-9))
        log.add_trial(workload, Trial("unknown_step(m)", "ok", 2e-9))
    result = tune(replace(at_size(60), trials=4))
    assert winner in column(job, "schedule")[2:]
    assert (result.trials, result.failed) == (4, 0) and result.time_s > 2e-9


def test_a_long_run_remembers_a_bounded_number_of_trials_and_repeats_none(job, monkeypatch):
    monkeypatch.setattr("autotune.search.history.REMEMBERED", 8)
    job = replace(
        job, spaces={"many": f"mo, mi = split(m, choice{tuple(range(2, 12))})\n{SPLIT_K}"}
    )
    sizes = []
    propose = RandomSearch.propose
    monkeypatch.setattr(
        RandomSearch, "propose", lambda *args: sizes.append(len(args[1])) or propose(*args)
    )
    for trials in (34, 100):
        result = tune(replace(job, trials=trials, strategy="random"))
    assert result.exhausted and max(sizes) <= 8 + LEADERS + 2
    assert len(set(column(job, "schedule"))) == len(column(job, "schedule")) == 41


def test_a_workload_beyond_the_memory_is_refused_before_any_is_allocated(autotune, configs):
    run = autotune("run", configs / "gemm.toml", "--size=M=1000000", "--size=N=1000000")
    assert run.status == 2
    assert "gemm.toml" in run.err and "GiB is free" in run.err


def test_tuning_an_update_in_place_leaves_the_callers_array_alone():
    vector = {"X": "float32[N]"}
    double = define("X[i] = 2 * X[i]", inputs=vector, outputs=vector)
    x = np.arange(50, dtype=np.float32)
    double.tune(x, trials=2, workers=1)
    assert (x == np.arange(50)).all()
    assert double.plan(x).origin == "tuned"


def test_a_run_starts_no_more_workers_than_it_has_trials(job, monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setattr("sys.path", [*sys.path, tmp_path])  # not a string, which Python allows
    before, during = set(psutil.Process().children()), set()
    tune(replace(job, trials=1, workers=None), lambda _: during.update(psutil.Process().children()))
    assert len(during - before) == 1


def test_each_kind_of_machine_gets_the_whole_budget_from_python_too(configs, monkeypatch):
    moments = []
    monkeypatch.setattr(Job, "on_cluster", lambda job, address: [job, job])
    monkeypatch.setattr(
        "autotune.search.tune.tune",
        lambda job: moments.extend([job.started, time.monotonic()]) or Mock(),
    )
    square = np.ones((4, 4), np.float32)
    load(configs / "gemm.toml").tune(square, square, seconds=5, cluster="two kinds")
    assert len(moments) == 4 and moments == sorted(moments)


def test_a_text_that_binds_loops_is_a_gpus_even_if_it_cannot_be_read():
    texts = {"gpu": "maybe(bind(m, 'block.x'))", "cpu": "# no bind(m)\nunroll(m)", "bad": "bind(m"}
    assert list(for_target(texts, host_cpu())) == ["cpu"]
