"""A runner whose candidates run on a GPU, where they are timed by its events."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from autotune.compiler.cuda.driver import DriverError, OutOfMemory, call, current, require_gpu
from autotune.compiler.cuda.host import Host
from autotune.measure.cases import Case, make_cases
from autotune.measure.operands import Array, Operands, span_bytes
from autotune.measure.outcome import Built, Failure, Rounds, Starvation
from autotune.measure.runner import Runner
from autotune.measure.timer import Run, steady_times
from autotune.runtime.cuda.memory import DEFAULT_STREAM, Allocation, download, upload
from autotune.runtime.cuda.module import Module
from autotune.system.resources import usable_cores
from space.cpu import Cpu
from space.errors import Error, InputError
from space.ir.program import Workload

ALIGNMENT = 256  # of an array from any GPU allocator
CONTEXT_SHARE = 0.1  # of a GPU's memory, left for the driver and the context

Value = TypeVar("Value")


class MirroredOperands(Operands):
    """Each operand's bytes, guards and all, have a twin on the GPU."""

    def __init__(self, workload: Workload, values: tuple[int, ...] = ()) -> None:
        super().__init__(workload, values)
        self._twins: dict[str, tuple[Array, int, Allocation]] = {}
        self.addresses = []
        for name, operand in self.items():
            memory = np.asarray(operand.storage.base)
            origin = operand.array.ctypes.data - memory.ctypes.data
            allocation = Allocation(memory.nbytes + ALIGNMENT, DEFAULT_STREAM)
            start = allocation.pointer + -origin % ALIGNMENT
            self._twins[name] = (memory, start, allocation)
            self.addresses.append(start + origin)

    def load(self, arrays: dict[str, Array]) -> None:
        super().load(arrays)
        self._send(list(arrays))

    def round_trip(self, run: Run) -> float:
        """One call, as if it had been made on the host's bytes."""
        self._send(list(self))
        seconds = run(1)
        with current():
            for memory, start, _ in self._twins.values():
                download(memory, start, DEFAULT_STREAM)
        return seconds

    def _send(self, names: list[str]) -> None:
        with current():
            for memory, start, _ in map(self._twins.__getitem__, names):
                upload(start, memory, DEFAULT_STREAM)


class GpuRunner(Runner):
    _operands: MirroredOperands
    operands_type = MirroredOperands

    def __init__(self, workload: Workload, cpu: Cpu, cases: list[Case]) -> None:
        self._starvation: Starvation | None = None
        try:
            super().__init__(workload, cpu, cases)
        except OutOfMemory as error:
            self._starvation = _starvation(error)

    def compile(self, schedule: str) -> bytes | Failure:
        return self._unless_starved(super().compile, schedule)

    def compare(self, known: list[bytes], codes: list[bytes]) -> list[float] | Failure:
        return self._unless_starved(super().compare, known, codes)

    def benchmark(self, codes: list[bytes], seconds: float, pause: bool) -> Rounds | Failure:
        return self._unless_starved(super().benchmark, codes, seconds, pause)

    def check(self, code: bytes) -> Built | Failure:
        built = self._unless_starved(super().check, code)
        if isinstance(built, Failure):
            return built
        # Every worker may have been taking turns on the GPU, and this time can dismiss a candidate.
        return replace(built, rough_s=built.rough_s / usable_cores())

    def _unless_starved(self, method: Callable[..., Value], *arguments: object) -> Value | Failure:
        try:
            return self._starvation or method(*arguments)
        except OutOfMemory as error:
            return _starvation(error)

    def _make_run(self, code: bytes) -> Run:
        arguments = sum(span_bytes(self._workload, n) for n in self._workload.program.arguments)
        room = (1 - CONTEXT_SHARE) * call("cuDeviceTotalMem", call("cuDeviceGet", 0)) - arguments
        if (scratch := sum(Host.of(code).scratch)) > max(0, room):  # the schedule's own fault
            raise InputError(f"its {scratch:,} bytes of scratch space would not fit an empty GPU.")
        with current():
            return partial(self._time, Module(code))

    def _once(self, run: Run) -> Callable[[], float]:
        return partial(self._operands.round_trip, run)

    def _time(self, module: Module, count: int) -> float:
        try:
            with current():
                return module.time(self._operands.addresses, DEFAULT_STREAM, count)
        except OutOfMemory:
            raise
        except DriverError as error:
            raise SystemExit(str(error)) from None  # the context is lost, and so is this process


def _starvation(error: OutOfMemory) -> Starvation:
    """As after a crash, the child is ended, which frees its context and its arrays."""
    return Starvation("crash", f"{error} Stop what else is using it, or tune smaller sizes.")


def time_schedules(
    workload: Workload, gpu: Cpu, schedules: dict[str, str], seconds_each: float
) -> dict[str, float]:
    """Check each in this process, and return the GPU's seconds for one call of it."""
    require_gpu(gpu)
    runner = GpuRunner(workload, gpu, make_cases(workload))
    codes = []
    for name, schedule in schedules.items():
        code = runner.compile(schedule)
        built = code if isinstance(code, Failure) else runner.check(code)
        if isinstance(built, Starvation):
            raise Error(built.error)
        if isinstance(built, Failure):
            raise Error(f"The schedule {name} is wrong. {built.error}")
        codes.append(built.code)
    rounds = runner.benchmark(codes, seconds_each * len(codes), pause=False)
    if isinstance(rounds, Failure):
        raise Error(rounds.error)
    return dict(zip(schedules, steady_times(rounds), strict=True))
