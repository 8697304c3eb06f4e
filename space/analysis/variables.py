"""The loop variables on which an expression depends."""

from space.ir.expr import Expr, IndexValue, Load, Where, walk


def variables(expr: Expr) -> set[str]:
    names: set[str] = set()
    for node in walk(expr):
        match node:
            case Load(_, indices) | Where(indices):
                names.update(*[index.variables() for index in indices])
            case IndexValue(index):
                names |= index.variables()
    return names
