"""What a run is asked to do, and what it reports."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from numbers import Integral, Real
from pathlib import Path

from space.cpu import Cpu
from space.errors import InputError, suggest
from space.frontend.definition import Definition
from space.ir.program import Workload

DEFAULT_TRIALS = 200
DEFAULT_SECONDS = 60.0
STRATEGIES = ("bayes", "random")


@dataclass(frozen=True)
class Job:
    label: str
    definition: Definition
    workload: Workload
    cpu: Cpu
    db: Path
    trials: int | None = None  # the run ends with the first budget that was given
    seconds: float | None = None
    workers: int | None = None  # default: one per core
    seed: int | None = None
    strategy: str = "bayes"
    schedules: Mapping[str, str] = field(default_factory=dict)  # tried after the default
    spaces: Mapping[str, str] = field(default_factory=dict)  # in place of the generated ones
    timeout: float | None = None  # seconds for one candidate's calls; default: from the best time
    started: float = field(default_factory=time.monotonic)  # when the budget of seconds began

    def __post_init__(self) -> None:
        for name in ("trials", "workers", "seed"):
            if not isinstance(value := getattr(self, name), Integral | None):
                raise InputError(f"{name} must be a whole number, not {value!r}.")
        for name in ("trials", "seconds", "workers", "timeout"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and float(value) > 0):
                raise InputError(f"{name} must be above 0, not {value!r}.")
        if self.strategy not in STRATEGIES:
            raise InputError(
                f"There is no strategy {self.strategy!r}. {suggest(str(self.strategy), STRATEGIES)}"
            )

    @property
    def budget(self) -> tuple[float, float]:
        """The most trials and the most seconds. One of them may be infinite."""
        if self.trials is None and self.seconds is None:
            return DEFAULT_TRIALS, DEFAULT_SECONDS
        return self.trials or inf, self.seconds or inf


@dataclass(frozen=True)
class Result:
    """Where a run stands. Once it has ended, the times are those of the finalists' retiming."""

    schedule: str | None  # the best one, if any has passed
    time_s: float | None
    default_time_s: float | None
    operations: int
    threads: int
    trials: int  # made in this run
    failures: Mapping[str, int]  # by status
    wall_s: float
    exhausted: bool = False  # the spaces hold no schedule that has not been tried

    @property
    def failed(self) -> int:
        return sum(self.failures.values())

    @property
    def gflops(self) -> float | None:
        return self.operations / self.time_s / 1e9 if self.time_s else None
