"""The steps that say where a stage is computed and how its result is stored."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

from space.errors import ScheduleError
from space.ir.borders import bordered
from space.ir.expr import Expr, Load, Op, children, map_loads, rewrite, substitute, walk
from space.ir.index import Index, variable
from space.ir.names import bare
from space.ir.program import Stage
from space.schedule.extents import unfold
from space.schedule.nest import Accumulator, Nest, PrefetchRequest, Split, StagePlan
from space.schedule.step import LoopName, Names, StageName, TensorName, step

LARGEST_EXPRESSION = 5000  # nodes; inlining a chain of stencils grows exponentially


@step()
def inline(nest: Nest, stage: StageName) -> Nest:
    """Compute a stage's elements where they are read, and store none.

    for i: T[i] = X[i] / 3
    for i: Y[i] = T[i] + T[i + 1]   ->   for i: Y[i] = X[i] / 3 + X[i + 1] / 3
    """
    plan = _intermediate(nest, stage)
    source = plan.stage
    if source.reduction:
        raise ScheduleError(f"{stage} is a reduction. Use compute_at to run it near its reader.")
    if plan.relations or plan.kinds or any(other.at in plan.order for other in nest.plans):
        raise ScheduleError(f"The loops of {stage} are in use. Inline it or schedule it, not both.")

    def element(indices: tuple[Index, ...]) -> Expr:
        value = source.body_at(indices)
        return Op("round", (value,), value.type) if isinstance(value, Op) else value

    def inlined(load: Load) -> Expr:
        dims = nest.tensors[source.tensor].dims
        return bordered(load, dims, element) if load.tensor == source.tensor else load

    for reader in nest.readers(source.tensor):
        nest.refuse_crossing(plan, reader)
        if any(load.indirect for load in reader.reads(source.tensor)):
            raise ScheduleError(f"{stage} is read at indices from data, so it has to be stored.")
        for between in nest.plans[nest.position(plan) + 1 : nest.position(reader)]:
            if between.stage.tensor in source.reads:
                raise ScheduleError(
                    f"{stage} reads {between.stage.tensor}, which is overwritten before "
                    f"{reader.stage.name} runs."
                )
        body = map_loads(reader.stage.body, inlined)
        if next(islice(walk(body), LARGEST_EXPRESSION, None), None):
            raise ScheduleError(
                f"{reader.stage.name} would have over {LARGEST_EXPRESSION} operations. "
                "Use compute_at."
            )
        nest = nest.updated(reader.with_body(body))
    return replace(nest, plans=tuple([other for other in nest.plans if other is not plan]))


@step()
def compute_at(nest: Nest, stage: StageName, at: LoopName | None = None) -> Nest:
    """In each iteration of a later stage's loop, compute the box that the iteration reads.

    for i in range(64): T[i] = ...          for io in range(8):
    for io in range(8):               ->        for i in range(9): T[i] = ...
        for ii in range(8): ...                 for ii in range(8): ... T[ii] + T[ii + 1]
    """
    if at is None:
        return nest.updated(replace(nest.plan(stage), at=None, beside=None, slides=False))
    plan, host = _intermediate(nest, stage), nest.owner(at)
    if nest.position(host) <= nest.position(plan):
        raise ScheduleError(
            f"{nest.spell(at)} is a loop of {host.stage.name}. "
            f"{stage} can only run in a loop of a stage that comes after it."
        )
    return nest.updated(replace(plan, at=at, beside=None, slides=False))


@step()
def slide(nest: Nest, stage: StageName, at: LoopName) -> Nest:
    """As `compute_at`, but keep the box's rows in a circular buffer and compute only the new ones.

    for i in range(64):                       for i in range(64):
        for k in range(3): T[k] = f(i + k)  ->    for k in range(2 if i else 0, 3):
        Y[i] = T[0] + T[2]                            T[(i + k) % 3] = f(i + k)
                                                  Y[i] = T[i % 3] + T[(i + 2) % 3]
    """
    nest = compute_at(nest, stage, at)
    return nest.updated(replace(nest.plan(stage), slides=True))


@step()
def cache_write(
    nest: Nest, stage: StageName, at: LoopName | None = None, resume: bool = True
) -> Nest:
    """Accumulate what one iteration of `at` writes in a tile of its own, and store it at the end.

    Where reduction loops lie outside `at`, the tile resumes from the partial result. With
    `resume=False` it starts afresh and is combined with that result: a sum in blocks.
    """
    plan = nest.plan(stage)
    if plan.accumulator:
        raise ScheduleError(f"{stage} already has a cache_write.")
    if at is not None and at not in plan.order:
        loops = ", ".join(map(nest.spell, plan.order))
        raise ScheduleError(f"{nest.spell(at)} is not a loop of {stage}. Choose from {loops}.")
    return nest.updated(replace(plan, accumulator=Accumulator(at, resume)))


@step(binds=1, must_bind=False)
def rfactor(nest: Nest, names: Names, loop: LoopName) -> Nest:
    """Keep one partial result per iteration of a reduction loop, and combine them afterwards.

    The new stage takes over the loops, with this one now free.

    for ko in range(4):               for ko in range(4):
        for ki in range(8):     ->        for ki in range(8): P[ko] += X[8 * ko + ki]
            S += X[8 * ko + ki]       for S.ko in range(4): S += P[S.ko]
    """
    plan = nest.owner(loop)
    stage = plan.stage
    if loop not in plan.reduced:
        raise ScheduleError(f"{nest.spell(loop)} is not reduced over, so it needs no rfactor.")
    if plan.guards or stage.role == "total":
        raise ScheduleError(f"{stage.name} comes from an rfactor. Split its loop further instead.")
    if plan.beside is not None:
        raise ScheduleError(f"{stage.name} runs with another stage. Move this line above that one.")
    if plan.kinds.get(loop) == "dot":
        raise ScheduleError(f"{nest.spell(loop)} is already summed inside each lane.")
    if plan.accumulator or any(other.at in plan.order for other in nest.plans) or nest.prefetches:
        raise ScheduleError("An earlier step is placed at a loop. Move this line above that one.")
    name = names[0] if names else f"{stage.name}.partial"
    partial = _partial(plan, loop, name)
    axes = tuple([replace(axis, name=bare(axis.name)) for axis in partial.stage.axes])
    place = -1 if plan.order[-1] == loop else 0
    if place:  # lanes take the innermost loop, so its results lie side by side
        axes = axes[1:] + axes[:1]
        moved = partial.stage.axes[1:] + partial.stage.axes[:1]
        partial = replace(partial, stage=replace(partial.stage, axes=moved))
    read = Load(name, tuple([variable(axis.name) for axis in axes]), stage.body.type)
    free = tuple([axis for axis in axes if axis != axes[place]])
    total = StagePlan.plain(
        replace(stage, axes=free, reduced=(axes[place],), body=read, role="total")
    )
    total = replace(total, at=plan.at, stream=plan.stream)
    return nest.updated(total).preceded(total, partial)


def _partial(plan: StagePlan, loop: str, name: str) -> StagePlan:
    """The stage under a new name, with its reduction loops for axes and `loop` first and free."""
    stage = plan.stage
    names = {axis: f"{name}.{bare(axis)}" for axis in stage.extents}

    def new(old: str) -> str:
        return names.get(old, old)

    loops = unfold(plan, stage.axes + stage.reduced)
    values = {axis.name: loops.values[axis.name] for axis in stage.reduced}
    fresh = {old: variable(new) for old, new in names.items()}
    reduced = [each for each in plan.order if each in plan.reduced and each != loop]
    partial = Stage(
        name,
        name,
        (loops.axis(loop, new(loop)), *[replace(a, name=new(a.name)) for a in stage.axes]),
        substitute(substitute(stage.body, values), fresh),
        stage.reduction,
        tuple([loops.axis(each, new(each)) for each in reduced]),
        stage.line,
        stage.time,
        "partial",
    )
    relations = [
        replace(r, loop=new(r.loop))
        if isinstance(r, Split)
        else replace(r, outer=new(r.outer), inner=new(r.inner))
        for r in plan.relations
        if r.loop not in plan.reduced
    ]
    return StagePlan(
        partial,
        tuple(map(new, plan.order)),
        frozenset(map(new, reduced)),
        tuple(relations),
        {new(each): kind for each, kind in plan.kinds.items()},
        plan.at,
        parts=new(loop),
        guards=tuple([guard.substitute(fresh) for guard in loops.term_guards]),
    )


@step()
def stream(nest: Nest, stage: StageName) -> Nest:
    """Write a stage's whole vectors straight to memory, without reading their lines first."""
    plan = nest.plan(stage)
    if plan.stage.tensor not in nest.workload.program.outputs:
        raise ScheduleError(f"{stage} is not an output, and its readers want it in cache.")
    return nest.updated(replace(plan, stream=True))


@step()
def align(nest: Nest, stage: StageName) -> Nest:
    """Start a stage's vectors where its rows' cache lines do, at the cost of one more iteration."""
    return nest.updated(replace(nest.plan(stage), aligned=True))


@step()
def shift_loads(nest: Nest, stage: StageName) -> Nest:
    """Make a vector that overlaps one already loaded from that one, by a shift in registers.

    Only vectors of a whole cache line are shifted, since nearly every load of one is split in two.
    """
    return nest.updated(replace(nest.plan(stage), shifts=True))


@step()
def pack(nest: Nest, stage: StageName) -> Nest:
    """Lay a stage out in the order in which its reader's loops read it, as a copy is."""
    return nest.updated(replace(_intermediate(nest, stage), packed=True))


@step()
def spare_divider(nest: Nest, stage: StageName) -> Nest:
    """Do half of the divisions by one number with a corrected reciprocal, to the same result."""
    plan = nest.plan(stage)

    def rule(node: Expr) -> Expr:
        divides = isinstance(node, Op) and node.name == "div"
        return Op("div_fma", children(node), node.type) if divides else node

    return nest.updated(plan.with_body(rewrite(plan.stage.body, rule)))


@step()
def prefetch(
    nest: Nest,
    tensor: TensorName,
    at: LoopName,
    ahead: int = 1,
    of: LoopName | None = None,
    over: int = 1,
) -> Nest:
    """In each iteration of `at`, start to fetch what it will touch `ahead` iterations later.

    Those are iterations of `of`, a loop further out, if it is given. Of a constant, it is the
    packed copy that is fetched, and if loops between the two read it again and again, the first
    `over` of those passes each fetch a share.
    """
    if tensor not in nest.workload.program.arguments and not nest.constant_sources().get(tensor):
        raise ScheduleError(f"{tensor} is not an argument, and only those can be prefetched.")
    if not 0 <= ahead <= 1 << 16:
        raise ScheduleError(f"ahead must be between 0 and {1 << 16}.")
    if not 1 <= over <= 1 << 16:
        raise ScheduleError(f"over must be between 1 and {1 << 16}.")
    request = PrefetchRequest(tensor, at, ahead, of or at, over)
    return replace(nest, prefetches=(*nest.prefetches, request))


def _intermediate(nest: Nest, stage: str) -> StagePlan:
    plan = nest.plan(stage)
    if plan.stage.tensor in nest.workload.program.outputs:
        raise ScheduleError(f"{stage} is an output, so all of it is computed and stored, once.")
    if plan.stage.tensor in nest.workload.program.checks:
        raise ScheduleError(f"{stage} is a check, so it runs whole, before what follows it.")
    if plan.stage.tensor in nest.workload.program.overwritten:
        raise ScheduleError(f"The time loop carries {plan.stage.tensor}, so all of it is stored.")
    return plan
