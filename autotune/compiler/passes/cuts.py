"""The tests in a loop's body, and the parts into which one cuts the loop."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from space.analysis.ranges import Ranges
from space.ir.expr import IndexValue, Load, Where, walk
from space.ir.index import Index, atom_variables, maximum, minimum, variable
from space.ir.loops import Alloc, Body, For, If, Store


def divides(cut: Index, ranges: Ranges) -> bool:
    """Whether the test goes both ways, and each side will remember which."""
    return (
        ranges.decide(cut) is None
        and ranges.assume([cut]).decide(cut) is True
        and ranges.deny((cut,)).decide(cut) is False
    )


def part(loop: For, test: Index) -> For:
    """The iterations in which a test holds. It is linear in the loop's variable."""
    step = test.coefficient(loop.name)
    rest = test - variable(loop.name) * step
    if step < 0:
        return replace(loop, stop=minimum(loop.stop, rest // -step + 1))
    return replace(loop, start=maximum(loop.start, (-rest + (step - 1)) // step))


def terms_of(test: Index, loops: Collection[str]) -> Index:
    """The part of a test that changes with these loops."""
    terms = [(atom, c) for atom, c in test.terms if not atom_variables(atom).isdisjoint(loops)]
    return Index(tuple(terms))


def tests_in(
    body: Body, inner: dict[str, str], ranges: Ranges
) -> Iterator[tuple[Index, bool, dict[str, str], Ranges]]:
    """Each test, whether it is a guard, and the kinds and ranges of the loops down to it."""
    for stmt in body:
        match stmt:
            case For(name, start, stop, kind, inside):
                yield from tests_in(inside, {**inner, name: kind}, ranges.within(name, start, stop))
            case Alloc(_, inside):
                yield from tests_in(inside, inner, ranges)
            case If(conditions, then, otherwise):
                if not otherwise:
                    yield from ((test, True, inner, ranges) for test in conditions)
                yield from tests_in(then + otherwise, inner, ranges)
            case Store(value=value):
                for node in walk(value):
                    match node:
                        case Where(conditions):
                            yield from ((test, False, inner, ranges) for test in conditions)
                        case Load(_, indices):
                            yield from ((t, False, inner, ranges) for t in _kinks(indices, ranges))
                        case IndexValue(index):
                            yield from ((t, False, inner, ranges) for t in _kinks([index], ranges))


def _kinks(indices: Iterable[Index], ranges: Ranges) -> Iterator[Index]:
    """The breakpoints of indices: where a clamp meets its limit, or a modulus wraps."""
    for index in indices:
        for piece in index.pieces():
            if piece.op in ("min", "max"):
                yield piece.right - piece.left
            elif piece.op == "%" and piece.right.terms:
                yield from (piece.left, piece.right - 1 - piece.left)
            elif piece.op == "%":
                period = piece.right.const
                low, high = (end // period for end in ranges.bounds(piece.left))
                if high - low <= 2:
                    yield piece.left - (low + 1) * period
