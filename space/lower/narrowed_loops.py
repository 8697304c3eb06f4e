"""Runs some rows of a stage, by narrowing the outermost of its loops along one dimension."""

from dataclasses import dataclass, replace

from space.ir.index import Index, maximum, minimum, variable
from space.ir.loops import Body, For, Stmt, rewrite_statements
from space.lower.placed import Placed


@dataclass(frozen=True)
class Leading:
    """Each iteration of the loop takes the next `unit` indices of the stage's box."""

    loop: str
    unit: int

    @staticmethod
    def of(stage: Placed, dim: int) -> "Leading | None":
        """None unless it is a plain loop, which can start and stop anywhere."""
        offset = stage.target[dim] - stage.region.starts[dim]
        for loop in stage.loops:
            unit = offset.stride(loop.name) or 0
            low, high = stage.ranges.bounds(offset - variable(loop.name) * unit)
            if loop.kind in ("serial", "parallel") and 0 <= low <= high < unit:
                return Leading(loop.name, unit)
        return None


def narrowed(body: Body, loop: str, start: Index, stop: Index | None = None) -> Body:
    def rule(stmt: Stmt) -> Stmt:
        if not (isinstance(stmt, For) and stmt.name == loop):
            return stmt
        end = minimum(stmt.stop, stop) if stop else stmt.stop
        return replace(stmt, start=maximum(stmt.start, start), stop=end)

    return rewrite_statements(body, rule)
