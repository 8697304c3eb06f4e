"""What a trace records: immutable tensors, each defined element by element from views of others."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any

from space.errors import InputError
from space.frontend.formula.folding import MAX_PIECES
from space.frontend.terms import promotion
from space.frontend.terms.arithmetic import as_index, simplify
from space.frontend.terms.equations import Equation, SourceLine
from space.frontend.terms.gathers import Assertion
from space.frontend.terms.nodes import (
    Op,
    Read,
    Tensor,
    Term,
    map_reads,
    substitute,
    symbol,
    variables,
    walk,
)
from space.frontend.terms.sizes import Sizes
from space.frontend.terms.views import reinterpreted
from space.frontend.tracing.extents import ONE, ZERO, Shape, Size, extents, terms
from space.frontend.tracing.tape import Tape

ACTIVE: ContextVar[Graph] = ContextVar("graph")
MANY_NODES, MOST_NODES = 120, 20_000
MANY_ARRAYS = 4
LARGEST_SUBSCRIPT = 2000  # nodes


class Refusal(InputError):
    """Why the function cannot be traced. The graph hears of it, in case the function catches it."""

    def __init__(self, message: str = "", line: int | None = None) -> None:
        super().__init__(message, line)
        if graph := ACTIVE.get(None):
            graph.refusals.append(self)


@dataclass(frozen=True)
class Node:
    """How a tensor is computed. The tensor's name is that of the operation."""

    equation: Equation
    operands: tuple[Tensor, ...]


@dataclass(frozen=True)
class View:
    """Slices, transposes, reshapes and broadcasts are all a tensor read at some subscripts."""

    element: Read  # in terms of this view's axes
    shape: Shape

    @property
    def type(self) -> str:
        return self.element.type

    @property
    def tensor(self) -> Tensor:
        return self.element.tensor

    def at(self, subscripts: Sequence[Term], shape: Shape) -> View:
        element = Read(self.tensor, compose(self.element.subscripts, subscripts))
        if active().is_too_complex(element):  # each reshape repeats the subscripts before it
            copy = active().define("reshaped", self.type, self.shape, self.element, [self], True)
            element = Read(copy.tensor, compose(copy.element.subscripts, subscripts))
        return View(element, shape)

    def as_type(self, type: str) -> View:
        """The same bits."""
        if type == self.type:
            return self
        try:
            value = reinterpreted(self.element, type)
        except InputError as error:
            raise Refusal(*error.args) from None
        return active().define("view", type, self.shape, value, [self])


class Graph:
    def __init__(self, code: CodeType, parameters: int, may_grow: Callable[[], bool]) -> None:
        self.sizes = Sizes()
        self.sizes.place = self.place
        self.size_slots: dict[str, tuple[int, int | None]] = {}  # a size's array and axis, or count
        self.tape = Tape(parameters)
        self.inputs: dict[tuple[int, str], View] = {}  # by the slot of the tape, and the type
        self.constants: dict[Hashable, int] = {}  # the slots of arrays, by their contents
        self.fixed: set[str] = set()  # the scalar parameters whose values the code looked at
        self.nodes: dict[Tensor, Node] = {}  # operands first
        self.own_lines: set[Tensor] = set()  # they must not become part of a reader's line
        # Of "truth", "text" and "index": the function was given a traced bool or an array's
        # text, or has read at indices from data.
        self.exposed: set[str] = set()
        self.refusals: list[InputError] = []
        self._known: dict[Hashable, Tensor] = {}  # equal work is one node
        self._code, self._may_grow = code, may_grow
        self._next_review, self._arrays_met = MANY_NODES, 0

    def input(self, name: str, type: str, shape: tuple[int, ...], slot: int) -> View:
        if (slot, type) not in self.inputs:
            sizes = tuple(self._size(name, n, slot, axis) for axis, n in enumerate(shape))
            tensor = Tensor(name, type, terms(sizes), is_input=True)
            self.inputs[slot, type] = View(Read(tensor, axes(len(shape))), sizes)
        return self.inputs[slot, type]

    def _size(self, array: str, value: int, slot: int, axis: int) -> Size:
        self.size_slots[name := f"#size{len(self.sizes.values)}"] = slot, axis
        return Size(value, self.sizes.declare(name, value, f"{array}.shape[{axis}]"))

    def count(self, argument: str, value: int, slot: int) -> Term:
        """An integer argument as a size."""
        self.size_slots[name := f"#size{len(self.sizes.values)}"] = slot, None
        return self.sizes.declare_count(name, value, argument)

    def define(
        self,
        name: str,
        type: str,
        shape: Shape,
        value: Term,
        operands: Sequence[View] = (),
        own_line: bool = False,
    ) -> View:
        """A new tensor, which leaves out the axes along which nothing changes."""
        used = variables(value)
        kept = [n for n, axis in enumerate(axis_names(len(shape))) if axis in used]
        own = axis_names(len(kept))
        value = simplified(
            substitute(value, {f"#axis{n}": symbol(to) for n, to in zip(kept, own, strict=True)})
        )
        sizes = tuple(shape[n].term for n in kept)
        key: Hashable = type, sizes, value
        if isinstance(value, Op) and value.name in ("add", "mul") and name in ("add", "multiply"):
            key = (type, sizes, name, frozenset(value.args)) if len(operands) == 2 else key
        if key not in self._known:
            count = len(self.nodes)
            if count >= MOST_NODES or (count and not self._may_unroll(count)):
                raise Refusal(f"It unrolls into over {count} operations, too many for one kernel.")
            self._known[key] = tensor = Tensor(name, type, sizes, is_final=True)
            equation = Equation(tensor, own, value, self.place())
            self.nodes[tensor] = Node(equation, tuple(view.tensor for view in operands))
        if own_line:
            self.own_lines.add(self._known[key])
        return View(Read(self._known[key], tuple(axes(len(shape))[n] for n in kept)), shape)

    def _may_unroll(self, count: int) -> bool:
        """A loop over layers keeps meeting new arrays, and a loop over time does not."""
        if count < self._next_review:
            return True
        self._next_review *= 2
        arrays = {
            t for node in self.nodes.values() for t in node.operands if t.is_input and t.shape
        }
        is_layered, self._arrays_met = len(arrays) > max(self._arrays_met, MANY_ARRAYS), len(arrays)
        if not is_layered:
            self._next_review = MOST_NODES
        return is_layered or self._may_grow()

    def stored(self, view: View) -> View:
        """A copy that has a declared shape, and so can be read at indices from data."""
        rank = len(view.shape)
        if view not in self._known:
            self._known[view] = tensor = Tensor("table", view.type, terms(view.shape))
            equation = Equation(tensor, axis_names(rank), view.element, self.place())
            self.nodes[tensor] = Node(equation, (view.tensor,))
            self.own_lines.add(tensor)
        return View(Read(self._known[view], axes(rank)), view.shape)

    def require(self, test: Term, operands: Sequence[View]) -> None:
        """Assert that indices are in bounds, whether or not anything uses what they read."""
        self.exposed.add("index")
        if ("assert", test) not in self._known:
            self._known["assert", test] = tensor = Assertion()
            equation = Equation(tensor, (), test, self.place())
            self.nodes[tensor] = Node(equation, tuple(view.tensor for view in operands))

    def is_too_complex(self, read: Read) -> bool:
        """Whether a subscript has more `//` and `%` than a formula takes."""
        for subscript in [each for each in read.subscripts if isinstance(each, Op)]:
            names = [node.name if isinstance(node, Op) else "" for node in walk(subscript)]
            if sum(map(names.count, ("floordiv", "mod", "min", "max"))) > MAX_PIECES:
                if len(names) > LARGEST_SUBSCRIPT:
                    return True
                self.sizes.hold(subscript)
                if not as_index(subscript, self.sizes.constants):
                    return True
        return False

    def pin(self, *sizes: Size) -> None:
        self.sizes.pin(*terms(sizes))

    def equate(self, one: Size, other: Size) -> None:
        self.sizes.equate(one.term, other.term)

    def compare(self, one: Size, other: Size | int) -> int:
        """-1, 0 or 1, in every call that the trace serves."""
        return self.sizes.sign((one - other).term)

    def is_ordered(self, *sizes: Size | int) -> bool:
        """Whether each is at most the next, in every call that the trace serves."""
        return all(self.sizes.decide((Size.of(b) - a).term) for a, b in pairwise(sizes))

    def is_empty(self, shape: Shape) -> bool:
        return not all(self.is_ordered(1, size) for size in shape)

    def is_one(self, size: Size) -> bool:
        """At every size, and not only in this call."""
        return size.value == 1 and simplify(self.sizes.resolve(size.term)) == ONE.term

    def broadcast_size(self, one: Size, other: Size) -> Size | None:
        """The size of two axes together, or None if they do not broadcast."""
        for short, long in ((one, other), (other, one)):
            if self.is_one(short) or (short.value == 1 and self.compare(long, 1)):
                self.pin(short)
                return long
        if one.value != other.value:
            return None
        self.equate(one, other)
        return one

    def broadcast(self, views: Sequence[View]) -> list[View]:
        shape: Shape = (ONE,) * max(len(view.shape) for view in views)
        for view in views:
            padded = (ONE,) * (len(shape) - len(view.shape)) + view.shape
            sizes = list(map(self.broadcast_size, shape, padded))
            shape = tuple(size for size in sizes if size)
            if len(shape) < len(sizes):
                shapes = " and ".join(str(extents(view.shape)) for view in views)
                raise Refusal(f"The shapes {shapes} do not broadcast together.")
        return [self.broadcast_to(view, shape) for view in views]

    def broadcast_to(self, view: View, shape: Shape) -> View:
        return view.at(self.broadcast_subscripts(view.shape, shape), shape)

    def broadcast_subscripts(self, have: Shape, shape: Shape) -> list[Term]:
        spare, subscripts = len(shape) - len(have), []
        for axis, size in enumerate(have, spare):
            if spare < 0 or size.value not in (1, shape[axis].value):
                raise Refusal(f"The shape {extents(have)} cannot stretch to {extents(shape)}.")
            stretches = self.is_one(size) or (
                size.value != shape[axis].value and self.compare(shape[axis], 1)
            )
            self.equate(size, ONE if stretches else shape[axis])
            subscripts.append(ZERO.term if stretches else axes(len(shape))[axis])
        return subscripts

    def place(self) -> SourceLine:
        """The line that the function has reached, or its first once it has returned."""
        frame = inspect.currentframe()
        while frame and frame.f_code is not self._code:
            frame = frame.f_back
        line = frame.f_lineno if frame else self._code.co_firstlineno
        return SourceLine(self._code.co_filename, line, "", line)


def active() -> Graph:
    if graph := ACTIVE.get(None):
        return graph
    raise InputError("A traced value has no numbers outside its function. Return it instead.")


@cache
def axis_names(rank: int) -> tuple[str, ...]:
    return tuple(f"#axis{n}" for n in range(rank))


@cache
def axes(rank: int) -> tuple[Term, ...]:
    return tuple(map(symbol, axis_names(rank)))


def compose(outer: Iterable[Term], inner: Sequence[Term]) -> tuple[Term, ...]:
    """The subscripts `outer`, with their axes replaced by `inner`."""
    return _composed(tuple(outer), tuple(inner))


@lru_cache(4096)
def _composed(outer: tuple[Term, ...], inner: tuple[Term, ...]) -> tuple[Term, ...]:
    values = dict(zip(axis_names(len(inner)), inner, strict=True))
    return tuple(simplify(substitute(subscript, values)) for subscript in outer)


def simplified(term: Term) -> Term:
    """With like terms collected in every subscript."""
    return map_reads(term, lambda read: Read(read.tensor, tuple(map(simplify, read.subscripts))))


def type_name(dtype: Any) -> str:
    try:
        return promotion.type_name(dtype)
    except InputError as error:
        raise Refusal(*error.args) from None
