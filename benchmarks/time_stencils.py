"""Races untuned stencils in a time loop against Numba, on grids well beyond the last cache."""

import argparse
import random
import statistics
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numba
import numpy as np
from numba import prange

import autotune
from autotune.compiler.target import host_cpu
from autotune.phrases import counted
from autotune.system.resources import usable_cores
from benchmarks.options import positive
from benchmarks.page import add_out, opening, publish
from benchmarks.paired import speedup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import table

HEADER = ("stencil", "form", "grid", "Numba", "untiled", "tiled", "tiles")


def jacobi_loops(a, b):
    for i in prange(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            b[i, j] = 0.2 * (a[i, j] + a[i, j - 1] + a[i, j + 1] + a[i + 1, j] + a[i - 1, j])


def jacobi_slices(a, b):
    b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])


def heat_loops(a, b):
    for i in prange(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            for k in range(1, a.shape[2] - 1):
                b[i, j, k] = (
                    0.125 * (a[i + 1, j, k] - 2.0 * a[i, j, k] + a[i - 1, j, k])
                    + 0.125 * (a[i, j + 1, k] - 2.0 * a[i, j, k] + a[i, j - 1, k])
                    + 0.125 * (a[i, j, k + 1] - 2.0 * a[i, j, k] + a[i, j, k - 1])
                    + a[i, j, k]
                )


def heat_slices(a, b):
    b[1:-1, 1:-1, 1:-1] = (
        0.125 * (a[2:, 1:-1, 1:-1] - 2.0 * a[1:-1, 1:-1, 1:-1] + a[:-2, 1:-1, 1:-1])
        + 0.125 * (a[1:-1, 2:, 1:-1] - 2.0 * a[1:-1, 1:-1, 1:-1] + a[1:-1, :-2, 1:-1])
        + 0.125 * (a[1:-1, 1:-1, 2:] - 2.0 * a[1:-1, 1:-1, 1:-1] + a[1:-1, 1:-1, :-2])
        + a[1:-1, 1:-1, 1:-1]
    )


def in_turn(sweep: Callable) -> Callable:
    def run(sweeps, a, b):
        for _ in range(sweeps // 2):
            sweep(a, b)
            sweep(b, a)

    return run


def swapped(sweep: Callable) -> Callable:
    def run(sweeps, a, b):
        for _ in range(sweeps):
            sweep(a, b)
            a, b = b, a

    return run


# Each has its rank, our sweep, Numba's and the time loop. Every other grid's rows are whole lines.
CASES = {
    "jacobi_2d: loops, in turn": (2, jacobi_loops, jacobi_loops, in_turn),
    "jacobi_2d: slices, swapped": (2, jacobi_slices, jacobi_loops, swapped),
    "heat_3d: slices, in turn": (3, heat_slices, heat_loops, in_turn),
    "heat_3d: loops, swapped": (3, heat_loops, heat_loops, swapped),
}


def measure(name: str, threads: int, options: argparse.Namespace) -> list[str]:
    rank, ours, theirs, repeated = CASES[name]
    side = round((options.megabytes * 2**20 / 16) ** (1 / rank) / 8) * 8 + 3 * (repeated is swapped)
    start = np.random.default_rng(0).random((side,) * rank)
    numba.set_num_threads(threads)
    versions = {
        "tiled": autotune.kernel(repeated(ours), threads=threads),
        "untiled": repeated(autotune.kernel(ours, threads=threads)),
        "serial": repeated(numba.njit(theirs, fastmath=True)),
        "parallel": repeated(numba.njit(theirs, fastmath=True, parallel=True)),
    }
    a, b, results = start.copy(), start.copy(), {}
    calls = {version: partial(each, options.sweeps, a, b) for version, each in versions.items()}
    for version, call in calls.items():
        a[...] = b[...] = start
        call()
        ours_first = results.setdefault("tiled", a.copy())
        if not (np.array_equal if version == "untiled" else np.allclose)(a, ours_first):
            raise SystemExit(f"{name}: the tiled and the {version} results differ")
    times: dict[str, list[float]] = {version: [] for version in calls}
    for _ in range(options.rounds):
        for version in random.sample(list(calls), len(calls)):
            begin = perf_counter()
            calls[version]()
            times[version].append(perf_counter() - begin)
    peer = min(("serial", "parallel"), key=lambda version: statistics.median(times[version]))
    schedule = versions["tiled"].plan(options.sweeps, a, b).schedule
    return [
        *name.split(": "),
        " x ".join(map(str, a.shape)),
        f"{statistics.median(times[peer]) * 1e3:.0f} ms, {peer}",
        f"{speedup(times['untiled'], times[peer]):.2f}x",
        f"**{speedup(times['tiled'], times[peer]):.2f}x**",
        next((f"`{line}`" for line in schedule.splitlines() if "tile_time" in line), "none"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.time_stencils", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="TEXT", help="the rows whose names have it")
    add("--threads", nargs="+", type=positive, default=sorted({1, usable_cores()}))
    add("--megabytes", type=positive, default=min(8 * host_cpu().l3 >> 20, 2048), help="of grids")
    add("--sweeps", type=positive, default=48, help="an even number")
    add("--rounds", type=positive, default=3)
    add_out(parser)
    options = parser.parse_args()
    parts = [
        opening("Time-stepped stencils against Numba", "time_stencils"),
        f"Each run is {options.sweeps} sweeps between two `float64` grids of about "
        f"{options.megabytes} MiB in all; the last cache has {host_cpu().l3 >> 20} MiB.\n"
        "Nothing is tuned. Numba always gets the loops, with `fastmath`, and the faster of its "
        "serial and\nparallel builds counts. *Untiled* calls our kernel for one sweep again and "
        "again, and the tiled result\nhas the same bits. A ratio is Numba's time over ours: the "
        f"median of {options.rounds} shuffled rounds.",
    ]
    with scratch_folder():
        for threads in options.threads:
            rows = [measure(name, threads, options) for name in CASES if options.only in name]
            parts.append(f"\n## {counted(threads, 'thread')}\n\n{table(HEADER, rows)}")
    publish(parts, options.out)


if __name__ == "__main__":
    main()
