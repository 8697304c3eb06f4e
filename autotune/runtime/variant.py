"""A kernel made for one workload: its plan and its code."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from autotune.compiler.target import require_runnable
from autotune.runtime.blas import BlasProduct
from autotune.runtime.jit import Loaded, load_object
from autotune.system.forks import GuardedLock
from space.cpu import Cpu
from space.ir.program import Workload

Origin = Literal["tuned", "nearest", "default", "manual", "library"]

compiling = GuardedLock()  # threads that meet a new shape together compile it once


@dataclass(frozen=True)
class Plan:
    """How a call runs."""

    schedule: str  # where the library takes the call, the best generated one, which does not run
    origin: Origin
    threads: int  # what the code was made for; a schedule with no parallel loop uses one
    sizes: Mapping[str, int]
    dynamic: tuple[str, ...] = ()  # the sizes that the code reads at run time


@dataclass(frozen=True, eq=False)
class Variant:
    workload: Workload  # with the plan's threads
    cpu: Cpu
    schedule: str
    origin: Origin
    object_file: bytes  # the schedule's

    @property
    def plan(self) -> Plan:
        return Plan(self.schedule, self.origin, self.workload.threads, dict(self.workload.sizes))

    @cached_property
    def code(self) -> Loaded | BlasProduct:
        """Loaded on the first call, since code for another CPU can still be planned and shown."""
        require_runnable(self.cpu)
        if self.origin == "library":
            return BlasProduct(self.workload)
        with compiling:
            return load_object(self.object_file)
