"""The steps that reshape one stage's loops or say how one runs.

A stage's free loops commute and its reduction is associative, so none needs a dependence test.
"""

from __future__ import annotations

from dataclasses import replace

from space.errors import ScheduleError
from space.ir.loops import Kind
from space.ir.names import bare
from space.schedule.nest import Fuse, Nest, Split, StagePlan
from space.schedule.step import LoopName, Names, step

DONE: dict[Kind, str] = {
    "parallel": "parallel",
    "unrolled": "unrolled",
    "vector": "vectorized",
    "dot": "vectorized",
    "block": "bound to blocks",
    "thread": "bound to threads",
}


@step(binds=2)
def split(
    nest: Nest, names: Names, loop: LoopName, factor: int | None = None, *, parts: int | None = None
) -> Nest:
    """Cut a loop into tiles of `factor` iterations, or into `parts` tiles. The last may be partial.

    for i in range(10):          for io in range(3):
        body(i)            ->        for ii in range(4):
                                         if 4 * io + ii < 10: body(4 * io + ii)
    """
    size = parts if factor is None else factor
    if size is None or (factor is not None and parts is not None):
        raise ScheduleError("Give either a factor or parts=, as in split(m, 4).")
    if size < 1:
        raise ScheduleError(f"A loop cannot be split by {size}. Use 1 or more.")
    relation = Split(loop, names[0], names[1], size, parts=factor is None)
    return nest.updated(_untouched(nest, loop).split(relation))


@step(binds=1)
def fuse(nest: Nest, names: Names, first: LoopName, second: LoopName, *more: LoopName) -> Nest:
    """Make one loop of neighbouring ones.

    for i in range(3):           for f in range(12):
        for j in range(4):  ->       body(f // 4, f % 4)
            body(i, j)
    """
    loops = (first, second, *more)
    plan = _shared_owner(nest, loops)
    for loop in loops:
        _untouched(nest, loop)
    places = sorted(map(plan.order.index, loops))
    run = plan.order[places[0] : places[-1] + 1]
    if between := [loop for loop in run if loop not in loops]:
        raise ScheduleError(
            f"{nest.spell(between[0])} lies between these loops. Reorder them side by side first."
        )
    if len({loop in plan.reduced for loop in loops}) > 1:
        raise ScheduleError("A loop that is reduced over cannot be fused with one that is not.")
    outer = run[0]
    for count, inner in enumerate(run[1:], 2):
        fused = names[0] if count == len(run) else f"{names[0]}.{count}"
        plan, outer = plan.fuse(Fuse(outer, inner, fused)), fused
    return nest.updated(plan)


@step()
def reorder(nest: Nest, first: LoopName, *more: LoopName) -> Nest:
    """Put loops in this order, outermost first, in the places that they now hold between them."""
    loops = (first, *more)
    plan, wanted = _shared_owner(nest, loops), iter(loops)
    order = tuple([next(wanted) if loop in loops else loop for loop in plan.order])
    return nest.updated(replace(plan, order=order))


@step()
def unroll(nest: Nest, loop: LoopName) -> Nest:
    """Write a loop's body out once for each iteration."""
    return nest.updated(_unmarked(nest, loop).mark(loop, "unrolled"))


@step()
def parallel(nest: Nest, loop: LoopName) -> Nest:
    """Share a loop's iterations among the threads."""
    return _concurrent(nest, loop, "parallel")


@step()
def bind(nest: Nest, *, block: LoopName | None = None, thread: LoopName | None = None) -> Nest:
    """Give each iteration of a loop to one of a GPU's blocks, or to one of a block's threads.

    Threads can share a reduction, and blocks cannot. On a CPU the loop stays serial.
    """
    if block is None and thread is None:
        raise ScheduleError("Name a loop, as in bind(block=mo) or bind(thread=mi).")
    if block is not None:
        nest = _concurrent(nest, block, "block")
    if thread is not None:
        nest = nest.updated(_unmarked(nest, thread).mark(thread, "thread"))
    return nest


def _concurrent(nest: Nest, loop: str, kind: Kind) -> Nest:
    plan = _unmarked(nest, loop)
    if loop in plan.reduced:
        name, stage = nest.spell(loop), plan.stage
        verb = "summed" if stage.reduction == "add" else "reduced"
        indices = ", ".join(bare(axis.name) for axis in stage.axes)
        free = [nest.spell(other) for other in plan.order if other not in plan.reduced]
        rfactor = f"plit {name} and give each part its own result with rfactor."
        raise ScheduleError(
            f"{name} is {verb} over, so its iterations would race on "
            f"{stage.name}{indices and f'[{indices}]'}.\n"
            + (f"Run {' or '.join(free)} in parallel, or s{rfactor}" if free else f"S{rfactor}")
        )
    return nest.updated(plan.mark(loop, kind))


@step()
def vectorize(nest: Nest, loop: LoopName, within: LoopName | None = None) -> Nest:
    """Run a loop's iterations in the lanes of vectors, as the stage's innermost loop.

    A loop that is reduced over gets an accumulator for each lane. `within` is a short reduction
    loop to run inside each lane, with a dot-product instruction where one fits.
    """
    plan = _unmarked(nest, loop)
    if other := plan.loop_of("vector"):
        raise ScheduleError(
            f"{plan.stage.name} is already vectorized along {nest.spell(other)}. "
            "Unroll this loop, or fuse the two first."
        )
    if within is not None:
        _shared_owner(nest, (loop, within))
        _unmarked(nest, within)
        if within not in plan.reduced:
            raise ScheduleError(f"{nest.spell(within)} is not reduced over, so it needs lanes too.")
        plan = plan.mark(within, "dot")
    return nest.updated(plan.mark(loop, "vector"))


def _shared_owner(nest: Nest, loops: tuple[str, ...]) -> StagePlan:
    plan = nest.owner(loops[0])
    for loop in loops:
        if loops.count(loop) > 1:
            raise ScheduleError(f"{nest.spell(loop)} is named twice.")
        if loop not in plan.order:
            raise ScheduleError(
                f"{nest.spell(loops[0])} is a loop of {plan.stage.name}, but {nest.spell(loop)} "
                f"is one of {nest.owner(loop).stage.name}. Name loops of one stage."
            )
    return plan


def _unmarked(nest: Nest, loop: str) -> StagePlan:
    plan = nest.owner(loop)
    if loop in plan.kinds:
        raise ScheduleError(f"{nest.spell(loop)} is already {DONE[plan.kinds[loop]]}.")
    return plan


def _untouched(nest: Nest, loop: str) -> StagePlan:
    """The loop's stage, if nothing yet depends on the loop staying as it is."""
    plan = _unmarked(nest, loop)
    if nest.hosts(loop):
        raise ScheduleError(
            f"An earlier step is placed at {nest.spell(loop)}. Move this line above that one."
        )
    return plan
