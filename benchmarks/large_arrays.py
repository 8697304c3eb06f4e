"""Loads kernels beside a large array, in many new processes: `python -m benchmarks.large_arrays`.

A linker that maps a kernel's code and its constants apart may put the array between them, and
then the distance no longer fits the 32 bits that the code has for it.
"""

import argparse
import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np

import autotune
from benchmarks.scratch import scratch_folder

ROOT = Path(__file__).parent.parent
LARGE_BYTES = 5 << 29  # never touched, so it takes addresses and no memory
LOADS = 20
FILLER_PAGES = 2000  # more than the gaps that Python's start leaves


def load_beside_large_array(gap: int) -> None:
    """Before each load, free `gap` pages on one side of the array. All else is on the other."""
    x = np.linspace(-1, 1, 64, dtype=np.float32)

    def load() -> autotune.Kernel:
        kernel = autotune.define("Y[i] = exp(X[i])", {"X": "float32[N]"}, {"Y": "float32[N]"})
        np.testing.assert_allclose(kernel(x), np.exp(x), rtol=1e-6)
        return kernel

    def pages(count: int) -> list[mmap.mmap]:
        return [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(count)]

    kept = [load()]
    near = pages(gap * LOADS)
    kept += [np.empty(LARGE_BYTES, np.uint8), pages(FILLER_PAGES)]
    for _ in range(LOADS):
        for _ in range(gap):
            near.pop().close()
        kept.append(load())


def status_of_process(gap: int) -> int:
    program = f"from {__spec__.name} import *; load_beside_large_array({gap})"
    return subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=200)
    processes = parser.parse_args().processes
    with scratch_folder():
        died = sum(
            status_of_process(gap=(1, 1, 2, 0)[number % 4]) != 0 for number in range(processes)
        )
    print(f"{died} of {processes} processes died")
    sys.exit(died > 0)
