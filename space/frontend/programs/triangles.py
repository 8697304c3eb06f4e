"""Gives a region's triangular loops and temporaries the indices of the arrays they are cut from.

    for i in range(n):                         for i in range(n):
        t = np.empty(n - i)                        t = np.empty(n)
        for j in range(n - i):          ->         for j in range(i, n):
            t[j] = a[i] * a[i + j]                     t[j] = a[i] * a[j]

Then each operand moves with one loop, and a product is scheduled as a product.
"""

from dataclasses import replace

from space.frontend.programs.code import (
    Allocate,
    Body,
    For,
    Memory,
    Shape,
    Statement,
    map_bodies,
    map_terms,
    statements,
)
from space.frontend.programs.windows import Loops, extreme
from space.frontend.terms.nodes import Position, Read, Term, map_reads, substitute
from space.ir.index import Index, variable


def squared(body: Body, loops: Loops = ()) -> Body:
    result: Body = []
    while body:
        each, *body = body
        if isinstance(each, Allocate):
            extents = each.memory.extents
            shifts = tuple(_shift(extent, loops) for extent in extents)
            shape = [extreme(x + s, loops, True) for x, s in zip(extents, shifts, strict=True)]
            memory = replace(each.memory, shape=tuple(map(Position, shape)))
            body = [_moved(later, each.memory, memory, shifts) for later in body]
            each = replace(each, memory=memory)
        elif isinstance(each, For):
            each = _shifted(each, _shift(each.stop, loops))
            each = replace(each, body=squared(each.body, [*loops, each]))
        else:
            each = map_bodies(each, lambda inner: squared(inner, loops))
        result.append(each)
    return result


def _shift(length: Index, loops: Loops) -> Index:
    """How much outer loops have taken from the front."""
    lost = [(loop, -c) for loop in loops if (c := length.coefficient(loop.name)) < 0]
    return sum([(variable(loop.name) - loop.start) * c for loop, c in lost], Index())


def _shifted(loop: For, shift: Index) -> For:
    if shift == Index() or any(isinstance(each, Allocate) for each in statements(loop.body)):
        return loop
    own = variable(loop.name) - shift

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, For):
            start, stop = (
                x.substitute({loop.name: own}) for x in (statement.start, statement.stop)
            )
            statement = replace(statement, start=start, stop=stop)
        return map_bodies(statement, lambda inner: list(map(visit, inner)))

    body = [
        map_terms(x, lambda term: substitute(term, {loop.name: Position(own)})) for x in loop.body
    ]
    return replace(
        loop, start=loop.start + shift, stop=loop.stop + shift, body=list(map(visit, body))
    )


def _moved(statement: Statement, old: Memory, new: Memory, shifts: Shape) -> Statement:
    def move(read: Read) -> Term:
        if read.tensor is not old:
            return read
        return Read(new, tuple(Position(i + s) for i, s in zip(read.indices, shifts, strict=True)))

    return map_terms(statement, lambda term: map_reads(term, move))
