"""Collects serial code while a function's syntax is walked."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from space.errors import InputError
from space.frontend.loops.logic import negate
from space.frontend.loops.scalars import cast
from space.frontend.programs.bounds import Bounds
from space.frontend.programs.code import (
    Assign,
    Body,
    Exit,
    If,
    Locate,
    Memory,
    Statement,
    View,
)
from space.frontend.programs.failures import OutOfBounds
from space.frontend.terms.equations import SourceLine
from space.frontend.terms.nodes import (
    Number,
    Op,
    Position,
    Read,
    Tensor,
    Term,
    Test,
    index_of,
    position,
    size,
)
from space.frontend.terms.operations import build
from space.ir.index import Index, variable
from space.ir.types import is_integer

MOST_STATEMENTS = 20_000
SMALL_TERM = 8  # nodes, up to which an operand is repeated and not named
FARTHEST = 1 << 40  # a constant beyond it is kept out of indices, whose sums must not overflow


class TooLarge(Exception):
    """The program has too many statements to compile."""


class Ended(Exception):
    """The code that is being written always leaves before this point."""


@dataclass(frozen=True)
class Cause:
    """Why a statement cannot be compiled."""

    place: SourceLine
    reason: str

    def __str__(self) -> str:
        return f"{self.place}\n{self.reason}"


class Writer:
    def __init__(
        self,
        place: SourceLine,
        may_assume: bool,
        lists: dict[object, list[Any]],
        methods: set[ast.Call],
    ) -> None:
        self.place, self.bounds = place, Bounds(may_assume)
        self.body: Body = []
        self.causes: list[Cause] = []
        self.lines: set[int] = set()  # of the function's statements
        self.written: set[int] = set()  # the roots of the arrays that are stored to
        self.detached: set[int] = set()  # roots that it would be wrong to write
        self.originals: dict[Memory, Memory] = {}  # of copies that NumPy may have made views
        self.lists = lists  # for the syntax of each list that is changed, items that it has held
        self.methods = methods  # the calls of the user's methods that are named as an array's are
        self.calls: tuple[ast.Call, ...] = ()  # that are being read
        self.iterated: list[object] = []  # the lists that open loops run over
        self.carried: tuple[Memory, ...] = ()  # by the loops that are open
        self.bits: dict[Tensor, int] = {}  # that a Python integer needs, if fewer than all
        self.adopted: dict[Term, str] = {}  # the NumPy type that a carried Python integer takes
        self.large: set[Term] = set()  # the integer arguments that need over 31 bits
        self.narrow: dict[Term, SourceLine] = {}  # operators on numbers, which Numba would widen
        self.stretched: list[View] = []  # what the latest array expression broadcasts
        self.copies: dict[View, View] = {}  # to read in place of those
        self.in_counted_loop = False
        self.call: Callable[..., Any]  # reads a call of any function in its place
        self.count = self._emitted = 0

    def number(self) -> int:
        self.count += 1
        return self.count

    def fresh(self, name: str) -> str:
        return f"{name}#{self.number()}"

    def emit(self, *statements: Statement) -> None:
        self._emitted += len(statements)
        if self._emitted > MOST_STATEMENTS:
            raise TooLarge
        self.body += statements

    @contextmanager
    def inside(self, body: Body, *facts: Index) -> Iterator[Body]:
        outer, self.body = self.body, body
        try:
            with self.bounds.given(*facts):
                yield body
        finally:
            self.body = outer

    def cell(self, name: str, type: str, weak: bool = False, is_final: bool = True) -> Read:
        """A new variable. One that is not final is assigned again in a loop."""
        return Read(Tensor(self.fresh(name), type, is_final=is_final), (), weak)

    def keep(self, term: Term, name: str = "value") -> Term:
        """The value as it is now, whatever is assigned later."""
        if isinstance(term, Number | Position | Test):
            return term
        if isinstance(term, Read) and term.tensor.is_final:
            return term
        if isinstance(term, Op) and term.name == "boxed":
            return replace(term, args=(self.keep(term.args[0], name),))
        cell = self.cell(name, term.type, term.weak)
        self.emit(Assign(cell.tensor.name, term))
        self.bits[cell.tensor] = self.width(term)
        return cell

    def small(self, term: Term) -> Term:
        return term if size(term) <= SMALL_TERM else self.keep(term)

    def width(self, term: Term) -> int:
        """About how many bits an integer needs. Sizes, and sums of small numbers, count as 31."""
        match term:
            case Number(value) if is_integer(term.type):
                return int(value).bit_length()
            case Position(index):
                return 30 + max([abs(c).bit_length() for _, c in index.terms], default=1)
            case Read(tensor) if tensor in self.bits:
                return self.bits[tensor]
            case Op("mul", args):
                return min(63, sum(map(self.width, args)))
            case Op("add" | "sub" | "neg" | "abs" | "min" | "max" | "bitor" | "xor", args):
                return max(map(self.width, args))
            case Op("int64" | "floordiv" | "shr", (first, *_)) | Op("mod", (_, first)):
                return self.width(first)
            case Op("bitand", (_, Number(mask) as first) | (Number(mask) as first, _)) if mask >= 0:
                return self.width(first)
        return {"bool": 1, "int8": 8, "uint8": 8, "int16": 16, "uint16": 16, "int32": 31}.get(
            term.type, 63
        )

    def integer(self, term: Term) -> Term:
        """As an int64, for an index or a size."""
        if not is_integer(term.type) and not (term.type == "bool" and term.weak):
            raise InputError(f"An index, a size or a loop's end is an integer, not {term.type}.")
        if term.type == "uint64":
            term = build("min(a, most)", a=term, most=(1 << 63) - 1)
        return cast(term, "int64", weak=True)

    def index(self, term: Term, low: Index | None = None, high: Index | None = None) -> Index:
        """An integer as an index. `low` and `high` are what is known of one that is not affine."""
        index = index_of(term)
        if index is not None and abs(index.const) <= FARTHEST:
            return index
        term = self.integer(term)
        if isinstance(term, Read) and term.tensor.is_final and low is None:
            return variable(term.tensor.name)
        self.emit(Assign(name := self.fresh("n"), term))
        self.bounds.declare(name, low, high)
        return variable(name)

    def constant(self, term: Term) -> int:
        if isinstance(term, Number) and isinstance(term.value, int):
            return int(term.value)
        index = index_of(term)
        if index is None or (value := self.bounds.known(index)) is None:
            raise InputError("An integer constant or argument is needed here.")
        return value

    def locate(self, term: Term, extent: Index, name: str | None) -> Index:
        """The index of an element of the array `name`, or with no name of one that broadcasts."""
        index = index_of(term)
        if index is not None and name is not None:
            for option in (index + extent,) if index.const < 0 and not index.terms else (index,):
                if self.bounds.holds(option, extent - 1 - option):
                    return option
        value = self.small(self.integer(term))
        problem = f"Index {{}} is out of bounds for an axis of {name} with {{}} elements."
        failure = self.failure(OutOfBounds, problem, value, position(extent)) if name else None
        self.emit(Locate(located := self.fresh("at"), value, extent, failure))
        self.bounds.declare(located, Index(), extent - 1)
        return variable(located)

    def failure(self, kind: type[Exception], problem: str, *values: Term) -> Exit:
        """`problem` has {} for each value."""
        return Exit(values, partial(_raise, kind, self.place, problem), kind)

    def is_sure(self, test: Term) -> bool:
        match test:
            case Number(value):
                return bool(value)
            case Test(index, exact):
                return self.bounds.holds(index, *[-index] * exact)
            case Op("not", (Test(index, True),)):
                return self.bounds.holds(index - 1) or self.bounds.holds(-index - 1)
            case Op("and" | "or" as word, args):
                return (all if word == "and" else any)(map(self.is_sure, args))
            case Op("not", (Op("and" | "or" as word, args),)):
                return (any if word == "and" else all)(self.is_sure(negate(a)) for a in args)
        return False

    def check(self, test: Term, kind: type[Exception], problem: str, *values: Term) -> None:
        if not self.is_sure(test):
            self.emit(If(negate(test), [self.failure(kind, problem, *values)], []))

    def fail(self, kind: type[Exception], problem: str) -> NoReturn:
        self.emit(self.failure(kind, problem))
        raise Ended


def facts_of(test: Term, outcome: bool = True) -> Sequence[Index]:
    """The conditions that hold wherever the test has this outcome."""
    match test:
        case Test(index, exact=False):
            return [index if outcome else -index - 1]
        case Test(index) if outcome:
            return [index, -index]
        case Op("not", (inner,)):
            return facts_of(inner, not outcome)
        case Op("and" | "or" as word, args) if (word == "and") == outcome:
            return [fact for arg in args for fact in facts_of(arg, outcome)]
    return []


def _raise(kind: type[Exception], place: SourceLine, problem: str, *values: Any) -> NoReturn:
    raise kind(f"{place}\n{problem.format(*values)}")
