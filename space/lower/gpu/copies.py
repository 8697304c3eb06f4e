"""Cooperative fetching: how threads load a `cache_read`, and its layout in shared memory."""

from dataclasses import replace
from math import gcd, prod

from space.gpu import VECTOR_BYTES
from space.ir.expr import loads
from space.ir.index import flattened
from space.ir.types import size_of
from space.lower.copy_loops import source_strides
from space.lower.layout import Digit, Layout, plain_layout
from space.lower.placed import Reads
from space.lower.region import Region
from space.schedule.nest import Fuse, Nest, Split, StagePlan

MOST_UNROLLED_TURNS = 16  # loads that one thread has in flight


def cooperative(nest: Nest, plan: StagePlan, box: Region, threads: int) -> StagePlan:
    """Neighbouring threads load neighbouring vectors of the source, turn by turn."""
    if not plan.order:
        return plan
    dims, name = _source_order(nest, plan, box), plan.stage.name
    loops = [plan.stage.axes[dim].name for dim in dims]
    width = _aligned_width(nest, plan, box, dims[-1])
    vectors, lane, turn, thread = (f"{name}:{word}" for word in ("vec", "lane", "turn", "thread"))
    plan = replace(plan, order=tuple(loops)).split(Split(loops[-1], vectors, lane, width))
    for count, outer in enumerate(reversed(loops[:-1])):
        plan, vectors = plan.fuse(Fuse(outer, vectors, f"{name}:{count}")), f"{name}:{count}"
    plan = plan.split(Split(vectors, turn, thread, threads))
    plan = plan.mark(thread, "thread").mark(lane, "vector")
    if plan.at is None:
        return plan.mark(turn, "block")
    if prod(box.shape) <= MOST_UNROLLED_TURNS * threads * width:
        plan = plan.mark(turn, "unrolled")
    return replace(plan, order=(thread, turn, lane))


def shared_layout(nest: Nest, plan: StagePlan, box: Region, reads: Reads) -> Layout:
    """Neighbouring threads read neighbouring elements, and so different banks."""
    digits = [_with_room(digit, box, reads) for digit in plain_layout(box.shape)]
    if plan.copy == "packed":
        digits.sort(key=lambda digit: _innermost_thread(digit, reads))
    if len(digits) < 2:
        return tuple(digits)
    # Rows stay aligned for a reduction, which reads them often and by the vector.
    reused = any(reader.plan.stage.reduction for reader, _ in reads)
    unit = VECTOR_BYTES // size_of(plan.stage.body.type) if reused else 1
    pitch = -(-digits[-1].size // unit) * unit
    if digits[-1].dim != _source_order(nest, plan, box)[-1]:
        pitch += unit  # it is written by columns, which would otherwise fall into one bank
    return (*digits[:-1], replace(digits[-1], size=pitch))


def _with_room(digit: Digit, box: Region, reads: Reads) -> Digit:
    """Room for the part of a tile that overhangs a small tensor, so that it needs no guards."""
    size = digit.size
    for reader, load in reads:
        size = max(size, reader.unguarded.bounds(box.relative(load.indices)[digit.dim])[1] + 1)
    return replace(digit, size=size) if size <= 2 * digit.size else digit


def _innermost_thread(digit: Digit, reads: Reads) -> int:
    depths = [
        depth
        for reader, load in reads
        for depth, loop in enumerate(reader.path)
        if loop.kind == "thread" and loop.name in load.indices[digit.dim].variables()
    ]
    return max(depths, default=-1)


def _source_order(nest: Nest, plan: StagePlan, box: Region) -> list[int]:
    strides = source_strides(nest, plan)
    return sorted(range(len(strides)), key=lambda dim: (box.shape[dim] > 1, -abs(strides[dim])))


def _aligned_width(nest: Nest, plan: StagePlan, box: Region, along: int) -> int:
    """The most elements that one load can take, wherever the box is."""
    load, strides = next(iter(loads(plan.stage.body)), None), source_strides(nest, plan)
    if load is None or len(load.indices) != len(strides) or load.border or strides[along] != 1:
        return 1
    starts = {axis.name: start for axis, start in zip(plan.stage.axes, box.starts, strict=True)}
    corner = flattened(load.indices, strides).substitute(starts)
    rows = [stride for dim, stride in enumerate(strides) if dim != along and box.shape[dim] > 1]
    steps = [corner.const, *[c for _, c in corner.terms], box.shape[along], *rows]
    return gcd(VECTOR_BYTES // size_of(load.type), *steps)
