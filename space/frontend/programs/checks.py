"""Loop versioning: an inner loop whose indices are in bounds at both its ends runs unchecked.

for k in range(lo, hi):             if 0 <= lo < len(x) and 0 <= hi - 1 < len(x):
    at = locate(k, len(x))    ->        for k in range(lo, hi): s += x[k]
    s += x[at]                      else:
                                        (the loop as it was)
"""

from collections import Counter
from dataclasses import dataclass, replace

from space.frontend.loops.logic import all_of
from space.frontend.programs.code import (
    Assign,
    Body,
    For,
    If,
    Locate,
    Memory,
    Statement,
    assigned,
    is_innermost,
    map_bodies,
    names_in,
    statements,
)
from space.frontend.programs.inputs import SMALL
from space.frontend.terms.nodes import (
    Op,
    Position,
    Read,
    Term,
    map_children,
    reads,
    size,
    substitute,
)
from space.frontend.terms.operations import build
from space.ir.index import Index

LARGEST_INDEX = 64  # nodes


def with_fast_paths(body: Body) -> Body:
    return [
        _versioned(each)
        if isinstance(each, For) and is_innermost(each)
        else map_bodies(each, with_fast_paths)
        for each in body
    ]


def _versioned(loop: For) -> Statement:
    tests, proved = list[Term](), set[str]()

    def prove(body: Body, values: _Values) -> None:
        for each in body:
            if isinstance(each, Assign):
                values.define(each)
            elif isinstance(each, Locate):
                index = values.at_entry(each.value)
                extent = values.at_entry(Position(each.extent))
                is_fixed = extent and loop.name not in names_in(extent)
                if index and extent and is_fixed and _is_affine(index, loop.name):
                    tests.extend(_in_bounds(loop, index, extent))
                    proved.add(each.name)
                    values.known[each.name] = index
            # What a branch assigns is known only inside it.
            for inner in (getattr(each, "body", []), getattr(each, "otherwise", [])):
                prove(inner, replace(values, known=dict(values.known)))

    counts = Counter(each.name for each in statements(loop.body) if isinstance(each, Assign))
    prove(loop.body, _Values(assigned(loop.body), {x for x in counts if counts[x] == 1}, {}))
    if not proved:
        return loop

    def unchecked(body: Body) -> Body:
        return [
            Assign(each.name, each.value)
            if isinstance(each, Locate) and each.name in proved
            else map_bodies(each, unchecked)
            for each in body
        ]

    fast = replace(loop, body=unchecked(loop.body))
    return If(all_of(dict.fromkeys(tests)), [fast], [replace(loop, kind="rare")])


def _in_bounds(loop: For, index: Term, extent: Term) -> list[Term]:
    first, second, last = (
        substitute(index, {loop.name: Position(at)})
        for at in (loop.start, loop.start + 1, loop.stop - 1)
    )
    tests = [build("(0 <= i) & (i < n)", i=end, n=extent) for end in (first, last)]
    if isinstance(index, Position) and index.index.stride(loop.name) in (-1, 0, 1):
        return tests
    # Otherwise the index might wrap around, and come back into bounds at the last iteration.
    spans = build("b - a", a=first, b=second), Position(loop.stop - loop.start)
    return tests + [build("(-most < x) & (x < most)", x=span, most=SMALL) for span in spans]


@dataclass(frozen=True)
class _Values:
    """Expresses a loop's values in its own variable and in what is known before it."""

    changing: set[str]
    once: set[str]  # those of them that only one statement assigns
    known: dict[str, Term]

    def define(self, statement: Assign) -> None:
        if statement.name in self.once and (value := self.at_entry(statement.value)):
            self.known[statement.name] = value

    def at_entry(self, term: Term) -> Term | None:
        if any(isinstance(read.tensor, Memory) for read in reads(term)):
            return None
        found = self._inlined(term)
        is_known = not names_in(found) & self.changing
        return found if is_known and size(found) <= LARGEST_INDEX else None

    def _inlined(self, term: Term) -> Term:
        match term:
            case Read(tensor) if tensor.name in self.known:
                return self.known[tensor.name]
            case Position(index) if index.variables() & self.known.keys():
                total: Term = Position(
                    Index(tuple(t for t in index.terms if t[0] not in self.known), index.const)
                )
                for atom, c in index.terms:
                    if isinstance(atom, str) and atom in self.known:
                        total = build("t + c * a", t=total, c=c, a=self.known[atom])
                return total
        return map_children(term, self._inlined)


def _is_affine(term: Term, name: str) -> bool:
    if name not in names_in(term):
        return True
    match term:
        case Position(index, "int64"):
            return index.stride(name) is not None
        case Op("add" | "sub" | "neg" | "int64", args, "int64"):
            return all(_is_affine(arg, name) for arg in args)
        case Op("mul", args, "int64"):
            moving = [arg for arg in args if name in names_in(arg)]
            return len(moving) == 1 and _is_affine(moving[0], name)
    return False
