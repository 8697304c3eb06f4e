"""Typed scalar expressions, in the shape of the formula that they will become.

`weak` marks what Python holds as its own bool, int or float, which takes the type of the NumPy
value that it meets. A formula knows only literals and indices to be weak, so every other
conversion is an `Op` named after its type.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from space.ir.index import Index, constant, variable


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array or a scalar. What follows a # in its name only keeps it apart from others."""

    name: str
    type: str
    shape: tuple[Term, ...] = ()
    is_input: bool = False
    is_final: bool = False  # it gets one value, and is never assigned again

    @property
    def is_declared(self) -> bool:
        """Whether it ends at its shape. Any other is computed wherever it is read."""
        return not self.is_final

    @property
    def extents(self) -> tuple[Index, ...]:
        return tuple(map(affine, self.shape))


@dataclass(frozen=True)
class Number:
    value: Any = field(compare=False)  # a Python bool, int, float or complex
    type: str
    weak: bool = False
    text: str = field(init=False)  # compared for the value, since 0.0 == -0.0 and NaN != NaN

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", repr(self.value))


@dataclass(frozen=True)
class Position:
    """An affine sum of loop variables and sizes."""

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
    subscripts: tuple[Term, ...]
    weak: bool = field(default=False, compare=False)

    @staticmethod
    def at(tensor: Tensor, variables: Iterable[str]) -> Read:
        return Read(tensor, tuple(map(symbol, variables)))

    @property
    def type(self) -> str:
        return self.tensor.type

    @property
    def indices(self) -> tuple[Index, ...]:
        return tuple(map(affine, self.subscripts))


@dataclass(frozen=True)
class Op:
    """An operator of `operations.OPERATORS`, or else a formula's function or cast."""

    name: str
    args: tuple[Term, ...]
    type: str
    weak: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Reduce:
    """`function(body for name in range(start, stop) ... if keep)`."""

    function: str
    ranges: tuple[tuple[str, Term, Term], ...]
    keep: Term
    body: Term
    type: str
    weak: bool = False


Term = Number | Position | Test | Read | Op | Reduce

TRUE, FALSE = Number(True, "bool", weak=True), Number(False, "bool", weak=True)


def stem(name: str) -> str:
    """A name as the source has it."""
    return name.partition("#")[0]


@lru_cache(4096)
def symbol(name: str) -> Position:
    """A loop variable or a size."""
    return Position(variable(name))


def position(index: Index) -> Term:
    return Position(index) if index.terms else Number(index.const, "int64", weak=True)


def index_of(term: Term) -> Index | None:
    match term:
        case Position(index):
            return index
        case Number(int(value), type) if type != "bool":
            return constant(value)
    return None


def affine(term: Term) -> Index:
    index = index_of(term)
    assert index is not None, "loops have affine subscripts, shapes and ends"
    return index


def children(term: Term) -> tuple[Term, ...]:
    """Its operands, which subscripts and the ends of ranges are not."""
    match term:
        case Op(_, args):
            return args
        case Reduce(_, _, keep, body):
            return keep, body
    return ()


def walk(term: Term) -> Iterator[Term]:
    """Every node, from left to right, parents first."""
    pending = [term]
    while pending:
        yield (node := pending.pop())
        pending += reversed(children(node))


def size(term: Term) -> int:
    return sum(1 for _ in walk(term))


def reads(term: Term) -> list[Read]:
    return [node for node in walk(term) if isinstance(node, Read)]


def conjuncts(term: Term) -> list[Term]:
    """The terms of which this one is the `and`."""
    if isinstance(term, Op) and term.name == "and":
        return [part for arg in term.args for part in conjuncts(arg)]
    return [term]


def variables(*terms: Term) -> set[str]:
    """The loop variables and sizes on which terms depend."""
    found: set[str] = set()
    for term in terms:
        match term:
            case Position() | Test():
                found |= term.index.variables()
            case Read():
                found |= variables(*term.subscripts)
            case Op():
                found |= variables(*term.args)
            case Reduce(_, ranges, keep, body):
                inner = variables(keep, body)
                for name, start, stop in reversed(ranges):
                    inner = (inner - {name}) | variables(start, stop)
                found |= inner
    return found


def map_children(term: Term, change: Callable[[Term], Term]) -> Term:
    match term:
        case Op():
            return Op(term.name, tuple(map(change, term.args)), term.type, term.weak)
        case Reduce():
            return replace(term, keep=change(term.keep), body=change(term.body))
    return term


def map_reads(term: Term, change: Callable[[Read], Term]) -> Term:
    if isinstance(term, Read):
        return change(term)
    return map_children(term, lambda child: map_reads(child, change))


def map_positions(term: Term, change: Callable[[Position | Test], Term]) -> Term:
    """Change every leaf that has variables, in subscripts and the ends of ranges too."""
    match term:
        case Position() | Test():
            return change(term)
        case Read():
            subscripts = tuple([map_positions(each, change) for each in term.subscripts])
            return Read(term.tensor, subscripts, term.weak)
        case Reduce(_, ranges):
            ends = [(n, map_positions(a, change), map_positions(b, change)) for n, a, b in ranges]
            term = replace(term, ranges=tuple(ends))
    return map_children(term, lambda child: map_positions(child, change))


def substitute(term: Term, values: Mapping[str, Term]) -> Term:
    """Replace variables. A value that is not affine can replace only one that stands alone.

    No value may mention a variable of one of the term's reductions.
    """

    def change(leaf: Position | Test) -> Term:
        if isinstance(leaf, Position) and leaf.weak and (name := leaf.index.name):
            return values.get(name, leaf)
        used = {name: values[name] for name in leaf.index.variables() if name in values}
        sums = {name: affine(value) for name, value in used.items()}
        return replace(leaf, index=leaf.index.substitute(sums)) if used else leaf

    return map_positions(term, change)
