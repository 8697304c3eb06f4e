"""Triangles: the tests of indices under which a tensor is read, and how much they leave out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from space.ir.expr import Const, Expr, Load, Op, Where, children, identity
from space.ir.index import Index

Conditions = tuple[Index, ...]  # each is >= 0

GRID_POINTS = 1 << 16  # at which a share is estimated


def term_guards(body: Expr, reduction: str | None) -> tuple[Conditions, Expr]:
    """The tests without which a reduction's term changes nothing, and the term where they hold."""
    guards: Conditions = ()
    while (
        reduction and isinstance(body, Where) and body.otherwise == identity(reduction, body.type)
    ):
        guards, body = guards + body.conditions, body.then
    return guards, body


def needed_part(
    tensor: str, element: Sequence[Index], readers: Iterable[tuple[Expr, Conditions]]
) -> Conditions:
    """The tests between an element's indices that hold wherever it is read.

    A reader is its body, and the tests that hold wherever it is needed itself.
    """
    found = []
    for body, known in readers:
        for load, conditions in _reads(body, tensor, known):
            pairs = () if load.border else zip(load.indices, element, strict=True)
            own = {name: e - i.const for i, e in pairs if (name := (i - i.const).name)}
            tests = [each for each in conditions if len(each.variables()) > 1]
            found.append([each.substitute(own) for each in tests if each.variables() <= own.keys()])
    tightest = [{t.terms: t.const for t in sorted(each, key=lambda t: -t.const)} for each in found]
    shared = [terms for each in tightest[:1] for terms in each if all(terms in t for t in tightest)]
    return tuple([Index(terms, max([each[terms] for each in tightest])) for terms in shared])


def _reads(expr: Expr, tensor: str, known: Conditions) -> Iterator[tuple[Load, Conditions]]:
    match expr:
        case Load() if expr.tensor == tensor:
            yield expr, known
        case Where(conditions, then, otherwise) | Op(
            "select", (Where(conditions, Const(1), Const(0)), then, otherwise)
        ):
            yield from _reads(then, tensor, known + conditions)
            denied = (-conditions[0] - 1,) if len(conditions) == 1 else ()
            yield from _reads(otherwise, tensor, known + denied)
        case _:
            for child in children(expr):
                yield from _reads(child, tensor, known)


def share(conditions: Conditions, extents: Mapping[str, int]) -> float:
    """About what part of a box passes the tests. Those that are not linear count as passed."""
    tests = [each for each in conditions if all(atom in extents for atom, _ in each.terms)]
    names = sorted({name for each in tests for name in each.variables()})
    if not names or not all(extents[name] for name in names):
        return 1.0
    counts = [min(extents[name], round(GRID_POINTS ** (1 / len(names)))) for name in names]
    steps = [
        (np.arange(n) + 0.5) * (extents[a] / n) // 1 for a, n in zip(names, counts, strict=True)
    ]
    grid = dict(zip(names, np.meshgrid(*steps, sparse=True, indexing="ij"), strict=True))
    inside = np.ones(counts, bool)
    for test in tests:
        inside &= test.const + sum(c * grid[str(name)] for name, c in test.terms) >= 0
    return float(np.mean(inside))
