"""A child works, whatever another thread of its parent was doing in autotune."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from threading import Event, Thread

import numpy as np
import pytest

import autotune
from autotune.log import reader, writer
from autotune.measure.process import Process
from autotune.runtime.variant import Variant
from autotune.system import forks
from tests.logs import record
from tests.patience import SLOWDOWN

pytestmark = [
    pytest.mark.unix,
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
X = np.arange(40, dtype=np.float32)


@pytest.fixture
def double():
    return autotune.define("Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"}, threads=1)


def child_succeeds(work):
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(int(30 * SLOWDOWN))
        try:
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def forked_during(background, work):
    """`background` is given a function to call at the worst moment, which lingers there."""

    def linger():
        if not reached.is_set():
            reached.set()
            time.sleep(0.1)

    reached = Event()
    thread = Thread(target=background, args=[linger])
    thread.start()
    assert reached.wait(30 * SLOWDOWN)
    succeeded = child_succeeds(work)
    thread.join()
    return succeeded


def test_a_child_that_is_forked_inside_a_cached_property_can_use_it(double, monkeypatch):
    def call(linger):
        real = Variant.code.func
        monkeypatch.setattr(Variant.code, "func", lambda self: linger() or real(self))
        double(X)

    assert forked_during(call, lambda: (double(X[:9]) == 2 * X[:9]).all())


def test_a_child_that_is_forked_during_a_transaction_can_write_the_log(double, monkeypatch):
    def write(linger):
        with writer.Writer(double.db, 1) as log, log.transaction():
            linger()

    def work():
        record(double, "unroll(i)", [X])
        return reader.best(double.db)

    monkeypatch.setattr(writer, "PATIENCE_S", 3)
    assert forked_during(write, work)


def test_a_fork_waits_while_the_log_is_closed(double):
    log, guarded = writer.Writer(double.db, 1), []
    close = log._db.close
    log._db.close = lambda: (guarded.append(forks.get_ident() in forks._inside), close())
    log.close()
    assert guarded == [True]


def test_a_child_that_is_forked_while_a_profile_counts_can_count(double):
    def count(linger):
        with profile._lock:
            linger()

    with autotune.profile() as profile:
        assert forked_during(count, lambda: double(X).any() and profile.rows[0]["count"] == 1)


@pytest.mark.parametrize("forker", [nullcontext(), forks.fork_guard])
def test_a_fork_does_not_hang_on_a_guarded_thread_that_waits_for_it(forker, monkeypatch):
    def wait():
        with forks.fork_guard:
            inside.set()
            forked.wait()

    monkeypatch.setattr(forks, "PATIENCE_S", 0.05)
    monkeypatch.setattr(forks, "TURN_S", 0.01)
    inside, forked = Event(), Event()
    Thread(target=wait, daemon=True).start()
    inside.wait()
    with forker:
        assert child_succeeds(lambda: set(forks._inside) <= {forks.get_ident()})
    forked.set()


def test_a_forked_child_does_not_keep_its_parents_workers_alive():
    worker, (reading, writing) = Process(), os.pipe()
    if not (child := os.fork()):
        os.read(reading, 1)
        os._exit(0)
    try:
        worker._child._process.stdin.close()  # as the parent's death does
        assert worker._child._process.wait(60 * SLOWDOWN) == 0
    finally:
        os.write(writing, b".")
        os.waitpid(child, 0)
        os.close(reading)
        os.close(writing)
        worker._child._process.stdin = None
        worker.close()


def test_no_other_hook_takes_a_lock_before_a_fork_has_waited_for_the_guards():
    sources = Path(autotune.__file__).parent.rglob("*.py")
    hooked = [
        path.name for path in sources if re.search(rb"at_fork\([^)]*before=", path.read_bytes())
    ]
    assert hooked == ["forks.py"]


FIRST_TUNE = """
import os, signal, sys, threading, time
import numpy as np
import autotune

kernel = autotune.define("Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"}, threads=1)
x, options, results = np.ones(64, "f4"), {"trials": 2, "workers": 1}, []
tuner = threading.Thread(target=lambda: results.append(kernel.tune(x, **options)))
tuner.start()
while "autotune.compiler.compile" not in sys.modules:
    time.sleep(0.0005)
if not (child := os.fork()):
    signal.alarm(100)
    os._exit(bool(results) or kernel(x[:9]).sum() != 18 or kernel.tune(x[:9], **options).failed)
status = os.waitpid(child, 0)[1]
tuner.join()
assert (status, results[0].trials) == (0, 2)
"""


def test_a_fork_waits_for_the_imports_of_a_first_tune_but_not_for_its_end():
    done = subprocess.run([sys.executable, "-c", FIRST_TUNE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
