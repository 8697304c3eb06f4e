"""The rewrites that compute a triangle of a stage. They need no `fastmath`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace

from space.analysis.factors import factors_of
from space.errors import ScheduleError
from space.ir.expr import Expr, Op, Where, substitute
from space.ir.index import variable
from space.ir.triangles import needed_part
from space.ir.types import is_float
from space.schedule.nest import Nest
from space.schedule.rewrites.rewrite import Rewrite
from space.schedule.step import LoopName, StageName, step


@step()
def triangle(nest: Nest, stage: StageName) -> Nest:
    """Skip the tiles of a stage that tests of indices keep every reader from.

    for io, jo: T[tile] = ...                       for io, jo:
    for i, j: Y[i, j] = T[i, j] if j <= i else 0  ->    if 16 * jo <= 6 * io + 5: T[tile] = ...
    """
    plan = nest.plan(stage)
    tensor = plan.stage.tensor
    if tensor in nest.workload.program.whole:
        raise ScheduleError(f"All of {stage} is stored. Name a stage that another one reads.")
    readers = [(each.stage.body, each.needed) for each in nest.readers(tensor)]
    if not (needed := needed_part(tensor, plan.stage.element, readers)):
        raise ScheduleError(
            f"No test between two indices, such as j <= i, guards all reads of {stage}."
        )
    return nest.updated(replace(plan, needed=needed))


@step()
def symmetric(nest: Nest, stage: StageName, rows: LoopName, columns: LoopName) -> Nest:
    """Compute one triangle of a stage that is the same with two loops exchanged, and mirror it.

    G[i, j] = sum(X[k, i] * X[k, j] for k)
        ->    G.half[i, j] = the same, where j <= i
              G[i, j] = G.half[i, j] if j <= i else G.half[j, i]
    """
    rewrite = Rewrite.of(nest, stage, exact=True)
    old = rewrite.stage
    i, j = (rewrite.axis(loop, old.axes, "free") for loop in (rows, columns))
    exchange = {i.name: variable(j.name), j.name: variable(i.name)}
    if i == j or i.stop != j.stop:
        raise ScheduleError(f"{i.name} and {j.name} are not two loops of one length.")
    bodies = old.body, substitute(old.body, exchange)
    may_regroup = nest.workload.program.fastmath and old.reduction == "add"
    if len({*map(_form, bodies)}) > 1 and not (may_regroup and len({*map(_factors, bodies)}) == 1):
        raise ScheduleError(f"{stage} may change when {i.name} and {j.name} are exchanged.")
    half = rewrite.add("half", old.axes, old.body, old.reduced)
    lower = (variable(i.name) - variable(j.name),)
    nest = rewrite.finish(Where(lower, half, substitute(half, exchange)))
    if old.tensor in nest.whole:  # then the half may lie in the result's own buffer
        plan = nest.plan(half.tensor)
        nest = nest.updated(replace(plan, stage=replace(plan.stage, version_of=old.tensor)))
    return triangle(nest, half.tensor)


def _factors(product: Expr) -> Hashable:
    """Equal for products that differ only in their brackets and order."""
    return frozenset(
        Counter((_form(value), divides) for value, divides in factors_of(product)).items()
    )


def _form(expr: Expr, is_even: bool = False) -> Hashable:
    """Equal for expressions of equal value. If `is_even`, the value's sign does not matter."""
    match expr:
        case Op("mul", (left, right)) if left == right:
            return "square", _form(left, is_even=True)
        case Op("abs" | "round" as name, (value,)):
            return name, _form(value, is_even or name == "abs")
        case Op(name, args, type):
            operands = tuple([_form(arg) for arg in args])
            commutes = name in ("add", "mul", "and", "or", "xor", "eq", "ne", "min", "max")
            negates = name == "sub" and is_even and is_float(type)
            return name, type, frozenset(operands) if commutes or negates else operands
    return expr
