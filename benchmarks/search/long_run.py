"""One long run of a kernel that compiles quickly: its memory, and the model's share of its time."""

import argparse
import tempfile
from pathlib import Path

import psutil

from autotune.search.tune import Result, tune
from benchmarks.search.jobs import config_job
from benchmarks.tables import head, row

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


def print_mark(result: Result) -> None:
    if result.trials in (200, 500) or result.trials % 1000 == 0:
        tuner = psutil.Process()
        workers = sum(child.memory_info().rss for child in tuner.children())
        cells = [result.trials, f"{result.wall_s:.0f} s", f"{result.model_s / result.wall_s:.0%}"]
        cells += [tuner.memory_info().rss >> 20, workers >> 20]
        print(row(*cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    trials = parser.parse_args().trials
    print(head("trials", "wall time", "the model's share", "tuner, MiB", "workers, MiB"))
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "log.db")
        tune(config_job(KERNEL, SIZES, 1, db, trials=trials, spaces={"tiles": SPACE}), print_mark)
