"""This machine's compute and memory limits, which are the best that were measured today."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cache
from math import inf, prod

from autotune.compiler.target import host_cpu, machine_key
from autotune.measure.probes import bandwidth, peak
from autotune.runtime import code_cache
from space.ir.expr import loads, variables
from space.ir.program import Program, Workload
from space.ir.types import computed_in, is_float, size_of

LEAST_FOOTPRINT = 8 << 10  # less would time the loop's overhead
MOST_FOOTPRINT = 256 << 20  # stands for main memory


@dataclass(frozen=True)
class Limits:
    operations_per_s: float  # of `dtype`: multiply-adds at two operations each, or integer adds
    bytes_per_s: float  # read and written, in a `traffic` that goes over `footprint` bytes
    dtype: str
    traffic: str
    footprint: int


def workload_limits(workload: Workload, again: bool = False) -> Limits:
    """The limits for a workload's type and threads, in the level of cache that its arrays fit.

    A process measures each once, unless it asks `again`. The footprint is rounded down to a power
    of two, so that workloads share measurements.
    """
    read, written = moved_bytes(workload)
    dtype, traffic = _working_type(workload.program), traffic_of(read, written)
    footprint = 1 << min(max(read + written, LEAST_FOOTPRINT), MOST_FOOTPRINT).bit_length() - 1
    step = "multiply-add" if is_float(dtype) else "integer add"
    best = _best_today if again else _best_once
    return Limits(
        _operations_a_step(dtype) * best(peak, step, dtype, workload.threads),
        best(bandwidth, traffic, footprint, workload.threads),
        dtype,
        traffic,
        footprint,
    )


def least_seconds(workload: Workload) -> float:
    """The time of a call that runs at the limits."""
    limits = workload_limits(workload)
    compute_s = workload.operations / limits.operations_per_s
    return max(compute_s, sum(moved_bytes(workload)) / limits.bytes_per_s)


def moved_bytes(workload: Workload) -> tuple[int, int]:
    """The bytes that a call has to read, and to write. A broadcast axis counts once."""
    program = workload.program

    def size(name: str, most: float = inf) -> int:
        tensor = program.tensors[name]
        axes = zip(tensor.shape, workload.strides_of(tensor), strict=True)
        distinct = prod(n if stride else min(n, 1) for n, stride in axes)
        return int(min(distinct, most)) * size_of(tensor.type)

    read = sum(size(name, _most_read(program, name)) for name in program.inputs)
    return read, sum(map(size, program.outputs))


def traffic_of(read: int, written: int) -> str:
    return "copy" if 8 * written > read else "read"


def _working_type(program: Program) -> str:
    """That of the stage with most iterations. Integers count in the narrowest that it reads."""
    body = max(program.stages, key=lambda stage: prod(stage.domain.values())).body
    if is_float(body.type):
        return computed_in(body.type)
    return min([body.type, *[computed_in(load.type) for load in loads(body)]], key=size_of)


def _operations_a_step(dtype: str) -> int:
    """A dot-product instruction multiplies and adds each element, and is no faster than an add."""
    return 2 if is_float(dtype) or (host_cpu().byte_dot and size_of(dtype) <= 2) else 1


def _most_read(program: Program, tensor: str) -> int:
    """A slice or a diagonal reads fewer elements than its tensor has."""
    return sum(
        prod(stage.domain[name] for name in variables(load))
        for stage in program.stages
        for load in set(stage.reads.get(tensor, ()))
    )


def _best_today(probe: Callable[..., float], *arguments: object) -> float:
    """A busy machine only lowers a measurement, so an earlier one that was higher stands."""
    key = repr((probe.__name__, arguments, machine_key(host_cpu()), date.today()))
    rate = max(float(code_cache.read(key) or 0), probe(*arguments))
    code_cache.write(key, repr(rate).encode())
    return rate


_best_once = cache(_best_today)
