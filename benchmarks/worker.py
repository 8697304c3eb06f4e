"""The process that holds one contender: it builds, checks and times that contender's versions."""

import gc
import importlib
import statistics
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.answers import Answer, count_nans, poison
from benchmarks.cases import Array, Case
from benchmarks.peers import Call, Job, Setup, Version

# A process that was just resumed needs its caches refilled and its threads spread over the cores.
WARM_SECONDS = 0.025
BLOCK_SECONDS = 0.025
# Warming changes nothing about a call that takes this long.
LONG_CALL_SECONDS = 0.1
# Calls are clocked in groups that last this long, so that reading the clock costs nothing.
GROUP_SECONDS = 0.0005


@dataclass
class Entry:
    """What became of one version."""

    column: str
    name: str
    notes: list[str] = field(default_factory=list)
    schedule: str | None = None
    error: str | None = None
    times: list[float] = field(default_factory=list)  # seconds a call, one for each round


class Worker:
    def __init__(self, peer: str, setup: Setup) -> None:
        self.peer = peer
        self.setup = setup
        self.job: Job | None = None  # some calls hold only the addresses of its arrays
        self.calls: dict[int, Call] = {}

    def load(self, case: Case, answer: Answer) -> list[Entry]:
        self.calls.clear()
        inputs = [operand.empty(self.setup.offset) for operand in case.inputs]
        outputs = [operand.empty(self.setup.offset) for operand in case.outputs]
        _fill(inputs, answer)  # now, since a version may copy a scalar out of its array
        self.job = Job(case, self.setup, inputs, outputs)
        entries = []
        module = importlib.import_module(f"benchmarks.peers.with_{self.peer}")
        for index, version in enumerate(module.versions(self.job)):
            entry = Entry(version.column, version.name, schedule=version.schedule)
            entries.append(entry)
            try:
                self.calls[index] = _checked(version, self.job, answer, entry)
            except Exception as error:  # a peer that cannot do a case is a result
                entry.error = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        _fill(inputs, answer)
        return entries

    def time(self, index: int) -> float:
        """Seconds a call: the median of one warmed block."""
        call = self.calls[index]
        gc.disable()
        warming = _clock(call, 1, WARM_SECONDS)
        times = warming
        if warming[-1] < LONG_CALL_SECONDS:
            times = _clock(call, 1 + int(GROUP_SECONDS / warming[-1]), BLOCK_SECONDS)
        gc.enable()
        return statistics.median(times)


def _checked(version: Version, job: Job, answer: Answer, entry: Entry) -> Call:
    _fill(job.inputs, answer)
    for array in job.outputs:
        array.reshape(-1).view(np.uint8).fill(0xFF)  # NaN, so an earlier result cannot pass
    call = version.build()
    if mismatch := answer.mismatch(_results(call, job)):
        raise ArithmeticError(mismatch)
    if version.note:
        entry.notes.append(version.note)
    if answer.nan_count:
        poison(job.inputs)
        if count_nans(_results(call, job)) < answer.nan_count:
            entry.notes.append("drops NaN")
    return call


def _fill(inputs: list[Array], answer: Answer) -> None:
    for array, values in zip(inputs, answer.inputs, strict=True):
        array[...] = values


def _results(call: Call, job: Job) -> list[Array]:
    returned = call()
    if returned is None:
        return job.outputs
    return [np.asarray(each) for each in (returned if isinstance(returned, tuple) else [returned])]


def _clock(call: Call, group: int, seconds: float) -> list[float]:
    times = []
    start = previous = time.perf_counter()
    while previous - start < seconds:
        for _ in range(group):
            call()
        now = time.perf_counter()
        times.append((now - previous) / group)
        previous = now
    return times


def serve(kind: type[Worker] = Worker) -> None:
    """Answer requests on the socket that the command line names, until the other end closes."""
    connection = Connection(int(sys.argv[1]))
    worker = kind(*connection.recv())
    with suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            connection.send(getattr(worker, method)(*arguments))
