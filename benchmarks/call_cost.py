"""What a call and a start-up cost beside NumPy's: `python -m benchmarks.call_cost`."""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median

import numpy as np

import autotune
from benchmarks.cases import CONFIGS, ROOT
from benchmarks.paired import speedup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import head, row

ROUNDS = 15
CALLS = 10_000
START_UP = """
import autotune, numpy as np
a = np.ones(({0}, {0}), np.float32)
autotune.load("configs/gemm.toml")(a, a)
"""


def print_table(samplers: Mapping[str, Callable[[], float]], unit: str, scale: float) -> None:
    """Each is sampled in turn, and compared with the first."""
    rounds = [[sample() for sample in samplers.values()] for _ in range(1 + ROUNDS)][1:]
    columns = list(zip(*rounds, strict=True))
    print(head("what", unit, "over the first"))
    for name, times in zip(samplers, columns, strict=True):
        print(row(name, f"{median(times) * scale:.0f}", f"{speedup(columns[0], times):.2f}x"))
    print()


def call_seconds(statement: str, names: dict[str, object]) -> float:
    return timeit.timeit(statement, number=CALLS, globals=names) / CALLS


def process_seconds(script: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
    return time.perf_counter() - start


def main() -> None:
    gemm = autotune.load(CONFIGS / "gemm.toml")
    a, b, c = (np.ones((8, 8), np.float32) for _ in range(3))
    names = {"gemm": gemm, "matmul": np.matmul, "a": a, "b": b, "c": c}
    for arguments in ("(a, b)", "(a, b, out=c)"):
        calls = [function + arguments for function in ("matmul", "gemm")]
        print_table({f"`{call}`": partial(call_seconds, call, names) for call in calls}, "ns", 1e9)

    gemm.tune(*np.ones((2, 32, 32), np.float32), trials=4, strategy="random")
    scripts = {"`import numpy`": "import numpy"}
    for size in (32, 30, 4):
        origin = gemm.plan(*np.ones((2, size, size), np.float32)).origin
        scripts[f"import, load and first call, {origin}"] = START_UP.format(size)
    print_table({name: partial(process_seconds, s) for name, s in scripts.items()}, "ms", 1e3)


if __name__ == "__main__":
    with scratch_folder() as folder:
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        main()
