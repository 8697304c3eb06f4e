"""Paired benchmarks: a process for each contender, all but one suspended, in shuffled rounds."""

import multiprocessing
import os
import random
import signal
import statistics
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import psutil

from benchmarks.answers import work_out
from benchmarks.cases import ROOT, Case
from benchmarks.peers import Setup
from benchmarks.worker import Entry

OURS = "autotune"

ROUNDS = 11
QUALIFYING_ROUNDS = 2
# After those, a version drops out if it is this far behind the best peer, or its column's best.
BEHIND_THE_FIELD = 2.0
BEHIND_ITS_COLUMN = 1.3


def environment(peer: str, setup: Setup) -> dict[str, str]:
    variables = {
        name: value
        for name, value in os.environ.items()
        if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # they can halve BLAS's speed
    }
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "HL", "TVM"):
        variables[f"{library}_NUM_THREADS"] = str(setup.threads)
    variables |= {
        "AUTOTUNE_LIBRARY": "0",
        "NUMBA_CACHE_DIR": str(setup.cache / "numba"),
        "TORCHINDUCTOR_CACHE_DIR": str(setup.cache / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # its pool of compilers would escape suspension
    }
    if setup.threads > 1:
        # Two OpenMP threads that wake on one core spin on each other for whole time slices.
        variables["OMP_PROC_BIND"] = "true"
    if peer != OURS:
        # A peer that allocates its result or temporaries would pay for fresh pages on each call.
        variables |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    return variables


class Contender:
    """A worker process that runs only while it answers, because idle thread pools spin."""

    program = "from benchmarks.worker import serve; serve()"

    def __init__(self, peer: str, setup: Setup, python: str = sys.executable) -> None:
        self.peer = peer
        self.setup = setup
        self.python = python
        self._start()

    def _start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.process = subprocess.Popen(
            [self.python, "-c", self.program, str(theirs.fileno())],
            cwd=ROOT,
            env=environment(self.peer, self.setup),
            pass_fds=[theirs.fileno()],
            process_group=0,  # if we are killed, the system hangs up on a suspended group
        )
        self._signal(signal.SIGSTOP)
        theirs.close()
        self.connection.send((self.peer, self.setup))

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def ask(self, method: str, *arguments: object) -> Any:
        self._signal(signal.SIGCONT)
        try:
            self.connection.send((method, arguments))
            reply = self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            self._start()
            raise ChildProcessError(f"its process ended with status {status}") from None
        self._signal(signal.SIGSTOP)
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        self.process.wait()
        self.connection.close()


def time_paired(case: Case, contenders: Sequence[Contender], rounds: int = ROUNDS) -> list[Entry]:
    return time_checked(work_out(case), case, contenders, rounds)


def time_checked(
    answer: Any, case: Any, contenders: Sequence[Contender], rounds: int
) -> list[Entry]:
    """Build and check every version, then time those that are right."""
    entries: list[Entry] = []
    running: list[tuple[Contender, int, Entry]] = []
    for contender in contenders:
        try:
            loaded = contender.ask("load", case, answer)
        except ChildProcessError as error:
            loaded = [Entry(contender.peer, case.operation, error=str(error))]
        entries += loaded
        running += [(contender, i, entry) for i, entry in enumerate(loaded) if not entry.error]
    for finished in range(rounds):
        if finished == QUALIFYING_ROUNDS:
            running = [each for each in running if qualifies(each[2], entries)]
        random.shuffle(running)
        for contender, index, entry in running:
            entry.times.append(contender.ask("time", index))
    return entries


def qualifies(entry: Entry, entries: Sequence[Entry]) -> bool:
    if entry.column == OURS:
        return True
    peers = [each for each in entries if each.times and each.column != OURS]
    field = min(min(each.times) for each in peers)
    column = min(min(each.times) for each in peers if each.column == entry.column)
    return min(entry.times) <= min(BEHIND_THE_FIELD * field, BEHIND_ITS_COLUMN * column)


def machine_is_busy() -> bool:
    """Whether other programs use half a core or more, which can slow a thread pool 100x."""
    return bool(sum(psutil.cpu_percent(0.1, percpu=True)) >= 50)


def speedup(times: Sequence[float], over: Sequence[float]) -> float:
    """The median of the rounds' own ratios, which cancels the machine's slow drift."""
    return statistics.median(theirs / ours for ours, theirs in zip(times, over, strict=False))
