"""Limits on how far steps may grow a stage, so that compiling cannot hang or overflow."""

from space.errors import ScheduleError
from space.ir.expr import Expr, children
from space.schedule.nest import Nest, Split, StagePlan

MOST_STAGES = 600  # copies and partial results included
MOST_LOOPS = 64  # of one stage
MOST_PREFETCHES = 32  # at one loop
MOST_PARTS = 200  # of an index; each `fuse` of what a `split` made doubles them
MOST_PIECES = 64  # `//`, `%`, `min` and `max` in an index; inlining multiplies them
MAX_DEPTH = 300  # of an expression


def check_growth(before: Nest, after: Nest) -> None:
    """Look only at what a step has changed, since a search applies thousands."""
    if len(after.plans) > MOST_STAGES:
        raise ScheduleError(f"A schedule makes at most {MOST_STAGES} stages. Use fewer copies.")
    places = [ahead.at for ahead in after.prefetches]
    if places and places.count(places[-1]) > MOST_PREFETCHES:
        raise ScheduleError(f"A loop takes at most {MOST_PREFETCHES} prefetches.")
    known = {plan.stage.name: plan for plan in before.plans}
    for plan in after.plans:
        old = known.get(plan.stage.name)
        if old and old.relations is not plan.relations:
            _check_loops(plan)
        if old and old.stage is not plan.stage:
            _check_body(plan)


def _check_loops(plan: StagePlan) -> None:
    if len(plan.order) > MOST_LOOPS:
        raise ScheduleError(f"A stage has at most {MOST_LOOPS} loops. Split fewer.")
    parts = dict.fromkeys(plan.order, 1)
    for relation in reversed(plan.relations):
        if isinstance(relation, Split):
            parts[relation.loop] = parts[relation.outer] + parts[relation.inner]
        else:
            parts[relation.outer] = parts[relation.inner] = parts[relation.loop] + 1
    if max(parts.values()) > MOST_PARTS:
        raise ScheduleError(
            f"An index of {plan.stage.name} would have over {MOST_PARTS} parts. "
            "Fuse and split the same loops less often."
        )


def _check_body(plan: StagePlan) -> None:
    stage = plan.stage
    indices = {index for loads in stage.reads.values() for load in loads for index in load.indices}
    if any(len(list(index.pieces())) > MOST_PIECES for index in indices):
        raise ScheduleError(
            f"An index in {stage.name} would have over {MOST_PIECES} divisions and bounds. "
            "Use compute_at."
        )
    if _depth(stage.body) > MAX_DEPTH:
        raise ScheduleError(f"{stage.name} would nest over {MAX_DEPTH} operations. Use compute_at.")


def _depth(body: Expr) -> int:
    depth, level = 0, [body]
    while level:
        level = [child for node in level for child in children(node)]
        depth += 1
    return depth
