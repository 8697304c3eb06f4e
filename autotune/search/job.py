"""What a run is asked to do, and what it reports."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from math import inf
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from autotune.compiler.target import host_cpu, machine_key
from autotune.log.rows import WorkloadKey
from space.cpu import Cpu
from space.errors import InputError, suggest
from space.frontend.formula.definition import Definition
from space.ir.program import Workload

if TYPE_CHECKING:
    from autotune.measure.cluster import Cluster

DEFAULT_TRIALS = 200
DEFAULT_SECONDS = 60.0
STRATEGIES = ("bayes", "random")

# Several searches together end for the first of these reasons that any of them has.
Ending = Literal["seconds", "trials", "converged", "no time", "exhausted"]
NOTES = {
    "exhausted": "The spaces hold no more schedules to try.",
    "converged": "It stopped since further trials are unlikely to gain 1%. "
    "To go on, give it trials or seconds.",
    "no time": "There was no time to search: only schedules that were known have been timed. "
    "Give it more seconds.",
}


def checked_budget(trials: object, seconds: object) -> tuple[float, float]:
    """The most trials and the most seconds. One of them may be infinite."""
    if trials is None and seconds is None:
        return DEFAULT_TRIALS, DEFAULT_SECONDS
    if not isinstance(trials, Integral | None):
        raise InputError(f"trials must be a whole number, not {trials!r}.")
    return positive("trials", trials) or inf, positive("seconds", seconds) or inf


def positive(name: str, value: Any) -> Any:
    if value is not None and not (isinstance(value, Real) and float(value) > 0):
        raise InputError(f"{name} must be above 0, not {value!r}.")
    return value


@dataclass(frozen=True)
class Job:
    label: str
    definition: Definition
    workload: Workload
    cpu: Cpu
    db: Path
    trials: int | None = None  # the run ends with the first budget that was given
    seconds: float | None = None
    workers: int | None = None  # default: one per core, and no more than the trials
    seed: int | None = None
    strategy: str = "bayes"
    schedules: Mapping[str, str] = field(default_factory=dict)  # tried after the default
    spaces: Mapping[str, str] = field(default_factory=dict)  # in place of the generated ones
    timeout: float | None = None  # seconds for one candidate's calls; default: from the best time
    started: float = field(default_factory=time.monotonic)  # when the budget of seconds began
    cluster: "Cluster | None" = None  # where the workers run, if not here
    crosscheck: Callable[[], None] | None = None  # of the formula itself, before any trial
    indices: Mapping[str, Any] = field(default_factory=dict)  # the inputs that indices come from
    timed: Sequence[Mapping[str, int]] = ()  # sizes in its ranges; default: spread over them
    baseline: str | None = None  # a schedule in use. As with the default, nothing slower can win
    is_checked: bool = True  # False if it only times schedules whose parts have been checked
    is_part: bool = False  # of a larger kernel, whose machine code calls it
    cold: Mapping[str, int] = field(default_factory=dict)  # operands, with their reuse distances
    exit_s: float = 0.0  # of `seconds`, for what the caller does afterwards

    def __post_init__(self) -> None:
        checked_budget(self.trials, self.seconds)
        for name in ("workers", "seed"):
            if not isinstance(value := getattr(self, name), Integral | None):
                raise InputError(f"{name} must be a whole number, not {value!r}.")
        for name in ("workers", "timeout"):
            positive(name, getattr(self, name))
        if self.strategy not in STRATEGIES:
            raise InputError(
                f"There is no strategy {self.strategy!r}. {suggest(str(self.strategy), STRATEGIES)}"
            )

    @property
    def key(self) -> WorkloadKey:
        """What the trials are filed under, which names the machine that times them."""
        machine = self.cluster.machine if self.cluster else machine_key(self.cpu)
        return WorkloadKey.of(self.definition.identity, self.workload, machine)

    @property
    def budget(self) -> tuple[float, float]:
        return checked_budget(self.trials, self.seconds)

    def on_cluster(self, address: str) -> list["Job"]:
        """A job for each kind of machine in a Dask cluster, this machine's kind first."""
        if not isinstance(address, str):
            raise InputError(
                f'cluster must be an address, such as "tcp://host:8786", not {address!r}.'
            )
        if find_spec("distributed") is None:
            raise InputError("A cluster needs Dask: pip install 'autotune-kernels[cluster]'")
        from autotune.measure.cluster import survey

        named = "cuda" if self.cpu.gpu else self.cpu.name  # whichever GPU a worker has
        kinds = survey(address.strip(), None if self.cpu == host_cpu() else named)
        jobs = []
        for kind in sorted(kinds, key=lambda kind: kind.machine != self.key.machine):
            workload = replace(self.workload, threads=min(self.workload.threads, kind.cores))
            jobs.append(replace(self, workload=workload, cpu=kind.cpu, cluster=kind))
        return jobs


@dataclass(frozen=True)
class Result:
    """Where a run stands. Once it has ended, the times are those of the finalists' retiming."""

    schedule: str | None  # the best one, if any has passed
    time_s: float | None
    default_time_s: float | None
    operations: int
    threads: int
    trials: int = 0  # made in this run
    failures: Mapping[str, int] = field(default_factory=dict)  # by status
    wall_s: float = 0.0
    exhausted: bool = False  # the spaces hold no schedule that has not been tried
    model_s: float = 0.0  # of `wall_s`, spent on choosing candidates
    doubt: float | None = None  # if noise hid the finalists' order: how much the winner may lose by
    library_speedup: float | None = None  # of NumPy's BLAS over the winner, for a matrix product
    baseline_time_s: float | None = None  # of the job's baseline
    slice: Mapping[str, int] | None = None  # the smaller sizes at which trials were timed
    ending: Ending | None = None  # why the search ended, once it has

    def counting(self, searches: Sequence["Result"]) -> "Result":
        """With the trials, the time spent and the ending of these searches together."""
        endings = {each.ending for each in searches}
        if endings >= {"no time", "exhausted"}:  # neither is true of the whole
            endings.add("seconds")
        return replace(
            self,
            trials=sum(each.trials for each in searches),
            failures=sum((Counter(each.failures) for each in searches), Counter[str]()),
            wall_s=sum(each.wall_s for each in searches),
            model_s=sum(each.model_s for each in searches),
            exhausted=endings == {"exhausted"},
            ending=next((each for each in get_args(Ending) if each in endings), None),
        )

    @property
    def note(self) -> str | None:
        """The ending in words, unless the budget was simply spent."""
        return NOTES.get(self.ending or "")

    @property
    def failed(self) -> int:
        return sum(self.failures.values())

    @property
    def gflops(self) -> float | None:
        return self.operations / self.time_s / 1e9 if self.time_s else None
