"""Equations as the text of a formula, in which each tensor, size and index has its own name."""

import ast
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count

from space.frontend.formula.assumptions import Assumptions
from space.frontend.formula.definition import Definition
from space.frontend.formula.expressions import CONSTANTS
from space.frontend.terms.arithmetic import split_constant
from space.frontend.terms.equations import Block, Equation, SourceLine
from space.frontend.terms.gathers import Assertion
from space.frontend.terms.nodes import (
    TRUE,
    Number,
    Op,
    Position,
    Read,
    Reduce,
    Tensor,
    Term,
    Test,
    conjuncts,
    index_of,
    stem,
    variables,
)
from space.frontend.terms.operations import OPERATORS
from space.frontend.terms.sizes import Sizes
from space.ir.index import Index, variable

Scope = Mapping[str, str]  # the printed name of each loop variable
Parse = Callable[..., Definition]  # `Definition.parse`, or one that remembers its results


@dataclass(frozen=True)
class Formula:
    definition: Definition
    sizes: dict[str, int]
    places: tuple[SourceLine, ...]  # of each line
    assumptions: Assumptions

    @property
    def lines(self) -> tuple[int, ...]:
        """For each of its lines, the line of the function's file."""
        return tuple(place.kernel_line for place in self.places)


class Printer:
    """A kernel's identity is a digest of this text, so no spelling here may change.

    With `clamps`, arrays are read through `edge`, which needs no proof of bounds.
    """

    def __init__(self, sizes: Sizes, clamps: bool = False) -> None:
        self.sizes, self.clamps = sizes, clamps
        self.names: dict[Tensor | str, str] = {}
        self.places: list[SourceLine] = []  # of the lines so far
        self._indices: set[str] = set()

    def write(
        self,
        blocks: Sequence[Block],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        parse: Parse = Definition.parse,
    ) -> Formula:
        declared = self._declare(inputs), self._declare(outputs)
        text = "\n".join(self._lines(blocks))
        defined = [equation.tensor for block in blocks for equation in block.equations]
        between = self._declare(t for t in defined if t.is_declared and t not in outputs)
        values = {self.names.get(name): value for name, value in self.sizes.values.items()}
        definition = parse(text, *declared, between)
        sizes = {name: values[name] for name in definition.size_names}
        return Formula(definition, sizes, tuple(self.places), self._assumptions())

    def name(self, thing: Tensor | str) -> str:
        """Of a tensor or a size. Those that are named first keep the source's names."""
        if thing not in self.names:
            own = thing.name if isinstance(thing, Tensor) else thing
            self.names[thing] = self._fresh(self.sizes.spellings.get(own, own), self._indices)
        return self.names[thing]

    def index_name(self, name: str, scope: Scope) -> str:
        return self._fresh(name, scope.values())

    def extent(self, term: Term) -> str:
        return self._term(term, {})

    def expression(self, term: Term, scope: Scope) -> str:
        """With only the brackets that it needs."""
        return _respelled(self._term(term, scope))

    def _assumptions(self) -> Assumptions:
        sizes, pinned = self.sizes, self.sizes.pinned_counts()
        counts = {size: name for size, name in sizes.counts.items() if name not in pinned}
        least: dict[str, int] = {}  # of the conditions that differ only in their constants
        for condition in dict.fromkeys(map(sizes.resolve, sizes.conditions)):
            rest, const = split_constant(condition)
            if variables(rest):
                text = self._term(rest, {})
                least[text] = min(const, least.get(text, const))
        texts = [f"{text} {const:+}" if const else text for text, const in least.items()]
        for size in filter(sizes.solved.__contains__, counts):
            own, other = self.name(size), self._term(sizes.solved[size], {})
            texts += [f"{own} - {other}", f"{other} - {own}"]
        return Assumptions(
            tuple(sorted(map(_respelled, texts))),
            tuple((name, self.name(size)) for size, name in counts.items()),
            tuple(sizes.reasons.values()),
        )

    def _declare(self, tensors: Iterable[Tensor]) -> dict[str, str]:
        declared = {}
        for tensor in tensors:
            shape = ", ".join(map(self.extent, tensor.shape))
            declared[self.name(tensor)] = f"{tensor.type}[{shape}]" if shape else tensor.type
        return declared

    def _lines(self, blocks: Sequence[Block]) -> Iterator[str]:
        for block in blocks:
            scope: Scope = {}
            if block.loop and block.place:
                scope = self._enter(block.loop[0], {})
                self.places.append(block.place)
                yield f"{self._range(*block.loop, scope)}:"
            for equation in block.equations:
                self.places.append(equation.place)
                yield ("    " if block.loop else "") + self._line(equation, scope)

    def _enter(self, name: str, scope: Scope) -> Scope:
        self._indices.add(printed := self.index_name(name, scope))
        return {**scope, name: printed}

    def _line(self, equation: Equation, scope: Scope) -> str:
        if isinstance(equation.tensor, Assertion):
            return f"assert {self.expression(equation.value, scope)}"
        name, axes = self.name(equation.tensor), equation.axes
        for axis in axes:
            scope = self._enter(axis, scope)
        left = f"{name}[{', '.join(scope[axis] for axis in axes)}]" if axes else name
        return f"{left} = {self.expression(equation.value, scope)}"

    def _index(self, index: Index, scope: Scope) -> str:
        if name := index.name:
            return scope.get(name) or self.name(name)
        names = {name: scope.get(name) or self.name(name) for name in sorted(index.variables())}
        return str(index.substitute({name: variable(new) for name, new in names.items()}))

    def _range(self, name: str, start: Term, stop: Term, scope: Scope) -> str:
        ends = [stop] if index_of(start) == Index() else [start, stop]
        return f"for {scope[name]} in range({', '.join(self.expression(e, scope) for e in ends)})"

    def _fresh(self, name: str, avoided: Collection[str]) -> str:
        first = stem(name) if stem(name).isidentifier() else "x"
        taken = {*CONSTANTS, *self.names.values(), *avoided}
        options = chain([first], (f"{first}_{n}" for n in count(2)))
        return next(option for option in options if option not in taken)

    def _term(self, term: Term, scope: Scope) -> str:
        match term:
            case Number(complex(real=real, imag=imaginary), type, weak):
                return f"{'' if weak else type}(complex({real!r}, {imaginary!r}))"
            case Number(value, type, weak):
                return f"{'' if weak else type}({value!r})"
            case Position(index, type, weak):
                return f"{'' if weak else type}({self._index(index, scope)})"
            case Test():
                return f"({self._test(term, scope)})"
            case Read(tensor, subscripts):
                indices = ", ".join(self._term(each, scope) for each in subscripts)
                name = self.name(tensor)
                array = f"edge({name})" if self.clamps and tensor.is_declared else name
                return f"{array}[{indices}]" if indices else name
            case Op("gather", (Read(tensor), *rest)):
                return f"edge({self.name(tensor)})[{', '.join(self._term(i, scope) for i in rest)}]"
            case Op("and"):
                return f"({' and '.join(self._term(part, scope) for part in conjuncts(term))})"
            case Op(name, args):
                texts = [self._term(arg, scope) for arg in args]
                if name in OPERATORS:
                    return f"({OPERATORS[name].form.format(*texts)})"
                return f"{name}({', '.join(texts)})"
            case Reduce(function, ranges, keep, body):
                clauses = []
                for name, start, stop in ranges:
                    scope = self._enter(name, scope)
                    clauses.append(self._range(name, start, stop, scope))
                clauses += [] if keep == TRUE else [f"if {self._term(keep, scope)}"]
                return f"{function}({self._term(body, scope)} {' '.join(clauses)})"

    def _test(self, test: Test, scope: Scope) -> str:
        """With a loop variable alone on the left, as in `i < n - 1`."""
        left = Index(self.sizes.moving(test.index)[-1:])
        word, right = "==" if test.exact else ">=", left - test.index
        if left.terms and left.terms[0][1] < 0:
            word, left, right = ("==", -left, -right) if test.exact else ("<", -left, -right + 1)
        return f"{self._index(left, scope)} {word} {self._index(right, scope)}"


@lru_cache(4096)
def _respelled(text: str) -> str:
    return ast.unparse(ast.parse(text))
