import json
import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import autotune as library
from autotune.log import reader
from autotune.measure.cases import make_cases
from autotune.measure.gpu_runner import GpuRunner
from autotune.measure.outcome import Starvation, attempt
from autotune.measure.worker import Worker
from autotune.measure.worker_pool import WorkerPool
from tests.cuda.trials import SM_80
from tests.kernels import config

KERNEL = """
compute = "Y[m] = sum(A[m, k] * X[k] for k in range(K))"
inputs = { A = "float32[M, K]", X = "float32[K]" }
outputs = { Y = "float32[M]" }
sizes = { M = 9, K = 83 }
schedules = { cpu = "vectorize(k)", rows = "bind(block=m, thread=k)" }
"""


@pytest.fixture
def kernel(tmp_path):
    (tmp_path / "gemv.toml").write_text(KERNEL)
    return tmp_path / "gemv.toml"


def test_with_no_gpu_show_prints_ptx_and_run_says_what_is_missing(kernel):
    script = (
        "import sys; from autotune.cli.main import main; import autotune.compiler.compile\n"
        "assert not [name for name in sys.modules if 'cuda' in name or 'gpu' in name]\n"
        "for command in ('show', 'run'):\n"
        f"    sys.argv = ['autotune', command, {str(kernel)!r}, '--target', 'cuda']\n"
        "    try: main()\n"
        "    except SystemExit as exit: print('status', exit.code)"
    )
    hidden = os.environ | {"LD_LIBRARY_PATH": "", "CUDA_VISIBLE_DEVICES": ""}
    hidden["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run(
        [sys.executable, "-c", script], env=hidden, capture_output=True, text=True
    )
    assert ".target sm_80" in done.stdout and done.stdout.endswith("status 0\nstatus 2\n")
    assert "NVIDIA's" in done.stderr and "show --target cuda` works without it" in done.stderr


def test_a_run_is_logged_under_the_gpu_and_serves_only_its_calls(gpu, kernel, autotune):
    options = ("--target", "cuda", "--json")
    [result] = json.loads(autotune("run", kernel, "--trials", "5", "--workers", "1", *options).out)
    assert (result["trials"], result["failed"], result["threads"]) == (5, 0, 1)
    assert result["machine"].startswith(f"cuda: {gpu.model}")
    logged = json.loads(autotune("query", "SELECT schedule FROM trials", "--json").out)
    assert ["bind(" in row["schedule"] for row in logged] == [True] * 5
    assert [row["schedule"] for row in json.loads(autotune("best", *options).out)] == [
        result["schedule"]
    ]
    timed = json.loads(autotune("bench", kernel, *options).out)
    assert [row["name"] for row in timed] == ["tuned", "default", "rows"]

    A, X = np.ones((9, 83), np.float32), np.ones(83, np.float32)
    on_gpu = library.load(kernel, target="cuda")
    assert on_gpu.plan(A, X).origin == "tuned" and (on_gpu(A, X) == 83).all()
    assert on_gpu.plan(A[:8], X).origin == "nearest"
    assert library.load(kernel).plan(A, X).origin == "default"


@pytest.fixture
def centred():
    """It has two arguments, and needs scratch space for the sum."""
    compute = "Y[i] = X[i] - sum(X[k] for k in range(N))"
    return library.define(compute, {"X": "float32[N]"}, {"Y": "float32[N]"}, target="cuda")


@pytest.mark.parametrize("allocations", ["1", "2"], ids=["for its arrays", "for scratch space"])
def test_a_full_gpu_stops_a_run_and_no_schedule_is_blamed(mock, centred, monkeypatch, allocations):
    monkeypatch.setenv("MOCK_GPU_ALLOCATIONS", allocations)
    with pytest.raises(library.Error, match="The GPU is out of memory"):
        centred.tune(np.ones(5000, np.float32), trials=2, workers=1)
    assert not reader.query(centred.db, "SELECT * FROM trials")


def test_workers_that_starve_each_other_leave_the_work_to_one(monkeypatch):
    class Hungry(Worker):
        host, cores, set_up = "", 1, Mock()

        def __init__(self):
            running.append(self)

        def ask(self, timeout, method, code):
            return code if running == [self] else Starvation("crash", "Out of memory.")

        def close(self):
            running[:] = [each for each in running if each is not self]

    running = []
    monkeypatch.setattr("autotune.measure.worker_pool.Process", Hungry)
    with (
        WorkerPool(config("total", N=8), SM_80, 3) as worker_pool,
        pytest.warns(match="goes on without it"),
    ):
        done = dict(worker_pool.map(lambda worker, code: worker.check(code, 1), range(6)))
        assert (done, worker_pool.size) == ({n: n for n in range(6)}, 1)


def test_a_schedule_that_would_not_fit_an_empty_gpu_is_invalid(mock, centred, monkeypatch):
    variant = centred.variant(np.ones(5000, np.float32))
    runner = GpuRunner(variant.workload, variant.cpu, make_cases(variant.workload))
    monkeypatch.setattr(mock, "MEMORY_BYTES", 40_000)
    failure = attempt(runner.check, variant.object_file)
    assert failure.status == "invalid" and "would not fit an empty GPU" in failure.error


def test_a_host_with_many_cores_does_not_fill_its_gpu_with_contexts(monkeypatch):
    monkeypatch.setattr("autotune.measure.worker_pool.usable_cores", lambda: 224)
    monkeypatch.setattr("autotune.measure.worker_pool.Process", Mock)
    workload = config("total", N=8)
    assert (WorkerPool(workload, SM_80).size, WorkerPool(workload, SM_80, 20).size) == (8, 20)


def test_the_listings_are_those_of_the_gpus_passes(gpu, kernel, autotune):
    listed = autotune("show", kernel, "--cpu", "sm_75", "--schedule", "rows", "--stage", "all").out
    assert "==== insert_barriers" in listed and "==== dot_products" not in listed
    assert "barrier()" in listed and ".target sm_75" in listed


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["explain", "--target", "cuda"], "explain is only for CPUs"),
        (["export", "--out", "unused", "--cpu", "sm_80"], "export is only for CPUs"),
        (["show", "--target", "cuda", "--cpu", "haswell"], "a GPU such as sm_90"),
        (["show", "--cpu", "sm_91"], "Did you mean sm_90"),
        (["run", "--cpu", "sm_75"], "Code for sm_75 is not run here"),
    ],
)
def test_what_a_gpu_cannot_do_is_refused(gpu, kernel, autotune, command, reason):
    if gpu.name == command[-1]:
        pytest.skip("this is that GPU")
    ran = autotune(command[0], kernel, *command[1:])
    assert ran.status == 2 and reason in ran.err
