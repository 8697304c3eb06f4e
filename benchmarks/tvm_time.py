"""Race TVM MetaSchedule's winner against what we find in a tenth of its tuning time.

TVM may live in an environment of its own, named by --python. It needs there:
apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1 xgboost-cpu cloudpickle psutil scipy tornado
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from benchmarks import report
from benchmarks.cases import CONFIGS, ROOT, Case, read_cases, select
from benchmarks.options import CACHE, absolute, positive
from benchmarks.paired import OURS, Contender, time_paired
from benchmarks.peers import Setup
from benchmarks.report import Results, Row
from benchmarks.tables import table
from benchmarks.tuning import tune

WORKLOADS = ("gemm", "gemm_shapes-512x512x512", "conv_nhwc")
OUR_SHARE_OF_THE_TIME = 0.1
START_S = 1.0  # Python's own start and exit, which `--seconds` does not count
ROUNDS = 21

LEGEND = """\
Each tuner starts with no records and may use every core. Our search's budget is a tenth of TVM's
wall time; our wall time is the whole command's, TVM's only that of its search. Both winners are
checked, then timed in paired rounds on arrays aligned to 64 bytes, which TVM requires.
TVM runs at its defaults, but is spared loading the tensor intrinsics of other devices.
*Ratio* is TVM's time over ours: above 1, we are faster."""


@dataclass(frozen=True)
class Search:
    """TVM's search for one workload."""

    wall_s: float
    version: str


def search_with_tvm(case: Case, options: argparse.Namespace, folder: Path) -> Search:
    record = folder / f"{case.id}.json"
    if not record.exists():
        arguments = [case.id, str(options.threads), str(options.trials), str(folder)]
        command = [options.python, "-m", "benchmarks.peers.with_tvm", *arguments]
        variables = os.environ | {"TVM_NUM_THREADS": str(options.threads)}
        if subprocess.run(command, cwd=ROOT, env=variables, stdout=sys.stderr).returncode:
            raise SystemExit(f"TVM did not tune {case.id}. Is it installed for {options.python}?")
    return Search(**json.loads(record.read_text()))


def compare_winners(case: Case, search: Search, options: argparse.Namespace, folder: Path) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        setup = Setup(options.threads, folder, Path(scratch, "log.db"), offset=0)
        tuning = tune(case, setup, OUR_SHARE_OF_THE_TIME * search.wall_s - START_S, trials=None)
        with Contender(OURS, setup) as ours, Contender("tvm", setup, options.python) as theirs:
            row = Row(
                case.id, options.threads, time_paired(case, [ours, theirs], ROUNDS), tuning=tuning
            )
    errors = [f"{entry.column}: {entry.error}" for entry in row.entries if entry.error]
    if errors or not tuning:
        raise SystemExit(f"{case.id}: {'; '.join(errors) or 'our tuning failed'}")
    return row


def markdown(results: Results, searches: list[Search], trials: int) -> str:
    header = ["workload", "threads", "TVM's trials", "TVM's wall time", "our trials"]
    header += ["our wall time", "TVM, µs", "ours, µs", "ratio"]
    lines = []
    for row, search in zip(results.rows, searches, strict=True):
        assert row.tuning and row.ours and row.best_peer
        cells = [row.workload, str(row.threads), str(trials), f"{search.wall_s:.0f} s"]
        cells += [str(row.tuning.trials), f"{row.tuning.wall_s:.1f} s"]
        cells += [f"{report.seconds(entry) * 1e6:.1f}" for entry in (row.best_peer, row.ours)]
        lines.append([*cells, f"{row.ratio:.2f}"])
    title = "# Tuning time beside TVM MetaSchedule"
    return "\n\n".join([title, report.heading(results), LEGEND, table(header, lines)]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tvm_time", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    add("--python", type=os.path.abspath, default=sys.executable, help="the Python that has TVM")
    add("--threads", type=positive, default=1, help="that a kernel uses; default: %(default)s")
    add("--trials", type=positive, default=256, help="TVM's; default: %(default)s")
    add("--cache", type=absolute, default=CACHE, metavar="FOLDER", help="keeps TVM's winners")
    add("--out", type=absolute, metavar="STEM", help="write STEM.md and STEM.json")
    add("--prepare", action="store_true", help="only run TVM's searches")
    options = parser.parse_args()

    folder = options.cache / "tvm" / f"{options.trials}-trials-{options.threads}-threads"
    results, searches = Results.begin(), []
    results.versions = {name: results.versions[name] for name in ("Python", "llvmlite", "numpy")}
    for case in select(read_cases(CONFIGS), options.only):
        searches.append(search := search_with_tvm(case, options, folder))
        print(f"{case.id}: TVM took {search.wall_s:.0f} s", file=sys.stderr)
        if options.prepare:
            continue
        results.versions["TVM"] = search.version
        results.put(compare_winners(case, search, options, folder))
        if options.out:
            options.out.parent.mkdir(parents=True, exist_ok=True)
            figures = msgspec.json.encode({"results": results, "tvm": searches})
            Path(f"{options.out}.json").write_bytes(figures + b"\n")
            page = markdown(results, searches, options.trials)
            Path(f"{options.out}.md").write_text(page, encoding="utf-8")
    if results.rows:
        print(markdown(results, searches, options.trials))


if __name__ == "__main__":
    main()
