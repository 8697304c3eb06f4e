import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest

from autotune.compiler.target import target_cpu, target_machine
from autotune.runtime.jit import load_object
from autotune.runtime.linker import assemble
from autotune.runtime.pool import pool_source

# Task i sleeps for a while and then adds 1 to counts[i, slot]. `loop` is count, threads, sleep.
COUNTING = """
declare void @autotune_parallel_for(ptr, ptr, i64, i64)
declare i32 @usleep(i32)
define internal void @task(ptr %args, i64 %index, i64 %slot) {
  %loop = load ptr, ptr %args
  %sleep_at = getelementptr i64, ptr %loop, i64 2
  %sleep = load i32, ptr %sleep_at
  %none = icmp eq i32 %sleep, 0
  br i1 %none, label %add, label %wait
wait:
  call i32 @usleep(i32 %sleep)
  br label %add
add:
  %counts_at = getelementptr ptr, ptr %args, i64 1
  %counts = load ptr, ptr %counts_at
  %count_at = getelementptr [8 x i64], ptr %counts, i64 %index, i64 %slot
  %old = load i64, ptr %count_at
  %new = add i64 %old, 1
  store i64 %new, ptr %count_at
  ret void
}
define i32 @autotune_kernel(ptr %args) {
  %loop = load ptr, ptr %args
  %threads_at = getelementptr i64, ptr %loop, i64 1
  %count = load i64, ptr %loop
  %threads = load i64, ptr %threads_at
  call void @autotune_parallel_for(ptr @task, ptr %args, i64 %count, i64 %threads)
  ret i32 0
}"""
if sys.platform == "win32":
    COUNTING = COUNTING.replace(
        "declare i32 @usleep(i32)",
        """
declare void @Sleep(i32)
define internal i32 @usleep(i32 %microseconds) {
  %milliseconds = udiv i32 %microseconds, 1000
  call void @Sleep(i32 %milliseconds)
  ret i32 0
}""",
    )


@pytest.fixture
def count_up():
    code = load_object(assemble(COUNTING))

    def run(count, threads, sleep_us=0):
        counts = np.zeros((count + 1, 8), np.int64)
        code.run([np.array([count, threads, sleep_us]), counts])
        assert counts.sum(axis=1).tolist() == [1] * count + [0]
        assert not counts[:, threads:].any()
        return set(counts[:count].argmax(axis=1).tolist())

    return run


def test_each_index_runs_once_in_an_allowed_slot(count_up):
    rng = np.random.default_rng(0)
    for _ in range(2000):
        count_up(int(rng.choice([0, 1, 2, 3, 7, 300])), int(rng.integers(1, 6)))


def test_workers_wake_from_their_sleep_and_take_part(count_up):
    for _ in range(3):
        assert count_up(30, 3, sleep_us=3000) == {0, 1, 2}
        time.sleep(0.02)


def test_idle_workers_use_no_processor(count_up):
    count_up(8, 4)
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.1


def test_callers_on_several_threads_each_get_their_own_loop_run(count_up):
    with ThreadPoolExecutor(4) as callers:
        slots = list(callers.map(lambda n: count_up(5 + n % 9, 3, sleep_us=n % 2), range(200)))
    assert all(used <= {0, 1, 2} for used in slots)


@pytest.mark.unix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_workers_of_its_own(count_up):
    count_up(8, 2)
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(20)
            os._exit(0 if count_up(30, 2, sleep_us=3000) == {0, 1} else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(("name", "hint"), [("haswell", "pause"), ("neoverse-n1", "yield")])
def test_the_pool_compiles_for_both_architectures(name, hint):
    cpu = target_cpu(name)
    module = llvm.parse_assembly(pool_source(cpu))
    module.triple = cpu.triple
    module.verify()
    assert f"\t{hint}\n" in target_machine(cpu).emit_assembly(module)
