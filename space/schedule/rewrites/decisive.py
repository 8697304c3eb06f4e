"""The operations whose last bit decides a whole value, as in `floor(x / 3)` or `x / 3 == 1`.

A rewrite leaves these alone in every stage, since an `argmax` compares its terms with their
maximum, which another stage has found from the same expression.
"""

from space.ir.expr import Expr, Load, Op, children, map_indices, walk
from space.ir.index import constant
from space.ir.program import Stage
from space.ir.types import is_float
from space.schedule.nest import Nest

_STEPWISE = ("floor", "ceil", "trunc", "rint", "floordiv", "mod")


def decisive(nest: Nest, stage: Stage, operation: str) -> set[Expr]:
    """Those of a stage that are this operation."""
    own = [each for each in walk(stage.body) if isinstance(each, Op) and each.name == operation]
    found, tensors = set[Expr](), set[str]()

    def visit(expr: Expr, decides: bool) -> None:
        match expr:
            case Op(name) if decides and name == operation:
                found.add(_unindexed(expr))
            case Op(name, _, type):
                decides |= name in _STEPWISE or not is_float(type)
            case Load(tensor) if decides:
                tensors.add(tensor)
        for child in children(expr):
            visit(child, decides)

    for each in [plan.stage for plan in reversed(nest.plans)] if own else ():
        visit(each.body, each.tensor in tensors and each.reduction in (None, "min", "max"))
    return {each for each in own if found and _unindexed(each) in found}


def _unindexed(expr: Expr) -> Expr:
    return map_indices(expr, lambda _: constant(0))
