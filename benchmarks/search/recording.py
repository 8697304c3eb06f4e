"""Timed schedules of one workload, with all that a strategy asks about them.

A recording needs neither the rules nor the compiler that made it.
"""

import gzip
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from benchmarks.cases import ROOT

FOLDER = ROOT / "results" / "recordings"
# No constant of the search may be chosen by looking at these.
HELD_OUT = ("chain", "edges", "gradient", "standardize")


@dataclass
class Timed:
    space: str
    point: tuple[int, ...]
    schedule: str
    features: tuple[float, ...]
    cost: float
    parallel: bool
    seen: float | None  # its time over the default's, as a trial saw it; None if it failed
    time: float | None  # the same, but for the leaders from a long race
    correction: float  # of `cost`


@dataclass
class Recording:
    sizes: dict[str, int]
    machine: str
    workers: int
    spaces: dict[str, str]
    schedules: list[Timed] = field(default_factory=list)  # the default, then uniform draws
    measuring_s: float = 0  # of wall time to compile, check and time them all
    drawing_s: float = 0  # and to draw and analyse them

    @property
    def trial_s(self) -> float:
        return self.measuring_s / len(self.schedules)

    @property
    def draw_s(self) -> float:
        return self.drawing_s / len(self.schedules)

    @staticmethod
    def read(path: Path) -> "Recording":
        return msgspec.json.decode(gzip.decompress(path.read_bytes()), type=Recording)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(msgspec.json.encode(self), mtime=0))
