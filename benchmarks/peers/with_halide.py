"""Halide: each formula at its fixed sizes, scheduled by Adams2019 and by Mullapudi2016.

A function takes the inputs and returns the output. Halide lists the innermost index first.
An autoscheduler runs in a child process under a cap, and what it made, or why it failed, is kept.
"""

import ctypes
import functools
import hashlib
import inspect
import math
import multiprocessing
import os
import resource
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import halide as hl

from autotune.system.resources import usable_cores
from benchmarks.cases import Array, Case, Operand
from benchmarks.peers import RECIPROCAL, Call, Job, Version, functions

CAP_SECONDS = 40  # of processor time, so that a busy machine gets the same schedules
CAP_BYTES = 6 << 30

TARGET = hl.get_host_target().with_feature(hl.TargetFeature.NoAsserts)
TYPES = {"float": hl.Float, "int": hl.Int, "uint": hl.UInt}


def versions(job: Job) -> Iterator[Version]:
    # Told of a single core, Adams2019 picks far slower schedules even for one thread.
    cores = max(2, usable_cores())
    schedulers = {("Adams2019", cores), ("Adams2019", 16), ("Mullapudi2016", cores)}
    for function in functions("halide", job.case).values():
        note = RECIPROCAL if function in (blur, jacobi) else function.__doc__
        for scheduler, parallelism in sorted(schedulers):
            build = partial(_build, job, function, scheduler, parallelism)
            yield Version("Halide", f"{scheduler}, parallelism {parallelism}", build, note)


def _build(job: Job, function: Callable[..., Any], scheduler: str, parallelism: int) -> Call:
    folder = job.setup.cache / "halide" / f"{TARGET}-{metadata.version('halide')}"
    _load_runtime(folder)
    recipe = _digest(inspect.getsource(function), job.case.inputs, job.case.outputs)
    library = folder / f"{job.case.id}-{scheduler}-{parallelism}-{recipe}.so"
    failure = library.with_suffix(".failed")
    if not library.exists() and not failure.exists():
        arguments = (job.case, function, scheduler, parallelism, library)
        child = multiprocessing.get_context("spawn").Process(target=_compile, args=arguments)
        child.start()
        child.join()
        if child.exitcode == 1:
            raise RuntimeError("Halide refused the pipeline; its message is on standard error")
        if child.exitcode:
            failure.write_text(f"no schedule within {CAP_SECONDS} s and {CAP_BYTES >> 30} GiB")
    if failure.exists():
        raise RuntimeError(failure.read_text())
    buffers = [ctypes.byref(Buffer.of(array)) for array in job.inputs + job.outputs]
    entry = ctypes.CDLL(str(library)).pipeline
    entry.restype = None
    return partial(entry, *buffers)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@functools.cache
def _load_runtime(folder: Path) -> None:
    """All pipelines share one runtime, and so one thread pool."""
    library = folder / "runtime.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        hl.compile_standalone_runtime(str(library.with_suffix(".o")), TARGET)
        _link(library)
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def _link(library: Path) -> None:
    subprocess.run(["cc", "-shared", "-o", library, library.with_suffix(".o"), "-lm"], check=True)
    library.with_suffix(".o").unlink()


def _compile(
    case: Case, function: Callable[..., Any], scheduler: str, parallelism: int, library: Path
) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (CAP_SECONDS, CAP_SECONDS))
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    hl.load_plugin(str(next(Path(hl.install_dir()).glob(f"lib*/*_{scheduler.lower()}.*"))))
    inputs = [Input(operand) for operand in case.inputs]
    output = function(*inputs)
    shape = case.outputs[0].shape
    _fix_layout(output.output_buffer(), shape)
    output.set_estimates([hl.Range(0, extent) for extent in reversed(shape)])
    pipeline = hl.Pipeline(output)
    target = TARGET.with_feature(hl.TargetFeature.NoRuntime)
    target = target.with_feature(hl.TargetFeature.NoBoundsQuery)
    parameters = hl.AutoschedulerParams(scheduler, {"parallelism": str(parallelism)})
    try:
        pipeline.apply_autoscheduler(target, parameters)
    except MemoryError:
        os.abort()  # as the cap on time ends it
    pipeline.compile_to_object(str(library.with_suffix(".o")), inputs, "pipeline", target)
    _link(library)


def _fix_layout(buffer: Any, shape: tuple[int, ...]) -> None:
    stride = 1
    for axis, extent in enumerate(reversed(shape)):
        buffer.dim(axis).set_bounds(0, extent).set_stride(stride).set_estimate(0, extent)
        stride *= extent


class Input(hl.ImageParam):
    def __init__(self, operand: Operand) -> None:
        kind = operand.dtype.rstrip("0123456789")
        element = TYPES[kind](int(operand.dtype.removeprefix(kind)))
        super().__init__(element, len(operand.shape), operand.name)
        _fix_layout(self, operand.shape)
        self.shape = operand.shape  # outermost first, as in NumPy


class Buffer(ctypes.Structure):
    """Halide's `halide_buffer_t`."""

    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.POINTER(ctypes.c_int32)),  # min, extent, stride and flags of each
        ("padding", ctypes.c_void_p),
    )

    @staticmethod
    def of(array: Array) -> "Buffer":
        dim: list[int] = []
        for extent, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
            dim += [0, extent, stride // array.itemsize, 0]
        return Buffer(
            host=array.ctypes.data,
            type_code="iuf".index(array.dtype.kind),
            type_bits=8 * array.itemsize,
            type_lanes=1,
            dimensions=array.ndim,
            dim=(ctypes.c_int32 * len(dim))(*dim),
        )


x, y, z, w = (hl.Var(name) for name in "xyzw")


def _over(*extents: int) -> Any:
    return hl.RDom([hl.Range(0, extent) for extent in extents])


def _stage(indices: list[Any], value: Any) -> Any:
    stage = hl.Func()
    stage[indices] = value
    return stage


def _sum(indices: list[Any], term: Any) -> Any:
    stage = _stage(indices, hl.cast((term + 0).type(), 0))  # a bare read has no type()
    stage[indices] += term
    return stage


def _extreme(indices: list[Any], pick: Callable[[Any, Any], Any], term: Any) -> Any:
    stage = _stage(indices, hl.f32(math.inf if pick is hl.min else -math.inf))
    stage[indices] = pick(stage[indices], term)
    return stage


def _output(indices: list[Any], reduction: Any) -> Any:
    """A stage of its own after a reduction lets the scheduler accumulate in registers."""
    return _stage(indices, reduction[indices])


def gemm(a: Input, b: Input) -> Any:
    k = _over(b.shape[0]).x
    return _output([x, y], _sum([x, y], a[k, y] * b[x, k]))


gemm_f64 = gemm


def gemm_int8(a: Input, b: Input) -> Any:
    k = _over(b.shape[0]).x
    return _output([x, y], _sum([x, y], hl.i32(a[k, y]) * hl.i32(b[x, k])))


def bmm(a: Input, b: Input) -> Any:
    k = _over(b.shape[1]).x
    return _output([x, y, z], _sum([x, y, z], a[k, y, z] * b[x, k, z]))


def gemv(a: Input, vector: Input) -> Any:
    k = _over(vector.shape[0]).x
    return _output([x], _sum([x], a[k, x] * vector[k]))


def dense_relu(a: Input, b: Input, bias: Input) -> Any:
    k = _over(b.shape[0]).x
    return _stage([x, y], hl.max(_sum([x, y], a[k, y] * b[x, k])[x, y] + bias[x], 0))


def conv_nhwc(image: Input, f: Input) -> Any:
    padded = _pad(image, axes=(1, 2))
    r = _over(f.shape[2], 3, 3)
    term = padded[r.x, y + r.y - 1, z + r.z - 1, w] * f[x, r.x, r.y, r.z]
    return _output([x, y, z, w], _sum([x, y, z, w], term))


def conv_nchw(image: Input, f: Input) -> Any:
    padded = _pad(image, axes=(0, 1))
    r = _over(3, 3, f.shape[1])
    term = padded[x + r.x - 1, y + r.y - 1, r.z, w] * f[r.x, r.y, r.z, z]
    return _output([x, y, z, w], _sum([x, y, z, w], term))


def depthwise(image: Input, f: Input) -> Any:
    padded = _pad(image, axes=(1, 2))
    terms = [padded[x, y + s - 1, z + r - 1, w] * f[x, s, r] for r in range(3) for s in range(3)]
    return _stage([x, y, z, w], sum(terms[1:], terms[0]))


def _pad(image: Input, axes: tuple[int, ...]) -> Any:
    bounds = [
        hl.Range(0, extent) if axis in axes else hl.Range(hl.Expr(), hl.Expr())
        for axis, extent in enumerate(reversed(image.shape))
    ]
    return hl.BoundaryConditions.constant_exterior(image, hl.f32(0), bounds)


def softmax(a: Input) -> Any:
    j = _over(a.shape[1]).x
    top = _extreme([y], hl.max, a[j, y])
    e = _stage([x, y], hl.exp(a[x, y] - top[y]))
    return _stage([x, y], e[x, y] / _sum([y], e[j, y])[y])


def layernorm(a: Input, gain: Input, bias: Input) -> Any:
    width = a.shape[1]
    j = _over(width).x
    mean = _stage([y], _sum([y], a[j, y])[y] / width)
    squares = _sum([y], (a[j, y] - mean[y]) * (a[j, y] - mean[y]))
    scale = _stage([y], 1 / hl.sqrt(squares[y] / width + hl.f32(1e-5)))
    return _stage([x, y], (a[x, y] - mean[y]) * scale[y] * gain[x] + bias[x])


def gelu(a: Input) -> Any:
    """computes the equal form x / (1 + exp(-2u))"""
    v = a[x, y]
    inner = hl.f32(math.sqrt(2 / math.pi)) * (v + hl.f32(0.044715) * v * v * v)
    return _stage([x, y], v / (1 + hl.exp(-2 * inner)))


def attention(q: Input, k: Input, v: Input) -> Any:
    _, tokens, depth = q.shape
    d, j = _over(depth).x, _over(tokens).x
    dot = _sum([x, y, z], q[d, y, z] * k[d, x, z])
    score = _stage([x, y, z], dot[x, y, z] / hl.f32(math.sqrt(depth)))
    top = _extreme([y, z], hl.max, score[j, y, z])
    e = _stage([x, y, z], hl.exp(score[x, y, z] - top[y, z]))
    mixed = _sum([x, y, z], e[j, y, z] * v[x, j, z])
    return _stage([x, y, z], mixed[x, y, z] / _sum([y, z], e[j, y, z])[y, z])


def blur(image: Input) -> Any:
    row = _stage([x, y], (image[x, y] + image[x + 1, y] + image[x + 2, y]) / 3)
    return _stage([x, y], (row[x, y] + row[x, y + 1] + row[x, y + 2]) / 3)


def jacobi(u: Input) -> Any:
    along_z = u[x + 1, y + 1, z + 1] + u[x + 1, y + 1, z] + u[x + 1, y + 1, z + 2]
    along_y = along_z + u[x + 1, y, z + 1] + u[x + 1, y + 2, z + 1]
    return _stage([x, y, z], (along_y + u[x, y + 1, z + 1] + u[x + 2, y + 1, z + 1]) / 7)


def broadcast_add(a: Input, b: Input) -> Any:
    return _stage([x, y, z, w], a[x, y, z, w] + b[x, y, 0, w])


def transpose(a: Input) -> Any:
    return _stage([x, y], a[y, x])


def total(a: Input) -> Any:
    # The autoschedulers never split a reduction, so the formula does: 16 parts of 64 lanes.
    steps = a.shape[0] // (16 * 64)
    step, part = _over(steps).x, _over(64, 16)
    partial_sums = _sum([x, y], a[(y * steps + step) * 64 + x])
    return _sum([], partial_sums[part.x, part.y])


def distances(p: Input, q: Input) -> Any:
    k = _over(p.shape[1]).x
    return _output([x, y], _sum([x, y], (p[k, y] - q[k, x]) * (p[k, y] - q[k, x])))


def minplus(a: Input, b: Input) -> Any:
    k = _over(b.shape[0]).x
    return _output([x, y], _extreme([x, y], hl.min, a[k, y] + b[x, k]))
