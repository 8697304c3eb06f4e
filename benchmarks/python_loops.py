"""Tune `classic_loops.py` and race it against Numba: `python -m benchmarks.python_loops`."""

import argparse
import json
import os
import statistics
import types
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numba
import numpy as np

import autotune
from autotune.phrases import counted
from autotune.system.resources import usable_cores
from benchmarks import classic_loops, report
from benchmarks.cases import Operand
from benchmarks.options import CACHE, absolute, positive
from benchmarks.page import opening, publish
from benchmarks.paired import OURS, ROUNDS, Contender, speedup, time_checked
from benchmarks.peers import Setup
from benchmarks.peers.with_numba import compiled
from benchmarks.tables import table
from benchmarks.worker import Entry, Worker

KERNELS = {kernel.name: kernel for kernel in classic_loops.KERNELS}
HEADER = ("kernel", "Numba", "tuned", "default: ratio", "tuned: ratio", "tuning")


class LoopsWorker(Worker):
    def load(self, name: str, answer: list) -> list[Entry]:
        self.calls.clear()
        entries = []
        for index, (version, function) in enumerate(self._versions(KERNELS[name].function)):
            arguments = [self._placed(value) for value in KERNELS[name].example()]
            self.calls[index] = partial(function, *arguments)
            self.calls[index]()
            for ours, right in zip(arguments, answer, strict=True):
                np.testing.assert_allclose(ours, right, rtol=1e-9, atol=1e-12)
            entries.append(Entry(self.peer, version))
        return entries

    def _versions(self, function: types.FunctionType) -> Iterator[tuple[str, object]]:
        if self.peer == OURS:
            for version, db in (
                ("tuned", self.setup.db),
                ("default", self.setup.cache / "none.db"),
            ):
                yield version, autotune.kernel(function, db=db, threads=self.setup.threads)
            return
        for mode in ("serial", "parallel"):
            yield mode, compiled(function, mode)

    def _placed(self, value: object) -> object:
        if not isinstance(value, np.ndarray):
            return value
        array = Operand("", value.dtype.name, value.shape).empty(self.setup.offset)
        array[...] = value
        return array


class LoopsContender(Contender):
    program = "from benchmarks import python_loops, worker; worker.serve(python_loops.LoopsWorker)"


def answer(name: str) -> list:
    """The arguments after a call. Plain Python is too slow, so Numba without fastmath stands in."""
    arguments = list(KERNELS[name].example())
    numba.njit(cache=True)(KERNELS[name].function)(*arguments)
    return arguments


def measure(name: str, setup: Setup, contenders: list[Contender], seconds: float | None) -> dict:
    kernel = autotune.kernel(KERNELS[name].function, db=setup.db, threads=setup.threads)
    trials = kernel.tune(*KERNELS[name].example(), seconds=seconds).trials if seconds != 0 else 0
    tuned, default, *peers = time_checked(answer(name), name, contenders, ROUNDS)
    best_peer = min(peers, key=report.seconds)
    return {
        "kernel": name,
        "threads": setup.threads,
        "seconds": seconds,
        "trials": trials,
        "time_s": report.seconds(tuned),
        "numba_s": report.seconds(best_peer),
        "numba": best_peer.name,
        "tuned": speedup(tuned.times, best_peer.times),
        "default": speedup(default.times, best_peer.times),
    }


def _cells(row: dict) -> list[str]:
    budget = "" if row["seconds"] is None else f" in {row['seconds']:g} s, not the default 60"
    return [
        row["kernel"],
        f"{row['numba_s'] * 1e6:.0f} µs, {row['numba']}",
        f"{row['time_s'] * 1e6:.0f} µs",
        f"{row['default']:.2f}x",
        f"{row['tuned']:.2f}x",
        f"{row['trials']} trials{budget}",
    ]


def markdown(rows: list[dict]) -> str:
    lines = [
        opening("Python loops against Numba", "python_loops"),
        "Both compile the same functions of `benchmarks/classic_loops.py`, in `float64`. Numba has",
        "`fastmath`, and the faster of its serial and parallel builds counts. A ratio is Numba's",
        f"time over ours: the median of {ROUNDS} alternating rounds, with AUTOTUNE_LIBRARY=0.",
    ]
    for threads in sorted({row["threads"] for row in rows}):
        own = [row for row in rows if row["threads"] == threads]
        means = [statistics.geometric_mean(row[key] for row in own) for key in ("default", "tuned")]
        mean = ["geometric mean", "", "", f"{means[0]:.2f}x", f"**{means[1]:.2f}x**", ""]
        lines += ["", f"## {counted(threads, 'thread')}", ""]
        lines.append(table(HEADER, [*map(_cells, own), mean]))
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.python_loops", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=KERNELS, default=list(KERNELS))
    add("--threads", nargs="+", type=positive, default=sorted({1, usable_cores()}))
    add("--seconds", type=float, help="of tuning for each kernel; 0 uses what the log has")
    add("--db", type=absolute, help="the tuning log; default: autotune's own")
    add("--out", type=absolute, metavar="STEM", help="write STEM.md, and update STEM.json")
    options = parser.parse_args()
    os.environ["AUTOTUNE_LIBRARY"] = "0"
    saved, machine = Path(f"{options.out}.json"), report.Results.begin().machine
    earlier = json.loads(saved.read_text()) if options.out and saved.exists() else {}
    rows = {(row["threads"], row["kernel"]): row for row in earlier.get(machine, [])}
    for threads in options.threads:
        setup = Setup(threads, CACHE, options.db)
        with LoopsContender(OURS, setup) as ours, LoopsContender("numba", setup) as theirs:
            for name in options.only:
                rows[threads, name] = measure(name, setup, [ours, theirs], options.seconds)
                if options.out:
                    saved.write_text(json.dumps({machine: list(rows.values())}) + "\n")
    publish([markdown(list(rows.values()))], options.out and Path(f"{options.out}.md"))


if __name__ == "__main__":
    main()
