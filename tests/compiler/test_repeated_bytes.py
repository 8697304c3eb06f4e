"""Bytes that are computed and then repeated, on which LLVM 22 can loop for ever with AVX-512."""

import subprocess
import sys

from tests.kernels import ROOT

PROGRAM = """
import numpy as np
from autotune.compiler.compile import compile_object
from space.rules.spaces import default_schedule
from tests.kernels import formula, run, under_linux

compute = "C[i] = 7 - uint8(sum(X[i, k] for k in range(K)))\\nY[i] = C[i // 2]"
workload = formula(compute, {"X": "uint8[N, K]"}, {"Y": "uint8[N]"}, N=67, K=8)
schedule = default_schedule(workload, cpu := under_linux("znver5"))
compile_object(workload, schedule, cpu)
x = np.arange(67 * 8).reshape(67, 8).astype(np.uint8)
print(np.array_equal(run(workload, schedule, x), (7 - x.sum(1, np.uint8)).repeat(2)[:67]))
"""


def test_they_compile_and_are_right():
    command = [sys.executable, "-c", PROGRAM]  # a process, since a call in LLVM cannot be stopped
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert finished.stdout.split() == ["True"], finished.stderr
