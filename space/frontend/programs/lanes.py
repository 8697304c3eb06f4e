"""Loop interchange: recurrences down independent columns run side by side, in vector lanes.

for c in range(n):                       for each strip of columns:
    s = 0.0                                  for c in strip: s[c] = 0.0
    for r in range(m):            ->         for r in range(m):
        s = s * 0.5 + x[r, c]                    for c in strip:
        y[r, c] = s                                  s[c] = s[c] * 0.5 + x[r, c]
                                                     y[r, c] = s[c]
"""

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from itertools import groupby

from space.frontend.programs.arrays import step_cost
from space.frontend.programs.code import (
    Allocate,
    Assign,
    Body,
    For,
    If,
    Memory,
    Statement,
    Store,
    accesses,
    assigned,
    is_innermost,
    map_bodies,
    map_terms,
    may_alias,
    names_in,
    operands,
    statements,
)
from space.frontend.terms.nodes import Position, Read, Term, map_reads, variables
from space.ir.index import Index, constant, minimum, variable

STRIP = 256  # columns, whose state stays in the first cache
FEWEST_LANES = 5


def in_lanes(loop: For, shared: Container[str]) -> Body | None:
    """`shared` are the variables that are also used outside the loop."""
    inner = list(statements(loop.body))
    changed = {each.name for each in inner if isinstance(each, Assign)}
    if not (_gains(loop, inner) and _is_parallel(loop, inner, changed, shared)):
        return None
    strip = variable(name := f"strip#{loop.name}")
    first = loop.start + strip * STRIP
    uses = Counter(x for run in _runs(loop.body) for x in assigned(run) | _read(run))
    types = {each.name: each.value.type for each in inner if isinstance(each, Assign)}
    arrays = {
        x: Memory(f"{x} lanes", types[x], (Position(constant(STRIP)),))
        for x in sorted(changed)
        if uses[x] > 1
    }
    lane = (Position(variable(loop.name) - first),)

    def widened(read: Read) -> Term:
        return (
            Read(arrays[read.tensor.name], lane, read.weak) if read.tensor.name in arrays else read
        )

    def stored(statement: Statement) -> Statement:
        if isinstance(statement, Assign) and statement.name in arrays:
            return Store(Read(arrays[statement.name], lane), statement.value)
        return map_bodies(statement, lambda body: list(map(stored, body)))

    def sunk(body: Body) -> Body:
        result: Body = []
        for is_loop, run in groupby(body, lambda each: isinstance(each, For)):
            if is_loop:
                result += [map_bodies(each, sunk) for each in run]
                continue
            own = [stored(map_terms(each, lambda term: map_reads(term, widened))) for each in run]
            stop = minimum(first + STRIP, loop.stop)
            result.append(replace(loop, start=first, stop=stop, body=own, kind="free"))
        return result

    strips = (loop.stop - loop.start + (STRIP - 1)) // STRIP
    allocations = [Allocate(memory, ()) for memory in arrays.values()]
    return [*allocations, For(name, Index(), strips, sunk(loop.body), loop.place)]


def _runs(body: Body) -> list[Body]:
    """The stretches between loops."""
    groups = groupby(body, lambda each: isinstance(each, For))
    own = [list(run) for is_loop, run in groups if not is_loop]
    return own + [run for each in body if isinstance(each, For) for run in _runs(each.body)]


def _read(body: Body) -> set[str]:
    return names_in(*[term for each in statements(body) for term in operands(each)])


def _gains(loop: For, inner: list[Statement]) -> bool:
    """Whether the inner loops' accesses would step less along this loop than they do."""
    count, leaves = (
        loop.stop - loop.start,
        [x for x in inner if isinstance(x, For) and is_innermost(x)],
    )
    if not count.terms and count.const < FEWEST_LANES:
        return False
    costs = [
        (step_cost(loop.name, x), step_cost(leaf.name, x))
        for leaf in leaves
        for x in accesses(leaf.body)
    ]
    return sum(own for own, _ in costs) < min(0, sum(other for _, other in costs))


def _is_parallel(
    loop: For, inner: list[Statement], changed: set[str], shared: Container[str]
) -> bool:
    """Whether each iteration has elements and variables of its own, and the same inner loops."""
    for each in inner:
        if not isinstance(each, Assign | Store | If | For) or variables(*operands(each)) & changed:
            return False
        if isinstance(each, If) and any(isinstance(x, For) for x in statements([each])):
            return False
        if isinstance(each, For) and loop.name in names_in(*operands(each)):
            return False
    touched = accesses(loop.body)
    for target in {each.target for each in inner if isinstance(each, Store)}:
        others = [x for x in touched if may_alias(x, target)]
        moving = assigned(loop.body)
        own = [
            n
            for n, i in enumerate(target.indices)
            if i.stride(loop.name) and not i.variables() & moving
        ]
        if not any(
            all(x.tensor is target.tensor and x.indices[n] == target.indices[n] for x in others)
            for n in own
        ):
            return False
    return not any(name in shared for name in changed)
