"""Scalar expressions of a Python function, in the shape of the formula that they will become.

`weak` marks what Python holds as its own bool, int or float, which takes the type of the NumPy
value that it meets. A formula knows only literals and indices to be weak, so every other
conversion is an `Op` named after its type.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from space.ir.index import Index, constant

if TYPE_CHECKING:
    from space.frontend.loops.stores import Tensor


@dataclass(frozen=True)
class Number:
    value: int | float
    type: str
    weak: bool = False


@dataclass(frozen=True)
class Position:
    """A sum of loop variables and sizes."""

    index: Index
    type: str = "int64"
    weak: bool = True


@dataclass(frozen=True)
class Test:
    """`index >= 0`, or `index == 0` if it is `exact`."""

    index: Index
    exact: bool = False
    weak: bool = field(default=True, compare=False)
    type: str = "bool"


@dataclass(frozen=True)
class Read:
    tensor: Tensor
    indices: tuple[Index, ...]
    weak: bool = field(default=False, compare=False)

    @property
    def type(self) -> str:
        return self.tensor.type


@dataclass(frozen=True)
class Op:
    """Named as in `space.ir.expr.Op`, but `and`, `or` and `not` are Python's words."""

    name: str
    args: tuple[Term, ...]
    type: str
    weak: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Reduce:
    """`function(body for name in range(start, stop) ... if keep)`."""

    function: str
    ranges: tuple[tuple[str, Index, Index], ...]
    keep: Term
    body: Term
    type: str
    weak: bool = False


Term = Number | Position | Test | Read | Op | Reduce

TRUE, FALSE = Number(True, "bool", weak=True), Number(False, "bool", weak=True)


def position(index: Index) -> Term:
    return Position(index) if index.terms else Number(index.const, "int64", weak=True)


def index_of(term: Term) -> Index | None:
    match term:
        case Position(index):
            return index
        case Number(int(value), type) if type != "bool":
            return constant(value)
    return None


def children(term: Term) -> tuple[Term, ...]:
    match term:
        case Op(_, args):
            return args
        case Reduce(_, _, keep, body):
            return keep, body
    return ()


def walk(term: Term) -> Iterator[Term]:
    yield term
    for child in children(term):
        yield from walk(child)


def size(term: Term) -> int:
    return sum(1 for _ in walk(term))


def reads(term: Term) -> list[Read]:
    return [node for node in walk(term) if isinstance(node, Read)]


def variables(term: Term) -> set[str]:
    """The loop variables and sizes on which a term depends."""
    found = {name for child in children(term) for name in variables(child)}
    match term:
        case Position(index) | Test(index):
            return index.variables()
        case Read(_, indices):
            return {name for index in indices for name in index.variables()}
        case Reduce(_, ranges):
            for name, start, stop in reversed(ranges):
                found = (found - {name}) | start.variables() | stop.variables()
    return found


def map_children(term: Term, change: Callable[[Term], Term]) -> Term:
    match term:
        case Op(_, args):
            return replace(term, args=tuple(map(change, args)))
        case Reduce(_, _, keep, body):
            return replace(term, keep=change(keep), body=change(body))
    return term


def map_indices(term: Term, change: Callable[[Index], Index]) -> Term:
    match term:
        case Position(index) | Test(index):
            return replace(term, index=change(index))
        case Read(_, indices):
            return replace(term, indices=tuple(map(change, indices)))
        case Reduce(_, ranges):
            ends = [(name, change(start), change(stop)) for name, start, stop in ranges]
            term = replace(term, ranges=tuple(ends))
    return map_children(term, lambda child: map_indices(child, change))


def substitute(term: Term, values: Mapping[str, Index]) -> Term:
    """No value may mention a variable of one of the term's reductions."""
    return map_indices(term, lambda index: index.substitute(values))
