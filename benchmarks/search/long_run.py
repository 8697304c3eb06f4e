"""One long run of a kernel that compiles quickly: its memory, and the model's share of its time."""

import argparse
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from autotune.search.tune import Job, Result, tune
from benchmarks.search.jobs import config_job

KERNEL, SIZES = "transpose", {"M": 720, "N": 64}
# Tiles that divide their loops need no code for edges, and so compile in milliseconds.
SPACE = """
io, ii = split(i, choice(1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30, 60))
ib, it = split(io, choice(1, 2, 3, 4, 6, 12))
jo, ji = split(j, choice(4, 8, 16))
jb, jt = split(jo, choice(1, 2, 4))
reorder(any_order(ib, jb, it, jt, ii), ji)
vectorize(ji)
"""


@dataclass(frozen=True)
class Mark:
    result: Result
    tuner_mib: float
    workers_mib: float


def marks(job: Job, at: Iterable[int]) -> list[Mark]:
    """Where the run stands after so many trials."""
    wanted, found, tuner = set(at), [], psutil.Process()

    def watch(result: Result) -> None:
        if result.trials in wanted:
            workers = sum(child.memory_info().rss for child in tuner.children())
            found.append(Mark(result, tuner.memory_info().rss / 2**20, workers / 2**20))

    tune(job, watch)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    trials = parser.parse_args().trials
    print("| trials | wall time | the model's share | tuner, MiB | workers, MiB |")
    with tempfile.TemporaryDirectory() as folder:
        job = config_job(
            KERNEL, SIZES, 1, Path(folder, "log.db"), trials=trials, spaces={"tiles": SPACE}
        )
        for mark in marks(job, [200, 500, *range(1000, trials, 1000), trials]):
            now = mark.result
            cells = [now.trials, f"{now.wall_s:.0f} s", f"{now.model_s / now.wall_s:.0%}"]
            cells += [f"{mark.tuner_mib:.0f}", f"{mark.workers_mib:.0f}"]
            print(f"| {' | '.join(map(str, cells))} |")
