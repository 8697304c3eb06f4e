"""Serial code as Python, for people to read, and for a region to be translated as any loops are."""

import keyword
import math
from collections.abc import Iterator, Sequence
from itertools import chain, count

from space.frontend.programs.code import (
    Allocate,
    Assign,
    Bind,
    Block,
    Body,
    Exit,
    For,
    If,
    Jump,
    Locate,
    Memory,
    Overlap,
    Region,
    Repeat,
    Statement,
    Store,
    View,
    assigned,
    statements,
)
from space.frontend.terms.nodes import Number, Op, Position, Read, Term, Test, stem
from space.frontend.terms.operations import COMPARISONS, OPERATORS
from space.ir.index import Index, variable
from space.ir.types import is_float

_FORMS = {name: each.form for name, each in OPERATORS.items()}
_FORMS |= {"min": "np.minimum({}, {})", "max": "np.maximum({}, {})", "round": "np.rint({})"}
_FORMS |= {name: f"np.{name}" for name in ("inf", "nan", "pi")} | {"boxed": "np.float64({})"}
_OF_MATH = ("erf", "erfc", "lgamma")
_TAKEN = {"np", "ml_dtypes", "math", "range", "float", "min", "max", *keyword.kwlist}

Line = tuple[str, int | None]  # with the line of the function that it came from


class Printer:
    def __init__(self) -> None:
        self.names: dict[str | Memory, str] = {}

    def name(self, thing: str | Memory) -> str:
        if thing not in self.names:
            own = thing if isinstance(thing, str) else thing.name
            first = stem(own) + own.partition(".")[2] if stem(own).isidentifier() else "x"
            options = chain([first], (f"{first}_{n}" for n in count(2)))
            taken = _TAKEN.union(self.names.values())
            self.names[thing] = next(option for option in options if option not in taken)
        return self.names[thing]

    def lines(self, body: Body, depth: int = 0, line: int | None = None) -> Iterator[Line]:
        for each in body:
            line = each.place.kernel_line if isinstance(each, For) else line
            yield "    " * depth + self._head(each), line
            if isinstance(each, If | For | Repeat | Block | Region):
                yield from self.lines(each.body, depth + 1, line)
            if isinstance(each, If) and each.otherwise:
                yield "    " * depth + "else:", line
                yield from self.lines(each.otherwise, depth + 1, line)
        if not body:
            yield "    " * depth + "pass", line

    def _head(self, statement: Statement) -> str:
        match statement:
            case Assign(name, value):
                return f"{self.name(name)} = {self.term(value)}"
            case Store(target, value):
                return f"{self.term(target)} = {self.term(value)}"
            case Locate(name, value, extent):
                return f"{self.name(name)} = {self.term(value)}  # checked: {self.index(extent)}"
            case Allocate(memory):
                shape = "".join(f"{self.index(extent)}, " for extent in memory.extents)
                return (
                    f"{self.name(memory)} = np.empty(({shape.strip()}), {_qualified(memory.type)})"
                )
            case Bind(memory, view):
                return f"{self.name(memory)} = {self._view(view)}"
            case Overlap(name, pairs):
                listed = [f"({self._view(one)}, {self._view(other)})" for one, other in pairs]
                return f"{self.name(name)} = overlap({', '.join(listed)})"
            case Exit(values, _, fails):
                listed = [self._view(x) if isinstance(x, View) else self.term(x) for x in values]
                return f"{'raise' if fails else 'return'} {', '.join(listed)}".strip()
            case If(test):
                return f"if {self.term(test)}:"
            case For(name, start, stop):
                ends = [stop] if start == Index() else [start, stop]
                return f"for {self.name(name)} in range({', '.join(map(self.index, ends))}):"
            case Repeat():
                return "while True:"
            case Block(label):
                return f"with {self.name(label)}:"
            case Jump(label):
                return f"leave({self.name(label)})"
        return f"with region(if_={self.term(statement.test)}):"

    def _view(self, view: View) -> str:
        if view == View.of(view.memory, view.is_complex):
            return self.name(view.memory)
        shape = ", ".join(map(self.index, view.shape))
        return f"view({self.term(view.reals.read([Index()] * len(view.reals.shape)))}, {shape})"

    def index(self, index: Index) -> str:
        names = sorted(index.variables())
        return str(index.substitute({name: variable(self.name(name)) for name in names}))

    def term(self, term: Term) -> str:
        match term:
            case Number(value, type, weak):
                text = repr(value) if math.isfinite(value) else f"float('{value}')"
                return (
                    f"({text})"
                    if weak and value < 0
                    else text
                    if weak
                    else f"{_qualified(type)}({text})"
                )
            case Position(index, "int64"):
                return self.index(index) if index.name else f"({self.index(index)})"
            case Position(index, type):
                return f"np.{type}({self.index(index)})"
            case Test(index, exact):
                return f"({self.index(index)} {'==' if exact else '>='} 0)"
            case Read(Memory() as tensor):
                return f"{self.name(tensor)}[{', '.join(map(self.index, term.indices))}]"
            case Read(tensor):
                return self.name(tensor.name)
        assert isinstance(term, Op)
        texts = [self._operand(arg, term) for arg in term.args]
        if term.name in _FORMS:
            return f"({_FORMS[term.name].format(*texts)})"
        if term.name in _OF_MATH:
            return f"np.{term.type}(math.{term.name}({texts[0]}))"
        if term.name.startswith("as_"):
            return f"{_qualified(term.args[0].type)}({texts[0]}).view({_qualified(term.type)})"
        return f"{_qualified(term.name)}({', '.join(texts)})"

    def _operand(self, arg: Term, user: Op) -> str:
        """A variable in an index may hold NumPy's int64, which would widen what it meets."""
        types = {each.type for each in user.args if not isinstance(each, Position | Number)} - {
            "bool"
        }
        type = types.pop() if user.name in COMPARISONS and types else user.type
        is_converted = is_float(type) or (user.name not in COMPARISONS and type != "int64")
        if isinstance(arg, Position) and is_converted and user.name != type:
            return f"{_qualified(type)}({self.term(arg)})"
        return self.term(arg)


def _qualified(name: str) -> str:
    return f"{'ml_dtypes' if name == 'bfloat16' else 'np'}.{name}"


def listing(body: Body) -> str:
    return "".join(f"{text}\n" for text, _ in Printer().lines(body))


def region_function(region: Region) -> Sequence[Line]:
    """Its parameters are the arrays, the scalars and the sizes.

    A scalar that it assigns is passed as an array of one element.
    """
    printer, changed = Printer(), assigned(region.nests)
    line = next(x.place.kernel_line for x in statements(region.nests) if isinstance(x, For))
    boxes = {name: printer.name(f"{name}#box") for name in region.scalars if name in changed}
    names = list(map(printer.name, region.arrays))
    names += [boxes.get(name) or printer.name(name) for name in (*region.scalars, *region.sizes)]
    return [
        (f"def region({', '.join(names)}):", line),
        *[(f"    {printer.name(name)} = {box}[0]", line) for name, box in boxes.items()],
        *printer.lines(region.nests, 1, line),
        *[(f"    {box}[0] = {printer.name(name)}", line) for name, box in boxes.items()],
    ]
