"""This machine's compute and memory limits, measured when first needed and kept for the day."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from math import prod

from autotune.compiler.target import host_cpu, machine_key
from autotune.explain.probes import bandwidth, peak
from autotune.runtime import code_cache
from space.ir.expr import TYPE_BYTES, is_float, loads
from space.ir.program import Program, Workload

LEAST_FOOTPRINT = 8 << 10  # less would time the loop's overhead
MOST_FOOTPRINT = 256 << 20  # stands for main memory


@dataclass(frozen=True)
class Limits:
    operations_per_s: float  # of `dtype`: multiply-adds at two operations each, or integer adds
    bytes_per_s: float  # read and written, in a `traffic` that goes over `footprint` bytes
    dtype: str
    traffic: str
    footprint: int


def machine_limits(
    threads: int,
    dtype: str = "float32",
    footprint: int = MOST_FOOTPRINT,
    traffic: str = "copy",
    again: bool = False,
) -> Limits:
    """With `again`, measure even what is cached, and keep the better of the two.

    The footprint is rounded down to a power of two, so that workloads share measurements.
    """
    footprint = 1 << min(max(footprint, LEAST_FOOTPRINT), MOST_FOOTPRINT).bit_length() - 1
    step, operations = ("multiply-add", 2) if is_float(dtype) else ("integer add", 1)
    return Limits(
        operations * _cached(peak, (step, dtype, threads), again),
        _cached(bandwidth, (traffic, footprint, threads), again),
        dtype,
        traffic,
        footprint,
    )


def workload_limits(workload: Workload, again: bool = False) -> Limits:
    """The limits for a workload's type and threads, in the level of cache that its arrays fit."""
    read, written = moved_bytes(workload)
    dtype = _working_type(workload.program)
    return machine_limits(workload.threads, dtype, read + written, traffic_of(read, written), again)


def moved_bytes(workload: Workload) -> tuple[int, int]:
    """The bytes that a call has to read, and to write. A broadcast axis counts once."""

    def distinct(name: str) -> int:
        tensor = workload.program.tensors[name]
        axes = zip(tensor.shape, workload.strides_of(tensor), strict=True)
        return prod(n if stride else min(n, 1) for n, stride in axes) * TYPE_BYTES[tensor.type]

    program = workload.program
    return sum(map(distinct, program.inputs)), sum(map(distinct, program.outputs))


def traffic_of(read: int, written: int) -> str:
    return "copy" if 8 * written > read else "read"


def _working_type(program: Program) -> str:
    """That of the stage with most iterations. Integers count in the narrowest that it reads."""
    body = max(program.stages, key=lambda stage: prod(stage.extents.values())).body
    if is_float(body.type):
        return body.type
    return min([body.type, *[load.type for load in loads(body)]], key=TYPE_BYTES.__getitem__)


def _cached(probe: Callable[..., float], arguments: tuple[object, ...], again: bool) -> float:
    """The date is in the key so that a measurement made beside a busy neighbour does not last."""
    key = repr((probe.__name__, arguments, machine_key(host_cpu()), date.today()))
    rate = float(code_cache.read(key) or 0)
    if again or not rate:
        rate = max(rate, probe(*arguments))
        code_cache.write(key, repr(rate).encode())
    return rate
