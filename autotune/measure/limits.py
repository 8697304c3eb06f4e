"""This machine's compute and memory limits, which are the best that were measured today."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cache
from math import inf, prod

from autotune.compiler.target import host_cpu, machine_key
from autotune.measure.probes import Streams, bandwidth, peak
from autotune.runtime import code_cache
from space.ir.expr import Op, loads, variables, walk
from space.ir.program import Program, Stage, Workload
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
    return _limits(workload, _best_today if again else _best_once)


def least_seconds(workload: Workload) -> float:
    """The time of a call that runs at the limits. Those that were measured today will do."""
    limits = _limits(workload, _known_today)
    compute_s = workload.operations / limits.operations_per_s
    return max(compute_s, sum(moved_bytes(workload)) / limits.bytes_per_s)


def _limits(workload: Workload, best: Callable[..., float]) -> Limits:
    (read, written), threads = moved_bytes(workload), workload.threads
    dtype = _working_type(workload.program)
    footprint = 1 << min(max(read + written, LEAST_FOOTPRINT), MOST_FOOTPRINT).bit_length() - 1
    steps = _steps(workload.program, dtype)
    return Limits(
        max(operations * best(peak, step, dtype, threads) for step, operations in steps.items()),
        best(bandwidth, streams_of(read, written), footprint, threads),
        dtype,
        traffic_of(read, written),
        footprint,
    )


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


def streams_of(read: int, written: int) -> tuple[Streams, ...]:
    """The mixes of reads and writes that lie on either side of a call's."""
    if 8 * written <= read:
        return (1, 0), (4, 0), (8, 0)
    if 1.25 * written < read:
        return (4, 0), (2, 1), (4, 2), (1, 1)
    if 1.25 * read < written:
        return (0, 1), (1, 2), (1, 1)
    return (1, 1), (4, 4)


def _working_type(program: Program) -> str:
    """That of the stage with most iterations. Integers count in the narrowest that it reads."""
    body = _main_stage(program).body
    if is_float(body.type):
        return computed_in(body.type)
    return min([body.type, *[computed_in(load.type) for load in loads(body)]], key=size_of)


def _main_stage(program: Program) -> Stage:
    return max(program.stages, key=lambda stage: prod(stage.domain.values()))


def _steps(program: Program, dtype: str) -> dict[str, int]:
    """The probes that may be fastest at its arithmetic, and the operations in a step of each."""
    if not is_float(dtype):
        # A dot-product instruction multiplies and adds each element, and is no faster than an add.
        return {"integer add": 2 if host_cpu().byte_dot and size_of(dtype) <= 2 else 1}
    stage = _main_stage(program)
    names = [node.name for node in walk(stage.body) if isinstance(node, Op)]
    if stage.reduction == "add" and [name for name in names if name != "cast"] == ["mul"]:
        return {"multiply-add": 2}
    return {"multiply-add": 2, "subtract, multiply-add": 3}  # some CPUs have adders besides


def _most_read(program: Program, tensor: str) -> int:
    """A slice or a diagonal reads fewer elements than its tensor has."""
    return sum(
        prod(stage.domain[name] for name in variables(load))
        for stage in program.stages
        for load in set(stage.reads.get(tensor, ()))
    )


def _best_today(probe: Callable[..., float], *arguments: object) -> float:
    """A busy machine only lowers a measurement, so an earlier one that was higher stands."""
    rate = max(float(code_cache.read(key := _key(probe, arguments)) or 0), probe(*arguments))
    code_cache.write(key, repr(rate).encode())
    return rate


_best_once = cache(_best_today)


def _known_today(probe: Callable[..., float], *arguments: object) -> float:
    return float(code_cache.read(_key(probe, arguments)) or 0) or _best_once(probe, *arguments)


def _key(probe: Callable[..., float], arguments: object) -> str:
    return repr((probe.__name__, arguments, machine_key(host_cpu()), date.today()))
