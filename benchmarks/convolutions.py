"""The 3x3 convolutions of ResNet's four stages, with fastmath, against oneDNN through PyTorch."""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import report
from benchmarks.cases import CONFIGS, Case, read_case
from benchmarks.compare import started
from benchmarks.options import CACHE, positive
from benchmarks.page import add_out, opening, publish
from benchmarks.paired import OURS, ROUNDS, time_paired
from benchmarks.peers import Setup
from benchmarks.report import Row
from benchmarks.scratch import scratch_folder
from benchmarks.tables import table
from benchmarks.tuning import tune
from space.schedule.rewrites.names import rewrites_in

LAYERS = ((56, 64), (28, 128), (14, 256), (7, 512))  # an image's side, and its channels
LAYOUTS = ("nhwc", "nchw")
HEADER = ("layout", "images x side x channels", "threads", "oneDNN", "ours", "speed", "rewrite")


def cases(options: argparse.Namespace) -> Iterator[Case]:
    for layout in options.layouts:
        for batch in options.batch:
            for side, channels in LAYERS:
                sizes = {"N": batch, "H": side, "W": side, "C": channels, "O": channels}
                case = read_case(CONFIGS / f"conv_{layout}.toml", sizes)
                yield replace(case, id=f"{layout} {batch}x{side}x{channels}")


def measure(options: argparse.Namespace, db: Path) -> Iterator[Row]:
    for threads in options.threads:
        setup = Setup(threads, CACHE, db, fastmath=True)
        with started([OURS, "onednn"], setup) as contenders:
            for case in cases(options):
                tuning = tune(case, setup, options.seconds, None) if options.seconds else None
                entries = time_paired(case, contenders, options.rounds)
                row = Row(case.id, threads, entries, tuning=tuning)
                if row.ratio is None:
                    raise SystemExit(f"{case.id}: {[each.error for each in entries if each.error]}")
                yield row


def cells(row: Row) -> list[object]:
    assert row.ours and row.best_peer
    times = [f"{report.seconds(each) * 1e6:.0f} µs" for each in (row.best_peer, row.ours)]
    rewrites = ", ".join(f"`{line}`" for line in rewrites_in(row.ours.schedule or ""))
    return [*row.workload.split(), row.threads, *times, f"{row.ratio:.2f}x", rewrites or "none"]


def markdown(rows: Sequence[Row], seconds: float) -> str:
    ratios = [row.ratio or 0 for row in rows]
    schedules = f"tuned for {seconds:g} s each" if seconds else "untuned"
    return (
        f"{opening('3x3 convolutions with fastmath', 'convolutions')}\n"
        f"In `float32`, {schedules}. Every call of ours transforms the filter. PyTorch has it\n"
        "in its own order, and the faster of `conv2d` and `mkldnn_convolution` counts.\n\n"
        f"{table(HEADER, map(cells, rows))}\n\n"
        f"Geometric mean: **{statistics.geometric_mean(ratios):.2f}x**. "
        f"Least: {min(ratios):.2f}x.\n"
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.convolutions", description=__doc__)
    add = parser.add_argument
    add("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    add("--batch", nargs="+", type=positive, default=[1], help="images in a call")
    add("--threads", nargs="+", type=positive, default=[1])
    add("--seconds", type=float, default=0, help="of tuning for each row; default: none")
    add("--rounds", type=positive, default=ROUNDS, help="of timing; default: %(default)s")
    add_out(parser)
    options = parser.parse_args(arguments)
    with scratch_folder() as folder:
        rows = list(measure(options, folder / "log.db"))
    publish([markdown(rows, options.seconds)], options.out)


if __name__ == "__main__":
    main()
