"""The speed of sizes that were never tuned: `python -m benchmarks.untuned --logs FOLDER`.

Each kernel is tuned at one size. What a call then picks at other sizes is raced against the default
and, for the near ones, against their own tuning. Logs that the folder already has are used again.
"""

import argparse
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from threadpoolctl import threadpool_limits

import autotune
from autotune.cli.numpy_product import numpy_product
from autotune.measure.library_benchmark import warm_blas
from autotune.measure.paired_benchmark import PairedBenchmark
from autotune.runtime.kernel_file import row_major_workload
from benchmarks.cases import CONFIGS
from benchmarks.tables import head, row
from space.ir.program import Workload

SECONDS_EACH = 0.2
Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Family:
    kernel: str
    names: str  # of the sizes that vary; the others are the kernel file's
    tuned: Sizes
    near: list[Sizes]
    far: list[Sizes]

    def load(self, db: Path, threads: int = 1) -> autotune.Kernel:
        return autotune.load(CONFIGS / f"{self.kernel}.toml", db=db, threads=threads)

    def workload(self, kernel: autotune.Kernel, sizes: Sizes) -> Workload:
        chosen = kernel.source.sizes[0] | dict(zip(self.names, sizes, strict=True))
        return row_major_workload(kernel.source.definition, chosen, kernel.threads)

    def label(self, sizes: Sizes) -> str:
        return f"{self.kernel}-{'x'.join(map(str, sizes))}"


FAMILIES = [
    Family(
        "gemm",
        "MNK",
        (128, 128, 128),
        near=[(127, 128, 128), (150, 140, 110)],
        far=[(1, 128, 128), (40, 40, 40), (32, 500, 128), (256, 256, 256), (500, 500, 500)],
    ),
    Family(
        "gemm", "MNK", (512, 512, 512), [(600, 450, 520)], [(130, 130, 130), (1024, 1024, 1024)]
    ),
    Family("softmax", "MN", (512, 512), [(600, 450)], [(128, 2000), (2000, 130)]),
    Family("transpose", "MN", (1000, 1000), [(900, 1200)], [(256, 256), (2048, 2048)]),
    Family("conv_nchw", "HWCO", (28, 28, 32, 32), [(30, 26, 32, 40)], [(14, 14, 64, 64)]),
    Family("blur", "HW", (1000, 1000), [(1080, 900)], [(300, 300), (500, 3000)]),
]
GEMMS = [(n, n, n) for n in (32, 64, 128, 256, 500, 1024)] + [(16, 1024, 1024), (1024, 64, 256)]


def tuned_log(family: Family, sizes: Sizes, folder: Path, trials: int) -> Path:
    """A near size starts from a copy of the family's log, as it would in use."""
    log = folder / f"{family.label(family.tuned)}-at-{family.label(sizes)}.db"
    if not log.exists():
        draft = folder / "draft.db"
        draft.unlink(missing_ok=True)
        if sizes != family.tuned:
            shutil.copy(tuned_log(family, family.tuned, folder, trials), draft)
        kernel = family.load(draft)
        kernel.tune_workload(family.workload(kernel, sizes), trials=trials, seed=0)
        draft.rename(log)
    return log


def time_paired(
    family: Family, sizes: Sizes, logs: dict[str, Path], threads: int
) -> dict[str, float]:
    """Prints a row. Returns the speed with the first log over that with each of the others."""
    kernels = {name: family.load(log, threads) for name, log in logs.items()}
    first = next(iter(kernels.values()))
    workload = family.workload(first, sizes)
    benchmark = PairedBenchmark(workload)
    times = benchmark.times(
        {name: benchmark.calling(k) for name, k in kernels.items()}, SECONDS_EACH
    )
    ratios = {name: time_s / times["untuned"] for name, time_s in times.items()}
    plans = {name: benchmark.calling(kernel.plan)() for name, kernel in kernels.items()}
    same = [name for name, plan in plans.items() if plan.schedule == plans["untuned"].schedule]
    shown = {name: f"{ratio:.2f}{' (same)' * (name in same)}" for name, ratio in ratios.items()}
    cells = [family.label(family.tuned), "x".join(map(str, sizes)), str(threads)]
    cells += [plans["untuned"].origin, shown["default"], shown.get("own", "")]
    print(row(*cells), flush=True)
    return ratios


def compare_nearest(folder: Path, trials: int) -> None:
    print(
        head("tuned", "called at", "threads", "origin", "over the default", "over its own tuning")
    )
    rows = []
    for family in FAMILIES:
        log = tuned_log(family, family.tuned, folder, trials)
        logs = {"untuned": log, "default": folder / "empty.db"}
        for sizes in family.near:
            own = {"own": tuned_log(family, sizes, folder, trials)}
            rows.append(time_paired(family, sizes, logs | own, threads=1))
        rows += [time_paired(family, sizes, logs, threads=1) for sizes in family.far]
        rows.append(time_paired(family, family.near[-1], logs, threads=2))
    for name in ("default", "own"):
        ratios = [each[name] for each in rows if name in each]
        print(
            f"\nOver {name}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
        )


def compare_blas(folder: Path) -> None:
    print("\n" + head("M x N x K", "default over BLAS, 1 thread", "2 threads"))
    warm_blas()
    for sizes in GEMMS:
        cells = ["x".join(map(str, sizes))]
        for threads in (1, 2):
            kernel = FAMILIES[0].load(folder / "empty.db", threads)
            benchmark = PairedBenchmark(workload := FAMILIES[0].workload(kernel, sizes))
            blas = numpy_product(workload.program, benchmark.arrays)
            with threadpool_limits(threads):
                times = benchmark.times(
                    {"ours": benchmark.calling(kernel), "BLAS": blas}, SECONDS_EACH
                )
            cells.append(f"{times['BLAS'] / times['ours']:.2f}")
        print(row(*cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, required=True, help="a folder for the tuning logs")
    parser.add_argument("--trials", type=int, default=80, help="for each size that is tuned")
    arguments = parser.parse_args()
    os.environ["AUTOTUNE_LIBRARY"] = "0"
    arguments.logs.mkdir(parents=True, exist_ok=True)
    compare_nearest(arguments.logs, arguments.trials)
    compare_blas(arguments.logs)
