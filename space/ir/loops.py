"""Loop nests: what a schedule lowers to and what the passes rewrite."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from space.ir.expr import MATH, Expr, Load, Op, Where, walk
from space.ir.index import Index, Size, as_index, constant, flattened
from space.ir.polynomials import flattened_at_run_time
from space.ir.program import byte_span
from space.ir.types import HALVES, size_of

# A `vector` loop runs its iterations in lanes. It holds no loop but a `dot` loop, which is a short
# reduction inside each lane. Every kind means the same as `serial`, up to the order of a sum.
Kind = Literal["serial", "parallel", "unrolled", "vector", "dot", "block", "thread"]
INTERLEAVED = 4  # a `vector` loop spans up to this many of the machine's vectors
TILE_KINDS = ("unrolled", "vector", "dot")
BOUND_KINDS = ("block", "thread")  # of a GPU; see `launches.py`


class Actual(NamedTuple):
    """A buffer's shape and strides, where some are known only at run time."""

    dims: tuple[Index, ...]
    strides: tuple[Index, ...]


@dataclass(frozen=True, slots=True)
class Buffer:
    name: str
    type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    padded: bool = False  # the lanes beyond a short vector loop hold nothing, and may be written
    shared: bool = False  # by the threads of a GPU's block
    accumulates: str | None = None  # the stage whose tile of accumulators it is
    actual: Actual | None = field(default=None, kw_only=True)  # if so, those above are typical

    def address(self, indices: tuple[Index, ...]) -> Index:
        """An element's distance from element 0, in bytes."""
        if self.actual:
            return flattened_at_run_time(indices, self.actual.strides) * size_of(self.type)
        return flattened(indices, tuple([stride * size_of(self.type) for stride in self.strides]))

    @property
    def span(self) -> tuple[int, int]:
        """The addresses from the buffer's lowest byte to just past its highest."""
        size = size_of(self.type)
        return byte_span(self.shape, [stride * size for stride in self.strides], size)


@dataclass(frozen=True, slots=True)
class For:
    name: str
    start: Index
    stop: Index  # both constant unless the loop is serial or parallel
    kind: Kind
    body: Body


@dataclass(frozen=True, slots=True)
class If:
    """Tests that every condition is >= 0. With nothing to do otherwise, it is a guard."""

    conditions: tuple[Index, ...]
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True)
class Alloc:
    buffer: Buffer
    body: Body


@dataclass(frozen=True, slots=True)
class Let:
    """Names an int64 that depends on data, or on an address. Only the last passes make one."""

    name: str
    value: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class Store:
    tensor: str
    indices: tuple[Index, ...]
    value: Expr
    stream: bool = False  # past the caches


@dataclass(frozen=True, slots=True)
class Prefetch:
    tensor: str
    indices: tuple[Index, ...]  # may lie outside the tensor
    is_far: bool = False  # it is used so much later that it should wait in the second cache


@dataclass(frozen=True, slots=True)
class Check:
    """Ends the call if a scalar is not 0. It stands in no loop but the time loop."""

    failures: Load
    line: int  # of the formula


@dataclass(frozen=True, slots=True)
class Barrier:
    """The threads of a GPU's block wait here for each other."""


Stmt = For | If | Alloc | Let | Store | Prefetch | Check | Barrier
Body = tuple[Stmt, ...]


@dataclass(frozen=True)
class Function:
    arguments: tuple[Buffer, ...]
    body: Body
    threads: int
    terms: int  # of its longest reduction by min or max, in a typical call
    parameters: tuple[Size, ...] = field(default=(), kw_only=True)  # passed after the arguments
    requires: tuple[Index, ...] = field(default=(), kw_only=True)  # of those: each is >= 0
    aligned: frozenset[str] = field(default=frozenset(), kw_only=True)  # buffers, by `align`
    shifting: frozenset[str] = field(default=frozenset(), kw_only=True)  # and by `shift_loads`
    preparations: tuple[Preparation, ...] = field(default=(), kw_only=True)  # of the last arguments

    @property
    def buffers(self) -> dict[str, Buffer]:
        local = [stmt.buffer for stmt in statements(self.body) if isinstance(stmt, Alloc)]
        return {buffer.name: buffer for buffer in (*self.arguments, *local)}


@dataclass(frozen=True)
class Preparation:
    """How one of a kernel's buffers is computed from constants, once for all calls."""

    function: Function  # it takes those constants, and then the buffer
    key: str  # equal where equal constants would give an equal buffer


def counted(name: str, extent: Index | int, kind: Kind, body: Body) -> For:
    return For(name, constant(0), as_index(extent), kind, body)


def statements(body: Body) -> Iterator[Stmt]:
    """Every statement, parents first."""
    pending = list(reversed(body))
    while pending:
        stmt = pending.pop()
        yield stmt
        if isinstance(stmt, If):
            pending += reversed(stmt.otherwise)
        if isinstance(stmt, For | If | Alloc | Let):
            pending += reversed(stmt.body)


def rewrite_statements(body: Body, rule: Callable[[Stmt], Stmt]) -> Body:
    """Apply `rule` to every statement, children first."""
    done = []
    for stmt in body:
        if isinstance(stmt, If):
            stmt = replace(stmt, otherwise=rewrite_statements(stmt.otherwise, rule))
        if isinstance(stmt, For | If | Alloc | Let):
            stmt = replace(stmt, body=rewrite_statements(stmt.body, rule))
        done.append(rule(stmt))
    return tuple(done)


def has_loop(body: Body, kind: Kind) -> bool:
    return any(isinstance(stmt, For) and stmt.kind == kind for stmt in statements(body))


def instructions(expr: Expr, unrolled: Collection[str] = ()) -> int:
    """Roughly how many instructions an expression takes, not counting its loads.

    Of a choice that `unrolled` loops settle, each copy has one branch.
    """
    match expr:
        case Where(tests) if unrolled and all(t.variables() <= {*unrolled} for t in tests):
            return max(instructions(expr.then, unrolled), instructions(expr.otherwise, unrolled))
    weights = MATH | {"round": 0, "div": 4, "div_fma": 7, "sqrt": 4, "floordiv": 8, "mod": 8}
    weights |= {"bitcast": 0, "gather": 4}
    operations = [node for node in walk(expr) if isinstance(node, Op)]
    return sum([weights.get(op.name, 1) for op in operations if not _is_widening_load(op)])


def _is_widening_load(op: Op) -> bool:
    return op.name == "cast" and op.args[0].type in HALVES and isinstance(op.args[0], Load)


def code_size(body: Body, unrolled: tuple[str, ...] = ()) -> int:
    """Roughly how many instructions a body takes once it is unrolled."""
    size = 0
    for stmt in body:
        match stmt:
            case For(name, start, stop, "unrolled" | "dot", inside):
                size += (stop.const - start.const) * code_size(inside, (*unrolled, name))
            case For(body=inside) | Alloc(body=inside):
                size += code_size(inside, unrolled)
            case If(_, then, otherwise):
                size += code_size(then + otherwise, unrolled)
            case Store(value=value):
                size += 1 + instructions(value, unrolled)
            case Prefetch():
                size += 1
    return size
