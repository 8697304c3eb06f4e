"""Bounds inference: the region, loops and layout that each stage gets where it is computed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import prod

from space.analysis.domain import greatest
from space.analysis.ranges import Ranges
from space.errors import ScheduleError
from space.ir import triangles
from space.ir.borders import expand_borders
from space.ir.expr import MATH, Expr, Load, Op, children, loads, map_indices, walk
from space.ir.index import Index, atom_variables, constant, variable
from space.ir.loops import INTERLEAVED, TILE_KINDS, Kind, instructions
from space.ir.program import Axis
from space.ir.types import size_of
from space.lower.copy_loops import copy_loops, source_strides
from space.lower.layout import Layout, packed_layout, plain_layout
from space.lower.partition import check_updates, partition_box
from space.lower.placed import Loop, Placed, Reads
from space.lower.region import Access, Region, region
from space.lower.time_tiles import Tiling
from space.lower.windows import with_window
from space.schedule.extents import Unfolded, unfold
from space.schedule.nest import Fuse, Nest, Split, StagePlan

MOST_UNROLLED_VECTORS = 16  # a longer vectorized loop stays a loop, of one vector a turn
MOST_GUARDED = 16  # turns of a loop with a run-time end that are unrolled; more stay a loop
MOST_INSTRUCTIONS = 20_000  # in one stage once unrolled: seconds of compiling


# The layout of a stage's box, and the stage with a copy's own loops.
Fit = Callable[[Nest, StagePlan, tuple[Loop, ...], Region, Reads], tuple[StagePlan, Layout]]


def _fit(
    nest: Nest, plan: StagePlan, around: tuple[Loop, ...], box: Region, reads: Reads
) -> tuple[StagePlan, Layout]:
    accesses = [reader.access(load.indices) for reader, load in reads]
    is_packed = plan.copy == "packed" or (plan.packed and plan.stage.tensor not in nest.whole)
    if is_packed and not plan.at and nest.constant_sources().get(plan.stage.tensor):
        accesses = [_by_panels(reader, load) for reader, load in reads]
    layout = packed_layout(box, accesses) if is_packed else plain_layout(box.shape)
    if plan.copy and is_unscheduled(nest, plan):
        shared = not _parallel(around) and any(_parallel(reader.path) for reader, _ in reads)
        threads = nest.workload.threads if shared else 1
        plan = copy_loops(plan, box, layout, source_strides(nest, plan), threads)
    return plan, layout


def _by_panels(reader: Placed, load: Load) -> Access:
    """The read with its loops over panels outermost, so that blocks do not change the layout."""
    lanes = {loop.name for loop in reader.loops if loop.kind == "vector"}
    along = {name for i in load.indices if i.variables() & lanes for name in i.variables()}

    def is_within_panel(loop: Loop) -> bool:
        is_beside = loop.kind == "unrolled" and loop.name in along and not loop.cut_from
        return loop.reduced or (loop.kind in TILE_KINDS and not is_beside)

    order = [loop.name for loop in sorted(reader.path, key=is_within_panel)]
    return replace(reader.access(load.indices), loops=tuple(order))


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
        is_swept = nest.time_tiles and plan.at is None
        box = region(accesses, () if tensor.name in whole or is_swept else outer, tensor.dims)
        if plan.at and plan.beside is not None:
            host = next(stage for stage in placed if around[-1] in stage.loops)
            box = partition_box(nest, plan, host, around, reads[tensor.name])
        plan, layout = fit(nest, plan, around, box, reads[tensor.name])
        stage = _place(nest, plan, around, box, layout, vector_bytes)
        _check(nest, stage)
        stage = with_window(nest, stage, placed) if plan.slides else stage
        placed.append(stage)
        for load in dict.fromkeys(loads(stage.body)):
            reads[load.tensor].append((stage, load))
    for tensor_name in sorted(program.overwritten):
        check_updates(nest, placed[::-1], tensor_name)
    for request in nest.prefetches:
        if request.of not in [loop.name for loop in _host_loops(nest, request.at, placed)]:
            raise ScheduleError(f"{nest.spell(request.at)} is not in {nest.spell(request.of)}.")
    Tiling.of(nest, placed[::-1])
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
        return (
            (Loop(time.name, max(1, time.extent), "serial", False, actual=time.actual),)
            if time
            else ()
        )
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
    sides = zip(stage.axes, box.shape, box.dims, strict=True)
    axes = [Axis(a.name, size, dim if dim.terms else None) for a, size, dim in sides] + [
        *stage.reduced
    ]
    unfolded = unfold(plan, axes)
    for name, kind in plan.kinds.items():
        if (
            kind in ("unrolled", "dot")
            and name in unfolded.actual
            and unfolded.extents[name] > MOST_GUARDED
        ):
            plan = plan.mark(name, "serial")
    cut_from: dict[str, str] = {}
    if vector := plan.loop_of("vector"):
        plan = _cut(plan, vector, unfolded.extents[vector], _span_of(plan, vector_bytes))
        cut_from = {name: vector for name in plan.order if name not in unfolded.extents}
        unfolded = unfold(plan, axes)
    loops = tuple([_loop(plan, name, unfolded, cut_from.get(name)) for name in plan.order])
    ranges = Ranges.of({loop.name: loop.extent for loop in around + loops})
    for loop in around + loops:
        ranges = ranges.within(loop.name, Index(), loop.actual) if loop.actual else ranges
    values = {axis.name: ranges.simplify(unfolded.values[axis.name]) for axis in axes}
    overshot = [loop for loop in loops if loop.stop != unfolded.stop(loop.name)]
    ends = [(loop.reduced, unfolded.stop(loop.name) - 1 - variable(loop.name)) for loop in overshot]
    guards = unfolded.guards + [end for reduced, end in ends if not reduced]
    for axis, start, size in zip(stage.axes, box.starts, box.dims, strict=True):
        values[axis.name] += start
        if not ranges.decide(start):
            guards.append(values[axis.name])
        if not ranges.decide(axis.stop - start - size):
            guards.append(axis.stop - 1 - values[axis.name])
    guards = _with_implied([ranges.simplify(guard) for guard in guards], loops, ranges)
    needed = [ranges.simplify(test.substitute(values)) for test in plan.needed]
    guards += _for_whole_tiles(needed, loops, ranges)
    skips, body = triangles.term_guards(expand_borders(stage.body, nest.tensors), stage.reduction)
    term_guards = unfolded.term_guards + [end for reduced, end in ends if reduced]
    term_guards += [guard.substitute(values) for guard in plan.guards + skips]
    term_guards = _with_implied(list(map(ranges.simplify, term_guards)), loops, ranges)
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


def _loop(plan: StagePlan, name: str, unfolded: Unfolded, cut_from: str | None) -> Loop:
    """A tile's loop runs to its capacity, and a reduction's at least once, under a guard."""
    kind, actual = plan.kinds.get(name, "serial"), unfolded.actual.get(name)
    if kind in TILE_KINDS:
        actual = None
    elif actual and name in plan.reduced:
        actual = greatest([actual, constant(1)])  # its first turn starts the result
    digits, pending = [], [name]
    fused = {r.loop: (r.outer, r.inner) for r in plan.relations if isinstance(r, Fuse)}
    for each in pending:
        pending += fused.get(each, ())
        if each not in fused and unfolded.extents[each] > 1:
            digits.append((unfolded.values[each], unfolded.stop(each)))
    return Loop(
        name, unfolded.extents[name], kind, name in plan.reduced, cut_from, actual, tuple(digits)
    )


def _with_implied(guards: list[Index], loops: Sequence[Loop], ranges: Ranges) -> list[Index]:
    """Each loop also tests a run-time guard at its best, so that it ends where its work does.

    for io in range(4):                      for io in range(4):
        for ii in range(8):            ->        if 8 * io < N:
            if 8 * io + ii < N: ...                  for ii in range(8): ...
    """
    found = []
    for guard in guards:
        found.append(guard)
        for loop in reversed(loops) if guard.sizes() else ():
            moving = Index(tuple([t for t in guard.terms if loop.name in atom_variables(t[0])]))
            if moving.terms:
                guard = guard - moving + ranges.bounds(moving)[1]
                if guard.variables() & {each.name for each in loops} and not ranges.decide(guard):
                    found.append(guard)
    return found if found == guards else list(dict.fromkeys(found))


def _for_whole_tiles(tests: list[Index], loops: Sequence[Loop], ranges: Ranges) -> list[Index]:
    """Guards by which each serial loop skips the turns in which no element passes a test."""
    found = []
    for test in tests:
        for loop in reversed(loops):
            if moving := tuple([t for t in test.terms if loop.name in atom_variables(t[0])]):
                found += [] if _has_tile(test, loops) else [test]
                test = test - Index(moving) + ranges.bounds(Index(moving))[1]
        found.append(test)
    return [test for test in found if not ranges.decide(test)]


def _has_tile(test: Index, loops: Sequence[Loop]) -> bool:
    return any(loop.kind in TILE_KINDS and loop.name in test.variables() for loop in loops)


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
