"""The main job's time and memory, and a compile's time: `python -m benchmarks.main_job`."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from benchmarks.cases import CONFIGS
from space.rules.spaces import generate_spaces
from space.schedule.holes import Space

DRAWS = 5  # for each workload


def run_main_job(log: Path) -> None:
    command = [
        sys.executable,
        "-m",
        "autotune",
        "run",
        CONFIGS / "gemm.toml",
        "--db",
        log,
        "--json",
    ]
    start, most = time.perf_counter(), 0
    run = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    while run.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [run, *run.children(recursive=True)]
            most = max(most, sum(process.memory_info().rss for process in family))
        time.sleep(0.2)
    (result,) = json.load(run.stdout)
    print(
        f"{result['trials']} trials, {result['failed']} failed, "
        f"{time.perf_counter() - start:.1f} s, {most / 2**20:.0f} MiB in all processes"
    )


def time_compiles() -> None:
    rng, cpu, times = random.Random(0), target_cpu(), []
    for file in map(read_kernel_file, sorted(CONFIGS.glob("*.toml"))):
        for sizes in file.sizes:
            workload = row_major_workload(file.definition, sizes, threads=1)
            spaces = [Space.parse(text) for text in generate_spaces(workload, cpu).values()]
            for space in rng.choices(spaces, k=DRAWS):
                schedule = space.fill([rng.randrange(hole.options) for hole in space.holes])
                start = time.perf_counter()
                compile_object(workload, schedule, cpu)
                times.append(1000 * (time.perf_counter() - start))
    print(
        f"{len(times)} compiles: median {statistics.median(times):.0f} ms, most {max(times):.0f} ms"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run_main_job(Path(folder) / "log.db")
    time_compiles()
