"""LLVM ends the process on much that is only an error here. Each such case has a process."""

import subprocess
import sys
from dataclasses import replace

import pytest

from autotune.compiler.target import host_cpu, target_cpu
from autotune.runtime.jit import load_object
from autotune.runtime.linker import assemble
from benchmarks.large_arrays import status_of_process
from space.errors import Error

IDLE = "define i32 @autotune_kernel(ptr %arguments) { ret i32 0 }"
START = """
import ctypes, gc, os, sys, threading, time
import numpy as np
import autotune
from autotune.compiler.llvm.backend import object_code, optimize
from autotune.compiler.target import host_cpu

def call(size):
    try:
        kernel = autotune.define("Y[i] = exp(X[i])", {"X": "float32[N]"}, {"Y": "float32[N]"})
        print(kernel(np.zeros(size, np.float32)).sum())
    except autotune.Error as error:
        print(error)

def compile_for_ever(started):
    steps = [f"%v{n + 1} = fdiv float %v{n}, %v{n // 2}" for n in range(2000)]
    text = "define float @f(float %v0) {" + "\\n".join(steps) + "\\nret float %v2000 }"
    while True:
        module = optimize(text, host_cpu(), False)
        started.set()
        object_code(module, host_cpu())

def compile_on_a_daemon():
    started = threading.Event()
    threading.Thread(target=compile_for_ever, args=[started], daemon=True).start()
    started.wait()
    time.sleep(0.005)
"""


def printed(script):
    ran = subprocess.run([sys.executable, "-c", START + script], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout.strip()


def test_code_loads_where_a_large_array_parts_the_free_addresses():
    assert status_of_process(gap=1) == 0


def test_a_missing_function_is_named():
    source = IDLE.replace("ret i32 0", "%r = call i32 @__absentsf2()\nret i32 %r")
    with pytest.raises(Error, match="no function __absentsf2"):
        load_object(assemble(f"declare i32 @__absentsf2()\n{source}"))


def test_ir_is_verified_before_code_is_made_from_it():
    with pytest.raises(RuntimeError, match="does not dominate"):
        assemble(IDLE.replace("ret i32 0", "%a = add i32 %b, 1\n%b = add i32 %a, 1\nret i32 %b"))


def test_a_foreign_or_cut_object_is_refused():
    other = target_cpu("neoverse-n1" if host_cpu().x86 else "haswell")
    apple = replace(other, triple=other.triple.replace("unknown-linux-gnu", "apple-darwin24"))
    whole = assemble(IDLE)
    cut = [whole[:length] for length in range(0, len(whole), 7)]
    for code in [assemble(IDLE, other), assemble(IDLE, apple), b"text" * 99, *cut]:
        with pytest.raises(Error, match="not a whole object"):
            load_object(code)


def test_modules_may_be_collected_in_cycles_and_the_process_may_exit_during_a_compile():
    script = """
for _ in range(20):
    cycle = [optimize("define void @f() { ret void }", host_cpu(), False)]
    cycle.append(cycle)
    del cycle
    gc.collect(0)
compile_on_a_daemon()
print("whole")
"""
    assert printed(script) == "whole"


@pytest.mark.unix
def test_a_child_that_is_forked_while_another_thread_is_in_llvm_can_compile():
    script = """
import signal, warnings
warnings.simplefilter("ignore")
compile_on_a_daemon()
if not os.fork():
    signal.alarm(100)
    call(5)
    sys.stdout.flush()
    os._exit(0)
os.wait()
"""
    assert printed(script) == "5.0"


@pytest.mark.linux
def test_a_process_that_may_not_make_code_is_told_so():
    script = """
PR_SET_MDWE = 65
refused = ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_long, (1, 0, 0, 0)))
print("unknown") if refused else call(5)
"""
    if (said := printed(script)) == "unknown":
        pytest.skip("needs Linux 6.3, and no emulator")
    assert "may not make memory executable" in said


@pytest.mark.linux
def test_a_process_that_is_out_of_memory_is_told_so_and_goes_on():
    script = """
import psutil, resource
call(5)
limit = psutil.Process().memory_info().vms + (1 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, -1))
print(resource.getrlimit(resource.RLIMIT_AS)[0] == limit)
call(99)
resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
call(99)
"""
    _, limited, refused, afterwards = printed(script).splitlines()
    if limited != "True":
        pytest.skip("the emulator ignores limits of memory")
    assert "no memory" in refused and afterwards == "99.0"
