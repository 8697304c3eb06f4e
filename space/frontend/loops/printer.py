"""Lines as the text of a formula, in which every tensor, size and index has a name of its own."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from space.errors import InputError
from space.frontend.formula.definition import Definition
from space.frontend.formula.expressions import CONSTANTS
from space.frontend.loops.lines import Block, Line
from space.frontend.loops.logic import parts
from space.frontend.loops.scalars import cast, choose, number
from space.frontend.loops.sizes import Sizes
from space.frontend.loops.stores import Place, Tensor, stem
from space.frontend.loops.terms import TRUE, Number, Op, Position, Read, Reduce, Term, Test, reads
from space.ir.index import Index, variable

Scope = Mapping[str, str]  # the printed name of each loop variable

_FORMS = {
    **{"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "pow": "{} ** {}"},
    **{"floordiv": "{} // {}", "mod": "{} % {}", "shl": "{} << {}", "shr": "{} >> {}"},
    **{"bitand": "{} & {}", "bitor": "{} | {}", "xor": "{} ^ {}", "invert": "~{}", "neg": "-{}"},
    **{"lt": "{} < {}", "le": "{} <= {}", "eq": "{} == {}", "ne": "{} != {}"},
    **{"or": "{} or {}", "not": "not {}", "select": "{1} if {0} else {2}"},
}


class Printer:
    """With `clamps`, arrays are read through `edge`, which needs no proof of bounds."""

    def __init__(
        self, sizes: Sizes, inputs: Sequence[Tensor], counts: Sequence[str], clamps: bool = False
    ) -> None:
        self.sizes, self.inputs, self.clamps = sizes, inputs, clamps
        self.names: dict[Tensor | str, str] = {}
        self._indices: set[str] = set()
        for parameter in list[Tensor | str]([*counts, *inputs]):  # first, so they keep their names
            self._name(parameter)

    def write(
        self, blocks: Sequence[Block], outputs: Sequence[Tensor]
    ) -> tuple[Definition, dict[str, int], tuple[Place, ...]]:
        """The formula, its sizes and each line's source. It is checked at those sizes."""
        inputs, declared = self._declare(self.inputs), self._declare(outputs)
        texts, places = zip(*self._texts(blocks), strict=True)
        between = [
            line.tensor for _, lines in blocks for line in lines if line.tensor not in outputs
        ]
        intermediates = self._declare(filter(_is_declared, between))
        values = {self.names.get(name): value for name, value in self.sizes.values.items()}
        try:
            definition = Definition.parse("\n".join(texts), inputs, declared, intermediates)
            sizes = {name: values[name] for name in definition.size_names}
            definition.program(sizes)
        except InputError as error:
            number = re.match(r"formula line (\d+)", str(error))
            place = places[int(number[1]) - 1 if number else 0]
            raise place.error(f"As a formula: {error}") from None
        return definition, sizes, places

    def _name(self, thing: Tensor | str) -> str:
        """Of a tensor or a size."""
        if thing not in self.names:
            own = thing.name if isinstance(thing, Tensor) else thing
            self.names[thing] = self._fresh(self.sizes.spellings.get(own, own), self._indices)
        return self.names[thing]

    def _declare(self, tensors: Iterable[Tensor]) -> dict[str, str]:
        declared = {}
        for tensor in tensors:
            shape = ", ".join(self._index(extent, {}) for extent in tensor.shape)
            declared[self._name(tensor)] = f"{tensor.type}[{shape}]" if shape else tensor.type
        return declared

    def _texts(self, blocks: Sequence[Block]) -> Iterator[tuple[str, Place]]:
        for loop, lines in blocks:
            scope = self._enter(loop.name, {}) if loop else {}
            if loop:
                yield f"{self._range(loop.name, loop.start, loop.stop, scope)}:", loop.place
            for line in lines:
                yield ("    " if loop else "") + self._line(line, scope), line.place

    def _enter(self, name: str, scope: Scope) -> Scope:
        printed = self._fresh(name, scope.values())
        self._indices.add(printed)
        return {**scope, name: printed}

    def _line(self, line: Line, scope: Scope) -> str:
        value = line.value
        if any(read.indices for read in reads(value)):
            value = choose(line.needed, value, cast(number(0), value.type))
        name = self._name(line.tensor)
        for axis in line.axes:
            scope = self._enter(axis, scope)
        left = f"{name}[{', '.join(scope[axis] for axis in line.axes)}]" if line.axes else name
        return f"{left} = {ast.unparse(ast.parse(self._term(value, scope)))}"

    def _index(self, index: Index, scope: Scope) -> str:
        names = {name: scope.get(name) or self._name(name) for name in sorted(index.variables())}
        return str(index.substitute({name: variable(new) for name, new in names.items()}))

    def _range(self, name: str, start: Index, stop: Index, scope: Scope) -> str:
        ends = [self._index(end, scope) for end in ([stop] if start == Index() else [start, stop])]
        return f"for {scope[name]} in range({', '.join(ends)})"

    def _fresh(self, name: str, avoided: Collection[str]) -> str:
        first = stem(name) if stem(name).isidentifier() else "x"
        taken = {*CONSTANTS, *self.names.values(), *avoided}
        options = (first, *[f"{first}_{n}" for n in range(2, len(taken) + 3)])
        return next(option for option in options if option not in taken)

    def _term(self, term: Term, scope: Scope) -> str:
        match term:
            case Number(value, type, weak):
                return f"({value!r})" if weak else f"{type}({value!r})"
            case Position(index, type, weak):
                return f"{'' if weak else type}({self._index(index, scope)})"
            case Test():
                return f"({self._test(term, scope)})"
            case Read(tensor, indices):
                subscripts = ", ".join(self._index(index, scope) for index in indices)
                name = self._name(tensor)
                array = f"edge({name})" if self.clamps and _is_declared(tensor) else name
                return f"{array}[{subscripts}]" if indices else name
            case Op("and"):
                return f"({' and '.join(self._term(part, scope) for part in parts(term))})"
            case Op(name, args):
                texts = [self._term(arg, scope) for arg in args]
                call = f"{name}({', '.join(texts)})"
                return f"({_FORMS[name].format(*texts)})" if name in _FORMS else call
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


def _is_declared(tensor: Tensor) -> bool:
    """Any other exists at every index, and is computed where it is needed."""
    return not (tensor.is_final or tensor.context.loops)
