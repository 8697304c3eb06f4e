"""A kernel made for one workload: its plan and its code."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from autotune.compiler.target import require_runnable
from autotune.runtime.arguments import Array, Call
from autotune.runtime.blas import BlasProduct
from autotune.runtime.jit import Loaded, load_object
from autotune.runtime.prepared import Prepared, prepared_for
from autotune.runtime.size_classes import Box, Sizes, point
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
    _held: set[Prepared] = field(default_factory=set, init=False, repr=False)

    @property
    def plan(self) -> Plan:
        workload, sizes = self.workload, dict(self.workload.sizes)
        return Plan(self.schedule, self.origin, workload.threads, sizes, workload.dynamic)

    @property
    def box(self) -> Box:
        """The sizes that it is made for."""
        return {**point(self.workload.sizes), **self.workload.ranges}

    def parameters(self, sizes: Sizes, call: Call) -> tuple[int, ...] | None:
        """The run-time sizes and strides of a call, or None if its code does not serve that."""
        if not self.workload.dynamic:
            return ()
        return self.workload.values(sizes, dict(zip(call.arrays, call.strides, strict=True)))

    def prepared(self, arrays: Iterable[Array]) -> list[Array]:
        """The buffers that its code takes after these arguments, made on their first use."""
        if not (isinstance(code := self.code, Loaded) and code.buffers):
            return []
        with compiling:
            return prepared_for(code, list(arrays), self._held)

    @cached_property
    def code(self) -> Loaded | BlasProduct:
        """Loaded on the first call, since code for another CPU can still be planned and shown."""
        require_runnable(self.cpu)
        if self.origin == "library":
            return BlasProduct(self.workload)
        with compiling:
            return load_object(self.object_file)
