"""Kernels in other processes, and in one that has changed under them."""

import multiprocessing
import pickle
import subprocess
import sys
import time
from threading import Event, Thread

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune.log import reader, writer
from autotune.runtime.variant import compiling
from tests.logs import record
from tests.patience import SLOWDOWN

X = np.arange(40, dtype=np.float32)
FILE = """
compute = "Y[i] = {} * X[i]"
inputs = {{ X = "float32[N]" }}
outputs = {{ Y = "float32[N]" }}
"""


@pytest.fixture
def double():
    kernel = autotune.define("Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"}, threads=2)
    return kernel.with_schedule("a, b = split(i, 8)\nparallel(a)")


def test_a_pickle_keeps_the_kernels_settings_and_no_machine_code(double):
    double(X)
    copy = pickle.loads(pickled := pickle.dumps(double))
    assert (copy.plan(X), copy.db) == (double.plan(X), double.db)
    assert b"ELF" not in pickled and double.cpu.name.encode() not in pickled


def test_a_kernel_works_under_joblib(double):
    with joblib.parallel_config("loky", idle_worker_timeout=1):
        results = joblib.Parallel(2)(joblib.delayed(double)(X + n) for n in range(3))
    assert_array_equal(results, [2 * (X + n) for n in range(3)])


@pytest.mark.unix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_a_compile_can_compile(double):
    def compile_slowly():
        with compiling:
            started.set()
            time.sleep(0.1)

    double(X)
    started = Event()
    Thread(target=compile_slowly).start()
    started.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(double, [X[:33]]).get(30 * SLOWDOWN), 2 * X[:33])


@pytest.mark.unix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_during_a_lookup_can_write_the_log(monkeypatch):
    def look_slowly(path, *_):
        with reader.reading(path) as log:
            log.executescript("BEGIN; SELECT * FROM trials")
            started.set()
            time.sleep(0.1)
        return []

    kernel = autotune.define("Y[i] = X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"})
    record(kernel, "", [X])
    monkeypatch.setattr(reader, "lookup", look_slowly)
    monkeypatch.setattr(writer, "PATIENCE_S", 3)
    started, caller = Event(), Thread(target=kernel, args=[X])
    caller.start()
    started.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(record, [kernel, "unroll(i)", [X]]).get(30 * SLOWDOWN)
    caller.join()
    assert len(reader.best(kernel.db, top=2)) == 2


def test_an_edited_kernel_runs_neither_the_old_code_nor_its_records(tmp_path):
    path = tmp_path / "scale.toml"
    path.write_text(FILE.format(2))
    old = autotune.load(path)
    record(old, "unroll(i)", [X])
    assert_array_equal(old(X), 2 * X)
    path.write_text(FILE.format(3))
    new = autotune.load(path)
    assert_array_equal(new(X), 3 * X)
    assert_array_equal(old(X), 2 * X)
    assert (old.plan(X).origin, new.plan(X).origin) == ("tuned", "default")


def test_a_kernel_outlives_a_reload_of_the_modules_that_made_it(double):
    script = """
import gc, importlib, pickle, sys, numpy as np
double, x = pickle.load(sys.stdin.buffer), np.ones(40, "f4")
double(x)
for name in ("runtime.pool", "runtime.entry.table", "runtime.kernel", "library"):
    importlib.reload(sys.modules[f"autotune.{name}"])
gc.collect()
assert (double(x) == 2).all() and (double(x[:9]) == 2).all()
"""
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(double), check=True)
