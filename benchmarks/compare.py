"""Tune each workload, check it, and time it beside its peers: `python -m benchmarks.compare`."""

import argparse
import dataclasses
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import util
from pathlib import Path

from autotune.system.resources import usable_cores
from benchmarks import limits, report
from benchmarks.cases import CONFIGS, Case, read_cases, select
from benchmarks.options import CACHE, absolute, positive
from benchmarks.paired import OURS, ROUNDS, Contender, machine_is_busy, speedup, time_paired
from benchmarks.peers import Setup
from benchmarks.report import Results, Row
from benchmarks.tables import figure
from benchmarks.tuning import tune

PEERS = ("numpy", "torch", "onnxruntime", "numba", "halide")


def parse(arguments: Sequence[str] | None) -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", metavar="NAME", help="kernel files' stems or workloads' ids")
    add("--cases", type=absolute, default=CONFIGS, metavar="FOLDER", help="default: configs/")
    add("--threads", nargs="+", type=positive, metavar="N", help="default: 1 and all")
    add("--peers", nargs="+", choices=PEERS, help="default: those that are installed")
    add("--db", type=absolute, help="the tuning log; default: autotune's own")
    add("--fastmath", action="store_true", help="allow us rewrites that round differently")
    add("--no-tune", action="store_true", help="use what the log has")
    add("--seconds", type=float, help="of tuning for each workload")
    add("--trials", type=positive, help="of tuning for each workload")
    add("--rounds", type=positive, default=ROUNDS, help="of timing; default: %(default)s")
    add("--out", type=absolute, metavar="STEM", help="write STEM.md, STEM.json and STEM.png")
    add("--update", action="store_true", help="keep the rows of --out that this run leaves out")
    add("--cache", type=absolute, default=CACHE, metavar="FOLDER", help="for what peers compile")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--prepare", action="store_true", help="only build and check the peers")
    mode("--self-race", action="store_true", help="race NumPy against itself, to see the noise")
    options = parser.parse_args(arguments)

    installed = [peer for peer in PEERS if util.find_spec(peer)]
    options.peers = options.peers or installed
    options.threads = options.threads or sorted({1, usable_cores()})
    if missing := set(options.peers) - set(installed):
        parser.error(f"{min(missing)} is not installed; `pip install -e '.[peers]'` adds the peers")
    if options.update and not options.out:
        parser.error("--update needs --out, to say which result to update")
    try:
        cases = select(read_cases(options.cases), options.only)
    except ValueError as error:
        parser.error(str(error))
    if not cases:
        parser.error(f"{options.cases} holds no kernel file")
    return options, cases


@contextmanager
def started(peers: Sequence[str], setup: Setup) -> Iterator[list[Contender]]:
    with ExitStack() as stack:
        yield [stack.enter_context(Contender(peer, setup)) for peer in peers]


def prepare(cases: Sequence[Case], peers: Sequence[str], setup: Setup) -> None:
    with started(peers, setup) as contenders:
        for case in cases:
            start = time.perf_counter()
            entries = time_paired(case, contenders, rounds=0)
            right = f"{sum(not entry.error for entry in entries)} of {len(entries)} versions right"
            took = time.perf_counter() - start
            print(f"{case.id}, threads={setup.threads}: {right}, {took:.1f} s", flush=True)
            for entry in entries:
                if entry.error:
                    print(f"    {entry.column} ({entry.name}): {entry.error}", flush=True)


def self_race(cases: Sequence[Case], setup: Setup, rounds: int) -> None:
    ratios = []
    with started(["numpy", "numpy"], setup) as contenders:
        for case in cases:
            entries = time_paired(case, contenders, rounds)
            halves = entries[: len(entries) // 2], entries[len(entries) // 2 :]
            first, second = (min(half, key=report.seconds) for half in halves)
            ratios.append(speedup(first.times, second.times))
            print(f"{case.id}, threads={setup.threads}: {ratios[-1]:.3f}x", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"Geometric mean {mean:.3f}x, from {min(ratios):.3f}x to {max(ratios):.3f}x")


def measure(cases: Sequence[Case], setup: Setup, options: argparse.Namespace) -> Iterator[Row]:
    with started([OURS, *options.peers], setup) as contenders:
        for case in cases:
            tuning = None if options.no_tune else tune(case, setup, options.seconds, options.trials)
            disturbed = machine_is_busy()
            entries = time_paired(case, contenders, options.rounds)
            disturbed |= machine_is_busy()
            limit = limits.measure_limit(case, setup.threads)
            yield Row(case.id, setup.threads, entries, limit, tuning, disturbed)


def compare(cases: Sequence[Case], setups: Sequence[Setup], options: argparse.Namespace) -> int:
    results = Results.begin()
    if options.update and Path(f"{options.out}.json").exists():
        earlier = Results.read(options.out)
        if earlier.machine != results.machine:
            raise SystemExit(f"{options.out}.json is from another machine: {earlier.machine}")
        results = dataclasses.replace(results, peak_gflops=earlier.peak_gflops, rows=earlier.rows)
    failed = False
    try:
        for setup in setups:
            results.peak_gflops[setup.threads] = {
                dtype: 2 * limits.peak("multiply-add", dtype, setup.threads) / 1e9
                for dtype in ("float32", "float64")
            }
            for row in measure(cases, setup, options):
                failed |= not row.ours or not (row.tuning or options.no_tune)
                results.put(row)
                if options.out:
                    results.save(options.out)
                print(_progress(row), file=sys.stderr, flush=True)
    finally:
        if options.out:
            report.plot(results, options.out)
    print(report.markdown(results))
    return int(failed)


def _progress(row: Row) -> str:
    details = [
        f"{entry.column} {report.seconds(entry) * 1e6:.1f} µs"
        for entry in (row.ours, row.best_peer)
        if entry
    ]
    details += [f"ours FAILED: {e.error}" for e in row.entries if e.error and e.column == OURS]
    details += ["the machine was busy"] if row.disturbed else []
    ratio = figure(row.ratio, "{:.2f}x")
    return f"{row.workload}, threads={row.threads}: {ratio} ({', '.join(details)})"


def main(arguments: Sequence[str] | None = None) -> int:
    options, cases = parse(arguments)
    setups = [
        Setup(threads, options.cache, options.db, fastmath=options.fastmath)
        for threads in options.threads
    ]
    if not (options.prepare or options.self_race):
        return compare(cases, setups, options)
    for setup in setups:
        if options.prepare:
            prepare(cases, options.peers, setup)
        else:
            self_race(cases, setup, options.rounds)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
