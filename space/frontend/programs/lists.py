"""Lists. One that is never changed is a tuple of values, and any other lies in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from space.errors import InputError
from space.frontend.loops.recorder import Restart
from space.frontend.loops.sequences import List
from space.frontend.programs import numbers
from space.frontend.programs.arrays import allocate, element, kept, store
from space.frontend.programs.code import Allocate, Assign, View
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.writer import Writer
from space.frontend.terms.nodes import Position, Read, Tensor, Term
from space.frontend.terms.promotion import number
from space.ir.index import Index, variable


class Literal(List):
    origin: object  # its syntax, and the calls that led there


@dataclass(frozen=True, eq=False)
class Growing:
    """Its items are numbers, or tuples with a number from each column."""

    origin: object
    count: str  # the variable that holds its length
    columns: tuple[tuple[View, bool], ...]  # each with whether its numbers are Python's own
    has_tuples: bool

    def length(self, w: Writer) -> Index:
        return w.index(Read(Tensor(self.count, "int64"), ()), low=Index())

    def item(self, w: Writer, index: Index) -> Any:
        found = [
            numbers.convert(element(w, view, (index,)), view.type, weak)
            for view, weak in self.columns
        ]
        return tuple(found) if self.has_tuples else found[0]

    def put(self, w: Writer, index: Index, item: Any) -> None:
        known = w.lists[self.origin]
        if _columns([*known, item]) != _columns(known):
            known.append(item)
            raise Restart
        values = [kept(w, each) for each in (item if self.has_tuples else (item,))]
        for (view, _), value in zip(self.columns, values, strict=True):
            store(w, view, (index,), value)

    def resize(self, w: Writer, length: Term) -> None:
        if self in w.iterated:
            raise InputError("This changes the length of a list that a loop runs over.")
        w.emit(Assign(self.count, length))
        w.emit(*[Allocate(view.memory, (), keeps=True) for view, _ in self.columns])

    def append(self, w: Writer, item: Any) -> None:
        last = self.length(w)
        self.resize(w, Position(last + 1))
        self.put(w, last, item)


def new_list(w: Writer, syntax: object, items: Sequence[Any]) -> Literal | Growing:
    origin = w.calls, syntax
    if origin not in w.lists:
        literal = Literal(items)
        literal.origin = origin
        return literal
    count = w.fresh("length")
    known, shape = w.lists[origin], (variable(count),)
    with w.inside([]):  # `resize` allocates them
        columns = tuple((allocate(w, "list", type, shape), weak) for type, weak in _columns(known))
    made = Growing(origin, count, columns, isinstance(known[0], tuple))
    made.resize(w, number(0))
    for item in items:
        made.append(w, item)
    return made


def changed(w: Writer, value: Any, *examples: Any) -> Growing:
    """The list in memory. The first time, the function is read again to put it there."""
    if isinstance(value, Growing):
        return value
    if not isinstance(value, Literal) or not (items := [*value, *examples]):
        raise InputError("Only a list that this function makes, on one path, can be changed.")
    _columns(items)
    w.lists[value.origin] = items
    raise Restart


def _columns(items: Sequence[Any]) -> list[tuple[str, bool]]:
    rows = [item if type(item) is tuple else (item,) for item in items]
    forms = {(type(item) is tuple, len(row)) for item, row in zip(items, rows, strict=True)}
    if len(forms) > 1 or not all(row and all(isinstance(x, Scalar) for x in row) for row in rows):
        raise InputError("A list that changes holds numbers, or tuples of as many numbers each.")
    return [numbers.common(*column) for column in zip(*rows, strict=True)]
