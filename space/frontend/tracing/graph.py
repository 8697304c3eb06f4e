"""What a trace records: immutable tensors, each defined element by element from views of others."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.formula.declarations import known_type
from space.frontend.tracing.sizes import ONE, Shape, Sizes, extents
from space.frontend.tracing.tape import Tape
from space.frontend.tracing.text import axes, placeholders, simplify, substitute

ACTIVE: ContextVar[Graph] = ContextVar("graph")


@dataclass(frozen=True, eq=False)
class Node:
    """An input, or else `text` at each index."""

    name: str  # of the argument or the operation; the writer makes it unique
    type: str
    shape: Shape
    text: str = ""
    operands: tuple[View, ...] = ()
    line: int = 0  # in the function's file

    @property
    def is_literal(self) -> bool:
        return self.name == "literal" and bool(self.text)


@dataclass(frozen=True)
class View:
    """Slices, transposes, reshapes and broadcasts are all a node read at some indices."""

    node: Node
    indices: tuple[str, ...]  # one for each of the node's axes, in terms of this view's
    shape: Shape

    @property
    def type(self) -> str:
        return self.node.type

    def at(self, indices: Sequence[str], shape: Shape) -> View:
        return View(self.node, compose(self.indices, indices), shape)


class Graph:
    def __init__(self, code: CodeType, parameters: int) -> None:
        self.sizes = Sizes()
        self.tape = Tape(parameters)
        self.inputs: dict[Node, int] = {}  # with the slot of the tape that holds each
        self.constants: dict[Hashable, int] = {}  # the slots of arrays, by their contents
        self.fixed: set[str] = set()  # the scalar parameters whose values the code looked at
        self.nodes: dict[Hashable, Node] = {}  # operands first; equal work is one node
        self.own_lines: set[Node] = set()  # they must not become part of a reader's line
        self.first_line = code.co_firstlineno
        self._code = code

    def input(self, name: str, type: str, shape: tuple[int, ...], slot: int) -> View:
        key = (slot, type)
        if key not in self.nodes:
            self.nodes[key] = Node(name, type, tuple(map(self.sizes.new, shape)))
            self.inputs[self.nodes[key]] = slot
        node = self.nodes[key]
        return View(node, axes(len(shape)), node.shape)

    def define(
        self,
        name: str,
        type: str,
        shape: Shape,
        text: str,
        operands: Sequence[View] = (),
        own_line: bool = False,
    ) -> View:
        """A new tensor. Its node leaves out the axes along which nothing changes."""
        used = placeholders("i", text, *[index for view in operands for index in view.indices])
        kept = {axis: n for axis, n in zip(axes(len(shape)), shape, strict=True) if axis in used}
        renamed = dict(zip(kept, axes(len(kept)), strict=True))
        reads = [
            View(view.node, tuple(simplify(substitute(i, renamed)) for i in view.indices), ())
            for view in operands
        ]
        node = Node(name, type, tuple(kept.values()), substitute(text, renamed), tuple(reads))
        key = (type, node.shape, node.text, frozenset(reads) if _commutes(node) else node.operands)
        node = self.nodes.setdefault(key, replace(node, line=self._line()))
        if own_line:
            self.own_lines.add(node)
        return View(node, tuple(kept), shape)

    def broadcast(self, views: Sequence[View]) -> list[View]:
        shape: Shape = (ONE,) * max(len(view.shape) for view in views)
        for view in views:
            padded = (ONE,) * (len(shape) - len(view.shape)) + view.shape
            sizes = list(map(self.sizes.broadcast, shape, padded))
            shape = tuple(size for size in sizes if size)
            if len(shape) < len(sizes):
                shapes = " and ".join(str(extents(view.shape)) for view in views)
                raise InputError(f"The shapes {shapes} do not broadcast together.")
        return [self.broadcast_to(view, shape) for view in views]

    def broadcast_to(self, view: View, shape: Shape) -> View:
        return view.at(self.broadcast_indices(view.shape, shape), shape)

    def broadcast_indices(self, have: Shape, shape: Shape) -> list[str]:
        spare, indices = len(shape) - len(have), []
        for axis, size in enumerate(have, spare):
            if spare < 0 or size.value not in (1, shape[axis].value):
                raise InputError(f"The shape {extents(have)} cannot stretch to {extents(shape)}.")
            stretches = size.value != shape[axis].value or self.sizes.is_one(size)
            self.sizes.equate(size, ONE if stretches else shape[axis])
            indices.append("0" if stretches else f"_i{axis}")
        return indices

    def _line(self) -> int:
        frame = inspect.currentframe()
        while frame and frame.f_code is not self._code:
            frame = frame.f_back
        return frame.f_lineno if frame else self.first_line


def active() -> Graph:
    if graph := ACTIVE.get(None):
        return graph
    raise InputError("A traced value has no numbers outside its function. Return it instead.")


def compose(outer: Iterable[str], inner: Sequence[str]) -> tuple[str, ...]:
    """The indices `outer`, with their axes replaced by `inner`."""
    values = dict(zip(axes(len(inner)), inner, strict=True))
    return tuple(simplify(substitute(index, values)) for index in outer)


def type_name(dtype: Any) -> str:
    return known_type(np.dtype(dtype).name)


def _commutes(node: Node) -> bool:
    return node.name in ("add", "multiply") and len(node.operands) == 2
