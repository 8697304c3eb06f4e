"""Races `example_programs.py` against Numba, each in a new process with an empty cache."""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter

import numba
import numpy as np

import autotune
from autotune.phrases import counted
from autotune.system.resources import usable_cores
from benchmarks.example_programs import PROGRAMS
from benchmarks.options import positive
from benchmarks.page import add_out, opening, publish
from benchmarks.paired import speedup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import table

ROUNDS = 5
PARALLEL_BUILD_S = 20  # on some programs Numba's parallel build never ends
HEADER = ("program", "Numba", "untuned", "tuned", "whole job: Numba", "whole job: ours")


def timed(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def measure(name: str, threads: int, seconds: float, folder: os.PathLike) -> dict:
    function, example = PROGRAMS[name]
    arguments = example(np.random.default_rng(0))
    versions = {
        "serial": numba.njit(function),
        "untuned": autotune.kernel(function, threads=threads, db=f"{folder}/none.db"),
        "tuned": autotune.kernel(function, threads=threads),
    }
    calls = {version: partial(each, *arguments) for version, each in versions.items()}
    first = {version: timed(call) for version, call in calls.items() if version != "tuned"}
    if threads > 1:
        parallel = partial(numba.njit(function, parallel=True), *arguments)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(PARALLEL_BUILD_S)
        with suppress(KeyboardInterrupt, numba.NumbaError):
            first["parallel"], calls["parallel"] = timed(parallel), parallel
        signal.alarm(0)
    trials = versions["tuned"].tune(*arguments, seconds=seconds).trials
    right = calls["serial"]()
    for version in ("untuned", "tuned"):
        np.testing.assert_allclose(calls[version](), right, rtol=1e-4, atol=1e-7)
    times: dict[str, list[float]] = {version: [] for version in calls}
    for _ in range(ROUNDS):
        for version in random.sample(list(calls), len(calls)):
            calls[version]()  # until the last one's threads have stopped spinning
            times[version].append(timed(calls[version]))
    peer = min(calls.keys() & {"serial", "parallel"}, key=lambda x: statistics.median(times[x]))
    ratios = {each: speedup(times[each], times[peer]) for each in ("untuned", "tuned")}
    peer_s = statistics.median(times[peer])
    return {"name": name, "peer": peer, "peer_s": peer_s, "first": first, "trials": trials} | ratios


def in_new_process(name: str, threads: int, seconds: float) -> dict:
    command = [sys.executable, "-m", __spec__.name, "--one", name, "--seconds", str(seconds)]
    limits = dict.fromkeys(("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    names = os.environ.keys() - {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}
    environment = {name: os.environ[name] for name in names} | limits
    done = subprocess.check_output([*command, "--threads", str(threads)], env=environment)
    print(threads, done.decode().strip(), file=sys.stderr)
    return json.loads(done)


def section(threads: int, rows: list[dict]) -> str:
    cells = [
        [
            row["name"],
            f"{row['peer_s'] * 1e3:.1f} ms, {row['peer']}",
            f"{row['untuned']:.2f}x",
            f"{row['tuned']:.2f}x" + ("" if row["trials"] else ", no region"),
            f"{row['first'][row['peer']]:.1f} s",
            f"{row['first']['untuned']:.1f} s",
        ]
        for row in rows
    ]
    means = [statistics.geometric_mean(row[key] for row in rows) for key in ("untuned", "tuned")]
    cells.append(["geometric mean", "", *[f"**{mean:.2f}x**" for mean in means], "", ""])
    return f"## {counted(threads, 'thread')}\n\n{table(HEADER, cells)}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.whole_programs", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    add("--threads", nargs="+", type=positive, default=sorted({1, usable_cores()}))
    add("--seconds", type=float, default=20, help="of tuning for each program")
    add_out(parser)
    add("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        with scratch_folder() as folder:
            print(json.dumps(measure(options.one, options.threads[0], options.seconds, folder)))
        return
    parts = [
        opening("Whole programs against Numba", f"whole_programs --seconds {options.seconds:g}"),
        "Both compile the same functions of `benchmarks/example_programs.py`. Numba has no\n"
        "`fastmath`, and the faster of its serial and parallel builds counts.\n"
        f"One that fails or takes {PARALLEL_BUILD_S} s to compile is left out. A ratio is Numba's\n"
        f"time over ours: the median of {ROUNDS} shuffled rounds, with AUTOTUNE_LIBRARY=0.\n"
        "The whole job is the first call in a new process with an empty cache, compiling included.",
    ]
    for threads in options.threads:
        rows = [in_new_process(name, threads, options.seconds) for name in options.only]
        parts += ["", section(threads, rows)]
    publish(parts, options.out)


if __name__ == "__main__":
    main()
