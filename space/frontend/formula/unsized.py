"""Stages whose extents are not known yet, since they depend on what later lines read."""

from dataclasses import dataclass

from space.frontend.formula.syntax import Line
from space.frontend.formula.values import TRUE
from space.ir.expr import Expr
from space.ir.index import Index
from space.ir.program import Role


@dataclass(frozen=True)
class LoopBounds:
    """A range's variable, which is at least each of `starts` and below each of `stops`."""

    name: str
    starts: tuple[Index, ...]
    stops: tuple[Index, ...]


@dataclass(frozen=True)
class UnsizedStage:
    """`tensor[axes] = body`, or the reduction of `body` over `loops` wherever `keep` holds."""

    name: str
    tensor: str
    type: str
    axes: tuple[str, ...]
    body: Expr  # not yet cast to `type`
    line: Line
    shape: tuple[Index, ...] | None = None  # if declared
    reduction: str | None = None
    loops: tuple[LoopBounds, ...] = ()
    keep: Expr = TRUE
    guard: Expr = TRUE  # the tests of indices under which a lifted reduction is read
    time: LoopBounds | None = None
    role: Role = "line"
    version_of: str | None = None
    is_search: bool = False


def spelling(variable: str) -> str:
    """A variable's name in the source. One that hides another has primes added."""
    return variable.rstrip("'")
