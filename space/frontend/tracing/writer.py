"""A graph as a formula: what is shared, reduced or read many times gets a line of its own."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, islice

from space.frontend.formula.expressions import CONSTANTS
from space.frontend.terms.arithmetic import simplify
from space.frontend.terms.equations import Block, Equation, SourceLine, without_dead
from space.frontend.terms.gathers import Assertion
from space.frontend.terms.nodes import Read, Tensor, Term, map_reads, reads, variables
from space.frontend.terms.printer import Formula, Parse, Printer, Scope
from space.frontend.tracing.extents import terms
from space.frontend.tracing.graph import Graph, View, axes, axis_names, simplified

MOST_OPERATIONS = 40  # in one line, which keeps it readable and its nesting within bounds


def write_formula(
    graph: Graph, results: Sequence[View], updates: Mapping[Tensor, View], parse: Parse
) -> Formula:
    """The outputs are the results, and then the inputs that are updated."""
    patches = _patches(graph, results, updates)
    if len(updates) > 1:  # none may be overwritten until all have been read
        updates = {
            tensor: view
            if view.tensor in patches
            else graph.define("new", view.type, view.shape, view.element, [view], own_line=True)
            for tensor, view in updates.items()
        }
    outputs: dict[Tensor, View] = {}
    for view in results:  # one that is a whole node is that node, which saves a copy
        is_node = _is_whole(view) and view.tensor not in outputs
        outputs[view.tensor if is_node else Tensor("", view.type, terms(view.shape))] = view
    outputs |= updates
    copies = [
        Equation(tensor, axis_names(len(view.shape)), view.element, _place(graph, view))
        for tensor, view in outputs.items()
        if tensor not in graph.nodes and tensor not in patches.values()
    ]
    assertions = [tensor for tensor in graph.nodes if isinstance(tensor, Assertion)]
    roots = [*[view.tensor for view in outputs.values()], *assertions]
    live = without_dead([node.equation for node in graph.nodes.values()], roots)
    kept = {*_shared(graph, live, roots), *outputs, *assertions}
    equations = _inlined(graph, [*live, *copies], kept)
    equations = [_renamed(equation, patches) for equation in equations]
    printer = _Printer(graph, list(outputs), [equation.tensor for equation in equations])
    resolved = [
        replace(each, value=simplified(graph.sizes.resolve(each.value))) for each in equations
    ]
    return printer.write([Block(resolved)], printer.inputs, list(outputs), parse)


def _patches(
    graph: Graph, results: Sequence[View], updates: Mapping[Tensor, View]
) -> dict[Tensor, Tensor]:
    """The assignments to parts of arguments that can be made in place, each with its argument.

    Any other makes a whole new array, as logged formulas do. None of those has a count.
    """
    patches = {}
    ends = Counter([view.tensor for view in (*results, *updates.values())])
    for argument, view in updates.items() if graph.sizes.counts else ():
        readers = [
            tensor for tensor, node in graph.nodes.items() if argument in node.equation.sources
        ]
        is_alone = readers == [view.tensor] and ends[view.tensor] == 1 and not ends[argument]
        if is_alone and _is_whole(view) and view.tensor in graph.own_lines:
            patches[view.tensor] = argument
    return patches


def _renamed(equation: Equation, names: Mapping[Tensor, Tensor]) -> Equation:
    def renamed(read: Read) -> Read:
        return replace(read, tensor=names[read.tensor]) if read.tensor in names else read

    tensor = names.get(equation.tensor, equation.tensor)
    return replace(equation, tensor=tensor, value=map_reads(equation.value, renamed))


def _is_whole(view: View) -> bool:
    tensor, everywhere = view.tensor, Read(view.tensor, axes(len(view.shape)))
    return not tensor.is_input and terms(view.shape) == tensor.shape and view.element == everywhere


def _place(graph: Graph, view: View) -> SourceLine:
    return graph.place() if view.tensor.is_input else graph.nodes[view.tensor].equation.place


def _shared(graph: Graph, live: Sequence[Equation], roots: Sequence[Tensor]) -> set[Tensor]:
    """The tensors whose inlining would repeat work, or make a line too long."""
    uses, repeated = Counter(roots), set(graph.own_lines)
    for read, scope in chain.from_iterable(equation.uses() for equation in live):
        uses[read.tensor] += 1
        if {*scope} - variables(read):
            repeated.add(read.tensor)
    operations, shared = Counter[Tensor](), set()
    for tensor in [equation.tensor for equation in live]:
        operands = graph.nodes[tensor].operands
        size = 1 + sum(operations[operand] for operand in operands)
        # A constant, an index, or a cast of an input, which the rules want to see in a product.
        is_free = not operands or (tensor.name == "cast" and operands[0].is_input)
        if (uses[tensor] > 1 or tensor in repeated or size > MOST_OPERATIONS) and not is_free:
            shared.add(tensor)
        else:
            operations[tensor] = size
    return shared


def _inlined(graph: Graph, equations: Sequence[Equation], kept: set[Tensor]) -> list[Equation]:
    """The equations of the kept tensors, with the others in them, from the last to the first."""

    def expand(read: Read) -> Term:
        if read.tensor.is_input or read.tensor in kept:
            return read
        value = simplified(graph.nodes[read.tensor].equation.inlined(read))
        if any(map(graph.is_too_complex, reads(value))):
            kept.add(read.tensor)
            return read
        return map_reads(value, expand)

    last_first = (each for each in reversed(equations) if each.tensor in kept)
    return [replace(each, value=map_reads(each.value, expand)) for each in last_first][::-1]


class _Printer(Printer):
    """NumPy code names no index and no size, so they get letters, and tensors get numbers."""

    def __init__(self, graph: Graph, outputs: Sequence[Tensor], defined: Sequence[Tensor]) -> None:
        super().__init__(graph.sizes)
        self.inputs = [view.tensor for view in graph.inputs.values()]
        self._taken = {*CONSTANTS, *keyword.kwlist}
        for tensor in self.inputs:
            self._give(tensor, [tensor.name], tensor.name, 2)
        for size, argument in graph.sizes.counts.items():
            self._give(size, [argument], argument, 2)
        self._taken |= graph.fixed  # so that `--size N` cannot be taken for a parameter N
        for tensor in outputs:
            self._give(tensor, ["result"], "result", 2)
        for tensor in defined:
            self._give(tensor, [], tensor.name, 1)
        shown = variables(*[self.sizes.resolve(n) for tensor in self.inputs for n in tensor.shape])
        for size in filter(shown.__contains__, self.sizes.values):
            self._give(size, "MNKLPQRS", "N", 2)

    def index_name(self, name: str, scope: Scope) -> str:
        return next(islice(self._unused("ijklmnpq", "i", 2), len(scope), None))

    def extent(self, term: Term) -> str:
        return super().extent(simplify(self.sizes.resolve(term)))

    def expression(self, term: Term, scope: Scope) -> str:
        """Without the doubled brackets of a generator. A line has at most one, at its end."""
        return re.sub(r"(\w)\(\((.* for .*)\)\)$", r"\1(\2)", super().expression(term, scope))

    def _give(self, thing: Tensor | str, first: Iterable[str], stem: str, start: int) -> None:
        if thing not in self.names:
            self.names[thing] = next(self._unused(first, stem, start))
            self._taken.add(self.names[thing])

    def _unused(self, first: Iterable[str], stem: str, start: int) -> Iterator[str]:
        names = chain(first, (f"{stem}{n}" for n in count(start)))
        return (name for name in names if name not in self._taken)
