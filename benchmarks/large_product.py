"""How many trials a large product gets in a short run, and whether the run ends on time."""

import argparse
from dataclasses import replace

from benchmarks.cases import CONFIGS, read_cases, select
from benchmarks.options import positive
from benchmarks.page import add_out, opening, publish
from benchmarks.peers import Setup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import figure, table
from benchmarks.tuning import tune

COLUMNS = "threads", "trials", "wall time", "timed at", "GFLOPS", "over the default", "BLAS over it"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=positive, default=3000)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--threads", type=positive, nargs="+", default=[1, 2])
    add_out(parser)
    options = parser.parse_args()
    [case] = select(read_cases(CONFIGS), ["gemm"])
    case, rows = replace(case, sizes=dict.fromkeys(case.sizes, options.size)), []
    for threads in options.threads:
        with scratch_folder() as folder:
            setup = Setup(threads, folder, folder / "log.db")
            tuning = tune(case, setup, options.seconds, None, AUTOTUNE_LIBRARY="1")
        if tuning is None:
            raise SystemExit(1)
        found = tuning.row
        sizes = " x ".join(map(str, (found["slice"] or found["sizes"]).values()))
        speeds = [f"{found['gflops']:.0f}", f"{found['default_time_s'] / found['time_s']:.2f}x"]
        blas = figure(found["library_speedup"], "{:.2f}x")
        rows.append([threads, tuning.trials, f"{tuning.wall_s:.1f} s", sizes, *speeds, blas])
    text = (
        f"`autotune run configs/gemm.toml --seconds {options.seconds:g}` at M = N = K = "
        f"{options.size}, from an empty log. Wall time is the whole command's.\n\n"
        f"{table(COLUMNS, rows)}\n"
    )
    publish([opening("A large product in a short run", "large_product"), text], options.out)


if __name__ == "__main__":
    main()
