"""Serial code: statements that run in order, on terms.

A variable is read as a tensor of rank 0, or in an `Index` if it is an int64. Shapes, strides and
the ends of loops are values at run time. No access is checked unless a statement does it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from space.frontend.terms.equations import SourceLine
from space.frontend.terms.nodes import Position, Read, Tensor, Term, reads, variables
from space.ir.index import Index, constant, variable
from space.ir.types import computed_in

Shape = tuple[Index, ...]
# What is known of the strides, from the most to the least: C order, a last stride of 1, nothing.
Layout = Literal["dense", "rows", "strided"]
LAYOUTS: tuple[Layout, ...] = ("dense", "rows", "strided")
ONE = constant(1)


@dataclass(frozen=True, eq=False)
class Memory(Tensor):
    """An address and strides. Two that have no root in common share no element."""

    layout: Layout = "dense"
    roots: frozenset[int] = frozenset()  # the arguments and allocations in which it may lie


def axis(number: int) -> str:
    return f"#{number}"


def axes(rank: int) -> Shape:
    return tuple(variable(axis(n)) for n in range(rank))


@dataclass(frozen=True)
class View:
    """An array, whose subscripts in its memory are affine in `axes(rank)`.

    The memory of a complex array has one more axis, for the two parts.
    """

    memory: Memory
    subscripts: Shape
    shape: Shape
    is_complex: bool = False

    @staticmethod
    def of(memory: Memory, is_complex: bool = False, rank: int | None = None) -> View:
        """All of it. A real array of rank 0 has a memory of one element."""
        if rank == 0 and not is_complex:
            return View(memory, (Index(),), ())
        shape = memory.extents[: -1 if is_complex else None]
        return View(memory, axes(len(shape)), shape, is_complex)

    @property
    def type(self) -> str:
        return complex_type(self.memory.type) if self.is_complex else self.memory.type

    @property
    def reals(self) -> View:
        """With the parts of complex numbers as a last axis."""
        if not self.is_complex:
            return self
        last = variable(axis(len(self.shape)))
        return View(self.memory, (*self.subscripts, last), (*self.shape, constant(2)))

    @property
    def layout(self) -> Layout:
        """An axis of one element has no stride that matters."""
        view, memory = self.reals, self.memory
        is_dense = memory.layout == "dense"
        own = [n for n, extent in enumerate(view.shape) if extent != ONE]
        whole = [n for n, extent in enumerate(memory.extents) if extent != ONE or not is_dense]
        # For each axis, whether it steps by 1 along the memory's axis as far from the last.
        follows = [
            memory.layout != "strided"
            and all(view.subscripts[k].coefficient(axis(n)) == (k == m) for k in whole)
            for n, m in zip(reversed(own), reversed(whole), strict=False)
        ]
        inner = zip(reversed(own[1:]), reversed(whole), strict=False)
        is_block = is_dense and all(view.shape[n] == memory.extents[m] for n, m in inner)
        if follows == [True] * len(own) and (is_block or len(own) < 2):
            return "dense"
        return "rows" if follows[:1] == [True] or view.shape[-1] == ONE else "strided"

    def part(self, number: int) -> View:
        return View(self.memory, (*self.subscripts, constant(number)), self.shape)

    def through(self, indices: Sequence[Index], shape: Shape) -> View:
        """The view whose element is this one's at `indices`."""
        values = {axis(n): index for n, index in enumerate(indices)}
        subscripts = tuple(each.substitute(values) for each in self.subscripts)
        return replace(self, subscripts=subscripts, shape=shape)

    def read(self, indices: Sequence[Index]) -> Read:
        return Read(self.memory, tuple(map(Position, self.through(indices, ()).subscripts)))


def complex_type(part: str) -> str:
    return "complex64" if computed_in(part) == "float32" else "complex128"


@dataclass(frozen=True)
class Assign:
    name: str
    value: Term


@dataclass(frozen=True)
class Store:
    target: Read
    value: Term


@dataclass(frozen=True)
class Locate:
    """`name = value` if that is in `range(extent)`.

    Otherwise it counts from the end, or fails. With no `failure` it is 0, as in broadcasting.
    """

    name: str
    value: Term
    extent: Index
    failure: Exit | None


@dataclass(frozen=True)
class Allocate:
    """It reuses the block from its last time, unless one of `carried` still lies there."""

    memory: Memory
    carried: tuple[Memory, ...]
    keeps: bool = False  # the elements, as a list does that grows


@dataclass(frozen=True)
class Bind:
    """Point a memory at a view. A dense one takes its strides from its own shape."""

    memory: Memory
    view: View
    steps: Shape = ()  # by which the view's strides are multiplied


@dataclass(frozen=True)
class Overlap:
    """`name` is whether any pair has a byte between the ends of both."""

    name: str
    pairs: tuple[tuple[View, View], ...]


@dataclass(frozen=True)
class Exit:
    """Leave the program. `finish` takes the values as NumPy's objects, and returns or raises."""

    values: tuple[Term | View, ...]
    finish: Callable[..., Any]
    fails: type[BaseException] | None = None  # with which


@dataclass(frozen=True)
class If:
    test: Term
    body: Body
    otherwise: Body


@dataclass(frozen=True)
class For:
    """In a `free` loop no iteration depends on another. A `rare` one is kept small."""

    name: str
    start: Index
    stop: Index
    body: Body
    place: SourceLine
    kind: Literal["plain", "free", "rare"] = "plain"
    source: Literal["for", "prange"] | None = None  # None for a loop of an array expression


@dataclass(frozen=True)
class Repeat:
    body: Body


@dataclass(frozen=True)
class Block:
    label: str
    body: Body


@dataclass(frozen=True)
class Jump:
    """To the end of the block with this label, which lies around it."""

    label: str


@dataclass(frozen=True, eq=False)
class Region:
    """Loop nests that a kernel runs in place of `body`, if there is one for these operands."""

    body: Body
    nests: Body  # the same statements, on the operands and with no region inside
    arrays: Mapping[Memory, View]  # each operand, and where it lies
    sizes: tuple[str, ...]  # the variables for whose values a kernel is made
    scalars: Mapping[str, str]  # the other variables that it shares, with their types
    test: Term  # whether it has work enough, and its operands lie inside their arrays
    pairs: tuple[tuple[View, View], ...]  # of operands, which must not overlap
    work: Term  # about how many times its longest loop nest goes round
    is_time_loop: bool = False  # if so, a kernel is worth having only if it tiles the steps


Statement = (
    Assign | Store | Locate | Allocate | Bind | Overlap | Exit | If | For | Repeat | Block | Jump
) | Region
Body = list[Statement]


def statements(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, parents first."""
    pending = list(reversed(body))
    while pending:
        yield (statement := pending.pop())
        if isinstance(statement, If):
            pending += reversed(statement.otherwise)
        if isinstance(statement, If | For | Repeat | Block | Region):
            pending += reversed(statement.body)


def map_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if isinstance(statement, If):
        return If(statement.test, change(statement.body), change(statement.otherwise))
    if isinstance(statement, For | Repeat | Block | Region):
        return replace(statement, body=change(statement.body))
    return statement


def map_terms(statement: Statement, change: Callable[[Term], Term]) -> Statement:
    """Of the statements that a region can hold, and of those inside them."""
    match statement := map_bodies(statement, lambda body: [map_terms(x, change) for x in body]):
        case Assign() | Locate():
            return replace(statement, value=change(statement.value))
        case Store(target, value):
            moved = change(target)
            assert isinstance(moved, Read)
            return Store(moved, change(value))
        case If(test):
            return replace(statement, test=change(test))
    return statement


def is_innermost(loop: For) -> bool:
    return not any(isinstance(each, For | Repeat) for each in statements(loop.body))


def operands(statement: Statement) -> list[Term]:
    """The terms that the statement itself evaluates. A view counts as a read of its shape."""

    def described(value: Term | View) -> list[Term]:
        if not isinstance(value, View):
            return [value]
        return [value.reals.read([Index()] * len(value.reals.shape)), *map(Position, value.shape)]

    match statement:
        case Assign(_, value) | If(value):
            return [value]
        case Store(target, value):
            return [target, value]
        case Locate(_, value, extent):
            return [value, Position(extent)]
        case For(_, start, stop):
            return [Position(start), Position(stop)]
        case Allocate(memory):
            return described(View.of(memory))
        case Bind(memory, view, steps):
            return [*described(View.of(memory)), *described(view), *map(Position, steps)]
        case Overlap(_, pairs):
            return [term for pair in pairs for view in pair for term in described(view)]
        case Exit(values):
            return [term for value in values for term in described(value)]
    return []


def exit_of(statement: Statement) -> Exit | None:
    """By which the statement itself may leave the program."""
    return statement if isinstance(statement, Exit) else getattr(statement, "failure", None)


def all_operands(statement: Statement) -> list[Term]:
    """With those of the error that it may raise."""
    failure = statement.failure if isinstance(statement, Locate) else None
    return [*operands(statement), *(operands(failure) if failure else ())]


def accesses(body: Sequence[Statement]) -> list[Read]:
    """The elements of arrays that are read or written."""
    terms = [term for statement in statements(body) for term in operands(statement)]
    return [read for term in terms for read in reads(term) if isinstance(read.tensor, Memory)]


def may_alias(one: Read, other: Read) -> bool:
    assert isinstance(one.tensor, Memory) and isinstance(other.tensor, Memory)
    return bool(one.tensor.roots & other.tensor.roots)


def names_in(*terms: Term) -> set[str]:
    """The variables that terms read."""
    tensors = {read.tensor for term in terms for read in reads(term)}
    return variables(*terms) | {each.name for each in tensors if not isinstance(each, Memory)}


def assigned(body: Sequence[Statement]) -> set[str]:
    kinds = Assign | Locate | Overlap | For
    return {each.name for each in statements(body) if isinstance(each, kinds)}
