"""Lines as the text of a formula, in which every tensor, size and index has a name of its own."""

import ast
from collections.abc import Collection, Mapping

from space.frontend.expressions import CONSTANTS
from space.frontend.loops.lines import Line
from space.frontend.loops.logic import parts
from space.frontend.loops.scalars import cast, choose, number
from space.frontend.loops.sizes import Sizes
from space.frontend.loops.stores import Tensor, stem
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
    """Names are given in the order of first use, so inputs go first and keep their own."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.names: dict[Tensor | str, str] = {}
        self._indices: set[str] = set()

    def name(self, thing: Tensor | str) -> str:
        """Of a tensor or a size."""
        if thing not in self.names:
            own = (
                thing.name if isinstance(thing, Tensor) else self.sizes.spellings.get(thing, thing)
            )
            self.names[thing] = self._fresh(own, self._indices)
        return self.names[thing]

    def declaration(self, tensor: Tensor) -> str:
        shape = ", ".join(self.index(extent, {}) for extent in tensor.shape)
        return f"{tensor.type}[{shape}]" if shape else tensor.type

    def enter(self, name: str, scope: Scope) -> Scope:
        printed = self._fresh(name, scope.values())
        self._indices.add(printed)
        return {**scope, name: printed}

    def line(self, line: Line, scope: Scope) -> str:
        value = line.value
        if any(read.indices for read in reads(value)):
            value = choose(line.needed, value, cast(number(0), value.type))
        name = self.name(line.tensor)
        for axis in line.axes:
            scope = self.enter(axis, scope)
        left = f"{name}[{', '.join(scope[axis] for axis in line.axes)}]" if line.axes else name
        return f"{left} = {ast.unparse(ast.parse(self._term(value, scope)))}"

    def index(self, index: Index, scope: Scope) -> str:
        names = {name: scope.get(name) or self.name(name) for name in sorted(index.variables())}
        return str(index.substitute({name: variable(new) for name, new in names.items()}))

    def range(self, name: str, start: Index, stop: Index, scope: Scope) -> str:
        ends = [self.index(end, scope) for end in ([stop] if start == Index() else [start, stop])]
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
                return f"{'' if weak else type}({self.index(index, scope)})"
            case Test():
                return f"({self._test(term, scope)})"
            case Read(tensor, indices):
                subscripts = ", ".join(self.index(index, scope) for index in indices)
                return self.name(tensor) + (f"[{subscripts}]" if indices else "")
            case Op("and"):
                return f"({' and '.join(self._term(part, scope) for part in parts(term))})"
            case Op(name, args):
                texts = [self._term(arg, scope) for arg in args]
                call = f"{name}({', '.join(texts)})"
                return f"({_FORMS[name].format(*texts)})" if name in _FORMS else call
            case Reduce(function, ranges, keep, body):
                clauses = []
                for name, start, stop in ranges:
                    scope = self.enter(name, scope)
                    clauses.append(self.range(name, start, stop, scope))
                clauses += [] if keep == TRUE else [f"if {self._term(keep, scope)}"]
                return f"{function}({self._term(body, scope)} {' '.join(clauses)})"

    def _test(self, test: Test, scope: Scope) -> str:
        """With a loop variable alone on the left, as in `i < n - 1`."""
        left = Index(self.sizes.moving(test.index)[-1:])
        word, right = "==" if test.exact else ">=", left - test.index
        if left.terms and left.terms[0][1] < 0:
            word, left, right = ("==", -left, -right) if test.exact else ("<", -left, -right + 1)
        return f"{self.index(left, scope)} {word} {self.index(right, scope)}"
