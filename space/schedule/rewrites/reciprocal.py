"""The rewrite that multiplies by a reciprocal in place of dividing."""

from __future__ import annotations

from collections import Counter
from functools import cache

import numpy as np

from space.errors import ScheduleError
from space.ir.expr import Const, Expr, Load, Op, Where, children, map_indices, walk
from space.ir.index import constant
from space.ir.types import is_float
from space.schedule.nest import Nest
from space.schedule.rewrites.rewrite import Rewrite, used_by
from space.schedule.step import StageName, step

_STEPWISE = ("floor", "ceil", "trunc", "rint", "floordiv", "mod")


@step()
def reciprocal(nest: Nest, stage: StageName) -> Nest:
    """Invert each divisor that is used more than once, and multiply by that.

    Y[i, j] = E[i, j] / Total[i]    ->    Y.inverse[i] = 1 / Total[i]
                                          Y[i, j] = E[i, j] * Y.inverse[i]
    """
    rewrite = Rewrite.of(nest, stage)
    old = rewrite.stage
    uses = Counter(
        op.args[1] for op in set(walk(old.body)) if isinstance(op, Op) and op.name == "div"
    )
    decisive = _decisive_quotients(nest) if uses else set()

    @cache
    def inverse(divisor: Expr) -> Expr | None:
        type, axes = divisor.type, used_by(divisor, old.axes + old.reduced)
        if isinstance(divisor, Const):
            least = float(np.finfo(type).smallest_normal)
            is_normal = least <= abs(divisor.value) <= 1 / least
            return Const(float(np.dtype(type).type(1 / divisor.value)), type) if is_normal else None
        if (uses[divisor] > 1 or len(axes) < len(old.extents)) and rewrite.is_safe(divisor):
            return rewrite.add("inverse", axes, Op("div", (Const(1.0, type), divisor), type))
        return None

    def changed(expr: Expr) -> Expr:
        match expr:
            case Op("div") if _unindexed(expr) in decisive:
                return expr
            case Op("div", (dividend, divisor), type) if factor := inverse(divisor):
                # Fused with a subtraction, it could make `1 - x / x` negative.
                return Op("round", (Op("mul", (changed(dividend), factor), type),), type)
            case Op(name, args, type):
                return Op(name, tuple(map(changed, args)), type)
            case Where(conditions, then, otherwise):
                return Where(conditions, changed(then), changed(otherwise))
        return expr

    if (body := changed(old.body)) == old.body:
        raise ScheduleError(f"{stage} has no divisor that is used more than once.")
    return rewrite.finish(body, old.reduced)


def _decisive_quotients(nest: Nest) -> set[Expr]:
    """Those whose last bit decides a whole value, as in `floor(x / 3)` or `x / 3 == 1`.

    They have to stay in every stage: an `argmax` compares its quotient with another stage's.
    """
    quotients, tensors = set[Expr](), set[str]()

    def visit(expr: Expr, decides: bool) -> None:
        match expr:
            case Op("div") if decides:
                quotients.add(_unindexed(expr))
            case Op(name, _, type):
                decides |= name in _STEPWISE or not is_float(type)
            case Load(tensor) if decides:
                tensors.add(tensor)
        for child in children(expr):
            visit(child, decides)

    for stage in [plan.stage for plan in reversed(nest.plans)]:
        visit(stage.body, stage.tensor in tensors and stage.reduction in (None, "min", "max"))
    return quotients


def _unindexed(expr: Expr) -> Expr:
    return map_indices(expr, lambda _: constant(0))
