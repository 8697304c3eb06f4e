import subprocess
import sys
import time

import psutil
import pytest

from autotune.measure.process import Process
from space.errors import Error

HUNG_CHILD = """
import sys, threading, time
from autotune.compiler.target import host_cpu
from autotune.measure.worker_pool import WorkerPool
from autotune.runtime.linker import assemble
from tests.kernels import config

[worker] = WorkerPool(config("total", N=9), host_cpu(), workers=1).workers_for("work")
worker.compile("", 100)
code = assemble("define i32 @autotune_kernel(ptr %a) { br label %b\\nb:\\nbr label %b }")
threading.Thread(target=worker.check, args=[code, 1000]).start()
time.sleep(0.3)
print(worker._child._process.pid, flush=True)
"""


def test_a_child_that_is_stuck_in_a_kernel_ends_when_its_parent_is_killed(configs):
    command = [sys.executable, "-c", HUNG_CHILD]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=configs.parent) as parent:
        try:
            child = psutil.Process(int(parent.stdout.readline()))
        finally:
            parent.kill()

    def runs():
        try:
            return child.is_running() and child.status() != "zombie"
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while runs() and time.monotonic() < deadline:
        time.sleep(0.02)
    if runs():
        child.kill()
        pytest.fail("the child outlived its parent")


@pytest.mark.unix
def test_too_few_file_descriptors_are_named_as_the_cause_and_none_is_lost(monkeypatch):
    import resource

    monkeypatch.setattr("autotune.measure.process.usable_cores", lambda: 1)
    limits, this = resource.getrlimit(resource.RLIMIT_NOFILE), psutil.Process()
    Process().close()
    before, refusals = this.num_fds(), []
    for allowed in range(3, limits[0]):
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, limits[1]))
        try:
            Process().close()
            break
        except Error as error:
            refusals.append(str(error))
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert refusals and all("Too many open files" in each for each in refusals)
    assert this.num_fds() <= before
