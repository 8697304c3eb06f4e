"""What goes into the log and comes out of it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from math import log
from typing import Any, Literal

from space.ir.program import Tensor, Workload, row_major

Status = Literal["ok", "wrong", "crash", "timeout", "invalid"]

OTHER_THREADS, OTHER_MACHINE, OTHER_STRIDES = 0.5, 2.0, 4.0  # what each adds to a distance


@dataclass(frozen=True)
class WorkloadKey:
    """What trials are filed under, spelt as the log stores it."""

    kernel: str  # the definition's identity
    sizes: str
    strides: str
    threads: int
    machine: str

    @staticmethod
    def of(identity: str, workload: Workload, machine: str) -> "WorkloadKey":
        tensors = [workload.program.tensors[name] for name in workload.program.arguments]
        sizes = workload.stated_sizes
        strides = {t.name: _stride_classes(t, workload.strides_of(t)) for t in tensors}
        return WorkloadKey(identity, _json(sizes), _json(strides), int(workload.threads), machine)

    @property
    def box(self) -> dict[str, tuple[int, int]]:
        return box_of(dict(json.loads(self.sizes)))

    def holds(self, other: "WorkloadKey") -> bool:
        """Whether all of the other's sizes lie in its ranges."""
        box = self.box
        return all(box[n][0] <= low and high <= box[n][1] for n, (low, high) in other.box.items())

    def ratios(self, other: "WorkloadKey") -> list[float]:
        """For each size, the larger value over the smaller. Ranges that meet count as equal."""
        theirs = other.box
        return [
            max(1, max(low, theirs[name][0]) / max(1, min(high, theirs[name][1])))
            for name, (low, high) in self.box.items()
        ]

    def distance(self, other: "WorkloadKey") -> float:
        """How unlike their best schedules are likely to be. Doubling one size counts 0.7."""
        return (
            sum(map(log, self.ratios(other)))
            + OTHER_THREADS * (self.threads != other.threads)
            + OTHER_MACHINE * (self.machine != other.machine)
            + OTHER_STRIDES * (self.strides != other.strides)
        )


@dataclass(frozen=True)
class Trial:
    schedule: str
    status: Status
    time_s: float | None = None
    error: str | None = None
    origin: str = "search"  # or "default", or "named" for one of the file's schedules
    space: str | None = None  # its name, if the schedule is a point of one
    space_hash: str | None = None  # of the space's text: `point` means nothing in another
    point: tuple[int, ...] | None = None  # the option taken at each hole


@dataclass(frozen=True)
class LoggedTrial:
    id: int
    trial: Trial
    compiler: int
    confirmed_s: float | None


@dataclass(frozen=True)
class Record:
    """A trial that passed, with its workload: a row of `autotune best`."""

    kernel: str  # its name
    sizes: dict[str, int | str]  # a range is text, such as "1..512"
    strides: dict[str, list[str]]
    threads: int
    machine: str
    schedule: str
    time_s: float
    gflops: float
    confirmed: bool
    compiler: int
    rank: int  # in its workload, from 1
    trial: int
    library_speedup: float | None = None  # of NumPy's BLAS over it, if both have been timed


@dataclass(frozen=True)
class Neighbour:
    """A logged workload of the same kernel as another."""

    key: WorkloadKey
    distance: float
    factor: float  # the largest ratio between their sizes
    records: list[Record]  # at least one, the best first
    speedup: float | None  # of the best over the default, if they were timed together


def box_of(sizes: Mapping[str, int | str]) -> dict[str, tuple[int, int]]:
    """The least and the greatest value of each size. A range is spelled "17..128"."""
    ends = {name: str(size).split("..") for name, size in sizes.items()}
    return {name: (int(both[0]), int(both[-1])) for name, both in ends.items()}


def unusual_strides(classes: Mapping[str, list[str]]) -> str:
    """The arguments that are broadcast or whose rows are not contiguous, with their classes."""
    return ", ".join(
        f"{name} ({', '.join(axes)})"
        for name, axes in classes.items()
        if "zero" in axes or axes[-1:] == ["other"]
    )


def has_strides(workload: Workload, classes: Mapping[str, list[str]]) -> bool:
    """Whether its strides are of the classes that a range was logged with.

    Where the range's contiguous axis has one element, the next axis has a unit stride too.
    """
    for name in workload.program.arguments:
        tensor = workload.program.tensors[name]
        own = _stride_classes(tensor, workload.strides_of(tensor))
        axes = list(zip(tensor.shape, classes[name], own, strict=True))
        is_thin = any(extent == 1 and logged == "unit" for extent, logged, _ in axes)
        for extent, logged, given in axes:
            if extent > 1 and given != logged and not (is_thin and "zero" not in (given, logged)):
                return False
    return True


def _stride_classes(tensor: Tensor, strides: tuple[int, ...]) -> list[str]:
    # An axis of one element is never stepped along, so its stride must not split workloads.
    return [
        {0: "zero", 1: "unit"}.get(stride if extent > 1 else usual, "other")
        for extent, stride, usual in zip(
            tensor.shape, strides, row_major(tensor.shape), strict=True
        )
    ]


def _json(value: Mapping[str, Any]) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
