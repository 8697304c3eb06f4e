"""Races each math function against NumPy's, on one thread: `python -m benchmarks.math_speed`."""

import argparse
import random
from functools import partial
from statistics import median
from timeit import timeit

import numpy as np
import scipy.special

import autotune
from benchmarks.options import positive
from benchmarks.page import add_out, opening, publish
from benchmarks.paired import ROUNDS, speedup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import table
from space.ir.expr import BINARY_MATH, MATH

TYPES = ("float32", "float64")
OPERATORS = {"pow": "X[i] ** W[i]", "mod": "X[i] % W[i]"}
CALLS = 4  # in a round


def cells(name: str, dtype: str, size: int) -> list[str]:
    names = "XW" if name in (*BINARY_MATH, *OPERATORS) else "X"
    value = OPERATORS.get(name, f"{name}({', '.join(f'{each}[i]' for each in names)})")
    vector = f"{dtype}[N]"
    ours = autotune.define(
        f"Y[i] = {value}", dict.fromkeys(names, vector), {"Y": vector}, threads=1
    )
    theirs = getattr(np, name, None) or getattr(scipy.special, name)
    *inputs, out = np.random.default_rng(0).uniform(0.05, 1, (len(names) + 1, size)).astype(dtype)
    np.testing.assert_allclose(ours(*inputs), theirs(*inputs), rtol=16 * np.finfo(dtype).eps)
    times = {ours: [], theirs: []}
    for _ in range(ROUNDS):
        for function in random.sample(list(times), 2):
            call = partial(function, *inputs, out=out)
            call()
            times[function].append(timeit(call, number=CALLS) / CALLS)
    return [f"{median(times[ours]) / size * 1e9:.2f}", f"{speedup(*times.values()):.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.math_speed", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*MATH, "mod"], default=[*MATH, "mod"])
    parser.add_argument("--size", type=positive, default=20_000, help="elements")
    add_out(parser)
    options = parser.parse_args()
    with scratch_folder():
        rows = [
            [f"`{name}`", *[cell for dtype in TYPES for cell in cells(name, dtype, options.size)]]
            for name in options.only
        ]
    columns = [f"{dtype}: {title}" for dtype in TYPES for title in ("ns each", "over NumPy")]
    page = f"""{opening("Math functions beside NumPy", "math_speed")}
Default schedules, on {options.size:,} numbers from 0.05 to 1, with the Python call. A ratio is
NumPy's time over ours, as the median of {ROUNDS} shuffled rounds. `erf` and `erfc` are SciPy's.

{table(["function", *columns], rows)}
"""
    publish([page], options.out)


if __name__ == "__main__":
    main()
