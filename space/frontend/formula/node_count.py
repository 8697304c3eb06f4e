"""The size of a formula's expressions, counting a shared operand each time as later walks do.

`x ** 4` holds x four times, so a short line can stand for an enormous tree.
"""

from collections.abc import Sequence

from space.errors import InputError
from space.frontend.formula.syntax import refuse_over
from space.frontend.formula.unsized import UnsizedStage
from space.ir.expr import Expr, children

MAX_STAGES = 4000
MAX_LINE_NODES = 20_000
MAX_NODES = 200_000


class NodeCount:
    """Counts a formula's nodes and reductions, and refuses a formula with too many."""

    def __init__(self) -> None:
        self._nodes = self._reductions = 0
        self._sizes: dict[int, tuple[Expr, int]] = {}  # by id; holding the node keeps that unique

    def check(self, expr: Expr) -> None:
        if self._size(expr) > MAX_LINE_NODES:
            raise InputError("This line is too large. Name its parts on lines of their own.")

    def add(self, stages: Sequence[UnsizedStage]) -> None:
        self._nodes += sum(self._size(stage.body) + self._size(stage.keep) for stage in stages)
        refuse_over(MAX_NODES, self._nodes, "operations and operands up to here")
        self._reductions += sum(bool(stage.reduction) for stage in stages)
        refuse_over(MAX_STAGES, self._reductions, "reductions up to here")

    def _size(self, expr: Expr) -> int:
        if not (parts := children(expr)):
            return 1
        if id(expr) not in self._sizes:
            self._sizes[id(expr)] = (expr, 1 + sum(map(self._size, parts)))
        return self._sizes[id(expr)][1]
