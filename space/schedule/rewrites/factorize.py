"""The rewrite that takes factors out of a sum, by the distributive law."""

from __future__ import annotations

from space.analysis.factors import Factor, product_of
from space.errors import ScheduleError
from space.ir.expr import substitute
from space.ir.index import Index
from space.schedule.nest import Nest
from space.schedule.rewrites.filter_window import window
from space.schedule.rewrites.rewrite import Rewrite, partition, used_by
from space.schedule.step import LoopName, StageName, step


@step()
def factorize(nest: Nest, stage: StageName, first: LoopName, *more: LoopName) -> Nest:
    """Reduce over these loops first, in a stage that has only the factors which depend on them.

    Y[y, x] = sum(U[r] * V[s] * X[y + r, x + s] for r, s)
        ->    Y.inner[yr, x] = sum(V[s] * X[yr, x + s] for s)
              Y[y, x] = sum(U[r] * Y.inner[y + r, x] for r)
    """
    rewrite = Rewrite.of(nest, stage)
    old, factors = rewrite.stage, rewrite.factors()
    named = {rewrite.axis(loop, old.reduced, "reduction").name for loop in (first, *more)}
    inner = [axis for axis in old.reduced if axis.name in named]
    outer = [axis for axis in old.reduced if axis.name not in named]
    inside, outside = partition(factors, lambda names: bool(names & named))
    if not inside or not (outside or outer):
        raise ScheduleError(f"{'Every' if inside else 'No'} factor of {stage} uses these loops.")

    term, free = product_of(inside, rewrite.type), list(old.axes)
    positions: dict[str, Index] = {}
    for tap in outer:
        for place, axis in enumerate(old.axes):
            if found := window(rewrite, term, axis, tap):
                term, free[place], positions[found.axis.name] = found
    # The result's last axis stays last, since lanes usually lie along it.
    total = rewrite.add("inner", used_by(term, [*free[:-1], *outer, *free[-1:]]), term, inner)
    body = product_of([*outside, Factor(substitute(total, positions))], rewrite.type)
    return rewrite.finish(body, outer)
