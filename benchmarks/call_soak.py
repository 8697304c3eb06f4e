"""Calls beside a huge log, and with thousands of shapes: `python -m benchmarks.call_soak`."""

import json
import sqlite3
import timeit
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import autotune
from autotune.log import reader
from autotune.log.rows import WorkloadKey
from autotune.log.writer import Writer
from benchmarks.scratch import scratch_folder
from benchmarks.tables import head, row

KEY = WorkloadKey("a" * 64, '{"N": 1}', '{"X": ["unit"]}', 1, "cpu")
LOGS = [(1, 100), (1, 1_000_000), (5000, 200)]  # workloads of one kernel, and trials of each
SHAPES = 3000


def fill(path: Path, workloads: int, trials: int) -> None:
    with Writer(path, 1) as log:
        log.add_workload("k", "{}", KEY, 1)
    with closing(sqlite3.connect(path)) as log, log:
        log.executemany(
            "INSERT INTO workloads VALUES (?, ?, ?, ?, 1, 'cpu', ?)",
            [
                (n, KEY.kernel, json.dumps({"N": n}), KEY.strides, n)
                for n in range(2, workloads + 1)
            ],
        )
        log.execute(
            """WITH RECURSIVE up(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up LIMIT :all)
            INSERT INTO trials
                (workload, schedule, status, time_s, origin, compiler, run, number, created_at)
            SELECT 1 + n / :each, n, 'ok', 1 + n * 7919 % 1000, 'search', 1, 'run', n, n
            FROM up""",
            {"all": workloads * trials, "each": trials},
        )


def time_lookups(folder: Path) -> None:
    print(head("workloads", "trials", "own record, ms", "nearest record, ms"))
    for workloads, trials in LOGS:
        fill(path := folder / f"{workloads}x{trials}.db", workloads, trials)
        own = partial(reader.lookup, path, KEY, 3)
        nearest = partial(reader.nearest, path, replace(KEY, sizes='{"N": 0}'), 0)
        times = [1e3 * min(timeit.repeat(each, number=1, repeat=30)) for each in (own, nearest)]
        print(row(f"{workloads:,}", f"{workloads * trials:,}", *[f"{ms:.2f}" for ms in times]))


def call_with_many_shapes(cache: Path) -> None:
    double = autotune.define(
        "Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"}, dynamic=False
    )
    print("\n" + head("shapes", "process, MiB", "cache, files", "cache, MiB"))
    for size in range(1, SHAPES + 1):
        assert (double(np.ones(size, np.float32)) == 2).all()
        if size % 500 == 0:
            files = [path.stat().st_size for path in cache.rglob("*.code")]
            memory = psutil.Process().memory_info().rss
            print(row(f"{size:,}", memory >> 20, f"{len(files):,}", f"{sum(files) / 2**20:.1f}"))


if __name__ == "__main__":
    with scratch_folder() as folder:
        time_lookups(folder)
        call_with_many_shapes(folder)
