from dataclasses import replace
from math import inf

import numpy as np
import pytest

from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import host_cpu
from autotune.log.rows import Trial
from autotune.log.writer import Writer
from autotune.runtime.kernel_file import read_kernel_file
from autotune.search.other_kernels import logged_effects
from autotune.search.pool import Candidate
from autotune.search.prior import prior
from autotune.search.strategies import BayesianSearch
from autotune.search.tune import Job, tune
from space.rules.features import analyse


@pytest.fixture
def job_of(configs, tmp_path, monkeypatch):
    monkeypatch.setattr("autotune.search.other_kernels.ANALYSING_S", inf)

    def make(name, rows=48):
        definition = (file := read_kernel_file(configs / f"{name}.toml")).definition
        workload = file.workload({"M": rows, "N": 32, "K": 16}, 1)
        return Job(name, definition, workload, host_cpu(), tmp_path / "log.db", workers=1, seed=0)

    return make


def unrolled(factor):
    return f"mo, mi = split(m, {factor})\nreorder(mo, n, k, mi)\nunroll(mi)"


def log_trials(job, slope=1, count=13, compiler=COMPILER_VERSION, definition=None, **changes):
    with Writer(job.db, compiler) as log:
        key, definition = replace(job.key, **changes), definition or job.definition.to_json()
        workload = log.add_workload(job.label, definition, key, job.workload.operations)
        for factor in range(2, 2 + count):
            log.add_trial(workload, Trial(unrolled(factor), "ok", 1 + slope * factor / 50))
        log.add_trial(workload, Trial("unknown_step(m)", "ok", 1))
        log.add_trial(workload, Trial(unrolled(40), "crash", error="SIGSEGV"))


@pytest.mark.parametrize(("slope", "favourite"), [(1, 0), (-1, 1)])
@pytest.mark.parametrize("rows", [48, "17..128"])
def test_what_was_fast_in_another_kernel_is_expected_to_be_fast(job_of, slope, favourite, rows):
    log_trials(job_of("gemm_f64", rows), slope)
    job = job_of("gemm")
    both = [Candidate(s, analyse(job.workload, s, job.cpu)) for s in map(unrolled, (3, 12))]
    assert np.argmax(prior(both, logged_effects(job)) - prior(both)) == favourite


@pytest.mark.parametrize(
    "fault",
    [
        {"machine": "elsewhere"},
        {"threads": 2},
        {"compiler": COMPILER_VERSION - 1},
        {"count": 5},
        {"strides": "{}"},
        {"sizes": '{"Q": 1}'},
        {"definition": "[1]"},
    ],
)
def test_trials_that_may_not_hold_here_or_cannot_be_read_teach_nothing(job_of, fault):
    log_trials(job_of("gemm_f64"), **fault)
    assert logged_effects(job_of("gemm")) is None


def test_a_run_gives_its_model_what_other_kernels_teach(job_of, monkeypatch):
    log_trials(job_of("gemm_f64"))
    given, propose = [], BayesianSearch.propose
    monkeypatch.setattr(
        BayesianSearch, "propose", lambda *args: given.append(args[0].effects) or propose(*args)
    )
    job = replace(job_of("gemm"), trials=3, spaces={"few": unrolled("choice(2, 3, 4, 6)")})
    assert tune(job).failed == 0
    assert given[0].any() and (given[0] == logged_effects(job)).all()
