"""A filter's window: two axes that an expression uses only together, as in `X[y + r]`."""

from collections.abc import Iterator
from typing import NamedTuple

from space.analysis.domain import Domain
from space.ir.expr import Expr, Load, substitute, variables, walk
from space.ir.index import Index, variable
from space.ir.program import Axis
from space.schedule.rewrites.rewrite import Rewrite


class FilterWindow(NamedTuple):
    expr: Expr  # in terms of `axis`, in place of the two
    axis: Axis
    position: Index  # along `axis`, in terms of the two


def window(rewrite: Rewrite, expr: Expr, free: Axis, tap: Axis) -> FilterWindow | None:
    """The expression along one axis, if some element of the stage reads each position on it."""
    y, r = variable(free.name), variable(tap.name)
    steps = ((each.coefficient(free.name), each.coefficient(tap.name)) for each in _sums(expr))
    stride, dilation = next((pair for pair in steps if all(pair)), (0, 0))
    if stride < 1:
        return None
    start = (tap.stop - 1) * max(0, -dilation)
    position = y * stride + r * dilation + start
    last = (free.stop - 1) * stride + (tap.stop - 1) * abs(dilation)
    axis = rewrite.new_axis(free.name + tap.name, last + 1)
    offset = variable(axis.name) - start
    if abs(dilation) == 1 and Domain().proves(tap.stop - stride):
        merged = substitute(expr, {tap.name: (offset - y * stride) * dilation})
    elif stride == 1 and Domain().proves(free.stop - abs(dilation)):
        merged = substitute(expr, {free.name: offset - r * dilation})
    else:
        return None
    is_merged = variables(merged).isdisjoint([free.name, tap.name])
    return FilterWindow(merged, axis, position) if is_merged else None


def _sums(expr: Expr) -> Iterator[Index]:
    """Those that reads are made at."""
    for node in walk(expr):
        for index in node.indices if isinstance(node, Load) else ():
            yield index
            yield from (side for piece in index.pieces() for side in (piece.left, piece.right))
