"""The rewrite that multiplies by a reciprocal in place of dividing."""

from __future__ import annotations

from collections import Counter
from functools import cache

import numpy as np

from space.errors import ScheduleError
from space.ir.expr import Const, Expr, Op, Where, walk
from space.schedule.nest import Nest
from space.schedule.rewrites.decisive import decisive
from space.schedule.rewrites.rewrite import Rewrite, used_by
from space.schedule.step import StageName, step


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
    kept = decisive(nest, old, "div")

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
            case Op("div") if expr in kept:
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
