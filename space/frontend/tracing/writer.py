"""A graph as a formula: what is shared, reduced or read many times gets a line of its own."""

import keyword
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count

from space.frontend.formula.definition import Definition
from space.frontend.formula.expressions import CONSTANTS
from space.frontend.tracing.graph import Graph, Node, View
from space.frontend.tracing.sizes import Shape
from space.frontend.tracing.text import (
    axes,
    placeholders,
    simplify,
    substitute,
    without_spare_brackets,
)

MOST_OPERATIONS = 40  # in one line, which keeps it readable and its nesting within bounds


@dataclass(frozen=True)
class Formula:
    definition: Definition
    sizes: dict[str, int]
    lines: tuple[int, ...]  # for each of its lines, the line of the function's file


def write_formula(graph: Graph, results: Sequence[View], updates: dict[Node, View]) -> Formula:
    """The outputs are the results, and then the inputs that are updated."""
    if len(updates) > 1:  # none may be overwritten until all have been read
        updates = {
            node: graph.define("new", view.type, view.shape, "_o0", [view], own_line=True)
            for node, view in updates.items()
        }
    writer = _Writer(graph)
    outputs = [(writer.fresh("result"), view) for view in results]
    # A result that is a whole node lends it its name, which saves a copy.
    whole = {view.node: name for name, view in reversed(outputs) if _is_whole(view)}
    outputs += [(writer.tensors[node], view) for node, view in updates.items()]
    for node, has_line in _live_nodes(graph, [view for _, view in outputs]):
        if has_line or node in whole:
            writer.name(node, whole.get(node) or writer.fresh(node.name, numbered=True))
    for name, view in outputs:
        if whole.get(view.node) != name:
            writer.line(
                name, len(view.shape), writer.read(view), view.node.line or graph.first_line
            )
    return writer.finish(outputs)


def _is_whole(view: View) -> bool:
    node = view.node
    return bool(node.text) and view.shape == node.shape and view.indices == axes(len(view.shape))


def _live_nodes(graph: Graph, outputs: Sequence[View]) -> Iterator[tuple[Node, bool]]:
    """The computed nodes that feed an output, operands first, and whether each needs a line."""
    uses, repeated = Counter(view.node for view in outputs), set(graph.own_lines)
    for node in reversed(graph.nodes.values()):
        loops = {*axes(len(node.shape)), *placeholders("k", node.text)}
        for n, view in enumerate(node.operands if uses[node] else ()):
            uses[view.node] += placeholders("o", node.text).count(f"_o{n}")
            if loops - set(placeholders("ik", *view.indices)):
                repeated.add(view.node)
    operations = Counter[Node]()
    for node in graph.nodes.values():
        if uses[node] and node.text:
            size = 1 + sum(operations[view.node] for view in node.operands)
            has_line = uses[node] > 1 or node in repeated or size > MOST_OPERATIONS
            has_line = has_line and not _is_free(node)
            operations[node] = 0 if has_line else size
            yield node, has_line


def _is_free(node: Node) -> bool:
    """A constant, an index, or a cast of an input, which the rules want to see in a product."""
    return not node.operands or (node.name == "cast" and not node.operands[0].node.text)


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._taken = {*CONSTANTS, *keyword.kwlist}
        self.tensors = {node: self.fresh(node.name) for node in graph.inputs}
        self._taken |= graph.fixed  # so that `--size N` cannot be taken for a parameter N
        self._lines: list[tuple[str, int, str, int]] = []
        self._names: dict[str, str] = {}  # of the placeholders

    def fresh(self, stem: str, numbered: bool = False) -> str:
        names = chain([] if numbered else [stem], (f"{stem}{n}" for n in count(2 - numbered)))
        name = next(_unused(names, self._taken))
        self._taken.add(name)
        return name

    def name(self, node: Node, name: str) -> None:
        self.line(name, len(node.shape), self._body(node, axes(len(node.shape))), node.line)
        self.tensors[node] = name

    def line(self, name: str, rank: int, body: str, source_line: int) -> None:
        self._lines.append((name, rank, body, source_line))

    def read(self, view: View) -> str:
        if view.node in self.tensors:
            return self._element(self.tensors[view.node], view.indices)
        return self._body(view.node, view.indices)

    def finish(self, outputs: Sequence[tuple[str, View]]) -> Formula:
        known, inputs = self._graph.sizes, self._graph.inputs
        shown = known.resolve(" ".join(size.text for node in inputs for size in node.shape))
        free = sorted(set(placeholders("s", shown)), key=list(known.values).index)
        letters = chain("MNKLPQRS", (f"N{n}" for n in count(2)))
        sizes = dict(zip(free, _unused(letters, self._taken), strict=False))
        self._names |= sizes
        definition = Definition.parse(
            "\n".join(self._spell(name, rank, body) for name, rank, body, _ in self._lines),
            {self.tensors[node]: self._declare(node.type, node.shape) for node in inputs},
            {name: self._declare(view.type, view.shape) for name, view in outputs},
        )
        values = {name: known.values[size] for size, name in sizes.items()}
        return Formula(definition, values, tuple(line for *_, line in self._lines))

    def _body(self, node: Node, indices: Sequence[str]) -> str:
        values = dict(zip(axes(len(indices)), indices, strict=True))
        for n, view in enumerate(node.operands):
            if f"_o{n}" in placeholders("o", node.text):
                values[f"_o{n}"] = self.read(view.at(indices, ()))
        return substitute(node.text, values)

    def _element(self, name: str, indices: Sequence[str]) -> str:
        tensor = f"_t{len(self._names)}"
        self._names[tensor] = name
        resolved = [simplify(self._graph.sizes.resolve(index)) for index in indices]
        return f"{tensor}[{', '.join(resolved)}]" if indices else tensor

    def _spell(self, name: str, rank: int, body: str) -> str:
        text = self._graph.sizes.resolve(f"{self._element(name, axes(rank))} = {body}")
        letters = _unused(chain("ijklmnpq", (f"i{n}" for n in count(2))), self._taken)
        loops = [*axes(rank), *sorted(set(placeholders("k", body)))]
        return without_spare_brackets(
            substitute(text, self._names | dict(zip(loops, letters, strict=False)))
        )

    def _declare(self, type: str, shape: Shape) -> str:
        dimensions = [simplify(self._graph.sizes.resolve(size.text)) for size in shape]
        return f"{type}[{substitute(', '.join(dimensions), self._names)}]"


def _unused(names: Iterator[str], taken: Collection[str]) -> Iterator[str]:
    return (name for name in names if name not in taken)
