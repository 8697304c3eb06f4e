"""Bounds inference: the region, loops and layout that each stage gets where it is computed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import prod

from space.analysis.ranges import Ranges
from space.errors import ScheduleError
from space.ir.borders import expand_borders
from space.ir.expr import MATH, Expr, Op, Where, children, identity, loads, map_indices, walk
from space.ir.loops import INTERLEAVED, TILE_KINDS, Kind, instructions
from space.ir.types import size_of
from space.lower.copy_loops import copy_loops, source_strides
from space.lower.layout import Layout, packed_layout, plain_layout
from space.lower.partition import check_updates, partition_box
from space.lower.placed import Loop, Placed, Reads
from space.lower.region import Region, region
from space.schedule.extents import unfold
from space.schedule.nest import Nest, Split, StagePlan

MOST_UNROLLED_VECTORS = 16  # a longer vectorized loop stays a loop, of one vector a turn
MOST_INSTRUCTIONS = 20_000  # in one stage once unrolled: seconds of compiling


# The layout of a stage's box, and the stage with a copy's own loops.
Fit = Callable[[Nest, StagePlan, tuple[Loop, ...], Region, Reads], tuple[StagePlan, Layout]]


def _fit(
    nest: Nest, plan: StagePlan, around: tuple[Loop, ...], box: Region, reads: Reads
) -> tuple[StagePlan, Layout]:
    accesses = [reader.access(load.indices) for reader, load in reads]
    layout = packed_layout(box, accesses) if plan.copy == "packed" else plain_layout(box.shape)
    if plan.copy and is_unscheduled(nest, plan):
        shared = not _parallel(around) and any(_parallel(reader.path) for reader, _ in reads)
        threads = nest.workload.threads if shared else 1
        plan = copy_loops(plan, layout, source_strides(nest, plan), threads)
    return plan, layout


def place(
    nest: Nest, vector_bytes: int, fit: Fit = _fit, for_all: Collection[str] = ()
) -> list[Placed]:
    """Place readers first, since they decide how much their producers compute.

    On a GPU, the stages in `for_all` compute what all the threads around them read.
    """
    program, whole = nest.workload.program, nest.whole
    placed: list[Placed] = []
    reads: dict[str, Reads] = defaultdict(list)
    for plan in reversed(nest.plans):
        tensor = nest.tensors[plan.stage.tensor]
        around = _around(nest, plan, placed, reads[tensor.name])
        accesses = [reader.access(load.indices) for reader, load in reads[tensor.name]]
        outer = {a.name for a in around if a.kind != "thread" or plan.stage.name not in for_all}
        box = region(accesses, () if tensor.name in whole else outer, tensor.shape)
        if plan.at and plan.beside is not None:
            host = next(stage for stage in placed if around[-1] in stage.loops)
            box = partition_box(nest, plan, host, around, reads[tensor.name])
        plan, layout = fit(nest, plan, around, box, reads[tensor.name])
        stage = _place(nest, plan, around, box, layout, vector_bytes)
        _check(nest, stage)
        placed.append(stage)
        for load in dict.fromkeys(loads(stage.body)):
            reads[load.tensor].append((stage, load))
    for tensor_name in sorted(program.overwritten):
        check_updates(nest, placed[::-1], tensor_name)
    for request in nest.prefetches:
        if request.of not in [loop.name for loop in _host_loops(nest, request.at, placed)]:
            raise ScheduleError(f"{nest.spell(request.at)} is not in {nest.spell(request.of)}.")
    return placed[::-1]


def lanes_of(body: Expr, vector_bytes: int) -> int:
    return vector_bytes // _widest(body)


def _widest(expr: Expr) -> int:
    """Bytes. A gather's indices do not count, since often all lanes share them."""
    is_gather = isinstance(expr, Op) and expr.name == "gather"
    return max([size_of(expr.type), *map(_widest, () if is_gather else children(expr))])


def _span_of(plan: StagePlan, vector_bytes: int) -> int:
    """How many iterations to emit as one value.

    LLVM takes a long value's machine vectors through each operation in turn, which lets the CPU
    overlap their chains of dependent instructions. With little arithmetic there is no need.
    """
    body = plan.stage.body
    heavy = any(isinstance(node, Op) and node.name in (*MATH, "div_fma") for node in walk(body))
    return lanes_of(body, vector_bytes) * (INTERLEAVED if heavy and not plan.loop_of("dot") else 1)


def is_unscheduled(nest: Nest, plan: StagePlan) -> bool:
    """Whether no step has changed the stage's loops, or placed anything in them."""
    plain = plan.order == tuple(plan.stage.extents) and not plan.kinds and not plan.accumulator
    return plain and not any(map(nest.hosts, plan.order))


def _parallel(loops: Sequence[Loop]) -> list[str]:
    return [loop.name for loop in loops if loop.kind == "parallel"]


def _host_loops(nest: Nest, at: str, placed: list[Placed]) -> tuple[Loop, ...]:
    """The loops down to and including `at`."""
    if nest.owner(at).kinds.get(at) in ("vector", "dot"):
        raise ScheduleError(
            f"{nest.spell(at)} is vectorized, so nothing can be placed in it. Use a loop outside."
        )
    for host in placed:
        for depth, loop in enumerate(host.path):
            if loop.name == at:
                return host.path[: depth + 1]
    raise ScheduleError(f"{nest.spell(at)} runs before what is placed in it.")


def _around(nest: Nest, plan: StagePlan, placed: list[Placed], reads: Reads) -> tuple[Loop, ...]:
    if plan.at is None:
        time = plan.stage.time
        return (Loop(time.name, max(1, time.extent), "serial", False),) if time else ()
    around = _host_loops(nest, plan.at, placed)
    nest.refuse_crossing(plan, nest.owner(plan.at))
    for reader, _ in reads if plan.beside is None else ():
        if around[-1] not in reader.path:
            shared = set.intersection(*[set(other.path) for other, _ in reads])
            shared = {a for a in shared if a.kind != "vector" and not nest.is_time(a.name)}
            legal = [nest.spell(a.name) for a in reader.path if a in shared]
            raise ScheduleError(
                f"{reader.plan.stage.name} reads {plan.stage.name} outside {nest.spell(plan.at)}. "
                + (f"Choose from {', '.join(legal)}." if legal else "Compute it there as well.")
            )
    return around


def _place(
    nest: Nest,
    plan: StagePlan,
    around: tuple[Loop, ...],
    box: Region,
    layout: Layout,
    vector_bytes: int,
) -> Placed:
    stage = plan.stage
    axes = stage.extents | {a.name: size for a, size in zip(stage.axes, box.shape, strict=True)}
    unfolded = unfold(plan, axes)
    cut_from: dict[str, str] = {}
    if vector := plan.loop_of("vector"):
        plan = _cut(plan, vector, unfolded.extents[vector], _span_of(plan, vector_bytes))
        cut_from = {name: vector for name in plan.order if name not in unfolded.extents}
        unfolded = unfold(plan, axes)
    kinds = {name: plan.kinds.get(name, "serial") for name in plan.order}
    loops = tuple(
        Loop(name, unfolded.extents[name], kind, name in plan.reduced, cut_from.get(name))
        for name, kind in kinds.items()
    )
    ranges = Ranges.of({loop.name: loop.extent for loop in around + loops})
    values = {name: ranges.simplify(unfolded.values[name]) for name in axes}
    guards = list(unfolded.guards)
    for axis, start, size in zip(stage.axes, box.starts, box.shape, strict=True):
        values[axis.name] += start
        low, high = ranges.bounds(start)
        if low < 0:
            guards.append(values[axis.name])
        if high + size > axis.extent:
            guards.append(-values[axis.name] + (axis.extent - 1))
    guards = [ranges.simplify(guard) for guard in guards]
    body, skips = expand_borders(stage.body, nest.tensors), plan.guards
    while stage.reduction and isinstance(body, Where):
        if body.otherwise != identity(stage.reduction, body.type):
            break
        skips += body.conditions  # a term that changes nothing is skipped
        body = body.then
    term_guards = [
        ranges.simplify(guard)
        for guard in unfolded.term_guards + [guard.substitute(values) for guard in skips]
    ]
    body = map_indices(body, lambda index: ranges.simplify(index.substitute(values)))
    target = tuple([values[axis.name] for axis in stage.axes])
    inside = ranges.assume(guards + term_guards)
    return Placed(
        plan,
        around,
        loops,
        box,
        layout,
        values,
        target,
        body,
        tuple(guards),
        tuple(term_guards),
        inside,
    )


def _cut(plan: StagePlan, vector: str, extent: int, lanes: int) -> StagePlan:
    """Strip-mine a vectorized loop into the machine's own vectors, and move it innermost."""
    last = [vector, *filter(None, [plan.loop_of("dot")])]
    plan = replace(plan, order=(*[loop for loop in plan.order if loop not in last], *last))
    if extent <= lanes:
        return plan
    outer, inner = f"{vector}:vec", f"{vector}:lane"  # no user's name has a colon
    kind: Kind = "unrolled" if extent <= lanes * MOST_UNROLLED_VECTORS else "serial"
    plan = plan.split(Split(vector, outer, inner, lanes))
    return plan.mark(vector, "serial").mark(outer, kind).mark(inner, "vector")


def _check(nest: Nest, stage: Placed) -> None:
    if len(parallel := _parallel(stage.path)) > 1:
        outer, inner = map(nest.spell, parallel[:2])
        raise ScheduleError(f"{inner} is inside {outer}, and both are parallel. Fuse or drop one.")
    accumulator = stage.plan.accumulator
    if accumulator and accumulator.at:
        _host_loops(nest, accumulator.at, [stage])
    copies = prod([a.extent for a in stage.path if a.kind in TILE_KINDS and a.kind != "vector"])
    if copies > 1 and copies * (2 + instructions(stage.body)) > MOST_INSTRUCTIONS:
        raise ScheduleError(
            f"{stage.plan.stage.name} would be written out {copies:,} times and take over "
            f"{MOST_INSTRUCTIONS:,} instructions. Split the loop and unroll a part."
        )
