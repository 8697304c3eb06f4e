"""Tuning time and tuned speed against another checkout, each workload from an empty log."""

import argparse
import compileall
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.cases import ROOT, Case, read_cases, select
from benchmarks.options import absolute, positive
from benchmarks.page import add_out, opening, save
from benchmarks.paired import OURS, Contender, speedup, time_paired
from benchmarks.peers import Setup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import head, row
from benchmarks.tuning import Tuning, tune

COLUMNS = "workload", "the release's tuning", "ours", "share of its time", "speed over its winner"
# For each winner. Where a process's arrays happen to lie moves a kernel that fills the last cache
# by as much as a schedule does.
PROCESSES = 3


class Checkout(Contender):
    """Calls the `autotune` of a folder."""

    def __init__(self, root: Path, setup: Setup) -> None:
        self.program = (
            f"import sys; sys.path.insert(0, {str(root)!r}); import autotune; del sys.path[0]; "
            + Contender.program
        )
        super().__init__(OURS, setup)


def compare(case: Case, options: argparse.Namespace) -> tuple[Tuning, Tuning, float]:
    """The release's run, ours, and our winner's speed over its winner's."""
    roots = options.release, ROOT
    budgets = options.seconds, options.seconds and options.seconds / 3
    with scratch_folder() as folder:
        setups = [Setup(options.threads, folder, folder / f"{n}.db") for n in range(2)]
        old, new = (
            tune(case, setup, seconds, None, root)
            for setup, seconds, root in zip(setups, budgets, roots, strict=True)
        )
        if not (old and new):
            raise SystemExit(1)
        with ExitStack() as stack:
            sides = [*zip(roots, setups, strict=True)] * PROCESSES
            contenders = [stack.enter_context(Checkout(*side)) for side in sides]
            entries = time_paired(case, contenders, options.rounds)
    for entry in entries:
        if entry.error or entry.name != "tuned":
            raise SystemExit(f"{case.id}: {entry.error or f'its schedule is {entry.name}'}")
    theirs, ours = (
        [*map(median, zip(*[entry.times for entry in entries[side::2]], strict=True))]
        for side in range(2)
    )
    return old, new, speedup(ours, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=absolute, help="a checkout of the release")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--seconds", type=float, help="the release's; ours is a third of it")
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--rounds", type=positive, default=7)
    add_out(parser)
    options = parser.parse_args()
    if not (options.release / "autotune").is_dir():
        parser.error(f"{options.release} is no checkout of autotune")
    for root in options.release, ROOT:  # as installing does
        for package in "autotune", "space":
            compileall.compile_dir(root / package, quiet=1)
    budget = "Neither is given a budget"
    if options.seconds:
        budget = f"The release is given {options.seconds:g} s, and ours a third of that"
    lines = [
        opening("Tuning time against a release", "tuning_time RELEASE"),
        f"`autotune run --threads {options.threads}`. {budget}. Times "
        "are the whole commands', with bytecode compiled as by an install. Speeds are from paired "
        f"rounds, each the median of {PROCESSES} fresh processes.\n",
        head(*COLUMNS),
    ]
    print(*lines, sep="\n")
    results = []
    for case in select(read_cases(options.release / "configs"), options.only):
        results.append(compare(case, options))
        old, new, ratio = results[-1]
        runs = [f"{each.wall_s:.1f} s, {each.trials} trials" for each in (old, new)]
        lines.append(row(case.id, *runs, f"{new.wall_s / old.wall_s:.2f}", f"{ratio:.2f}x"))
        print(lines[-1], flush=True)
        old_s, new_s = (sum(each[n].wall_s for each in results) for n in range(2))
        mean = f"{geometric_mean(each[2] for each in results):.2f}x"
        total = row(
            f"all {len(results)}", f"{old_s:.0f} s", f"{new_s:.0f} s", f"{new_s / old_s:.2f}", mean
        )
        save([*lines, total], options.out)  # so that a run that is stopped keeps its rows
    print(total)


if __name__ == "__main__":
    main()
