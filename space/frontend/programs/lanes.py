"""Loop interchange: recurrences down independent columns run side by side, in vector lanes.

for c in range(n):                       for each strip of columns:
    s = 0.0                                  for c in strip: s[c] = 0.0
    for r in range(m):            ->         for r in range(m):
        s = s * 0.5 + x[r, c]                    for c in strip:
        y[r, c] = s                                  s[c] = s[c] * 0.5 + x[r, c]
                                                     y[r, c] = s[c]
"""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import groupby

from space.frontend.programs.arrays import step_cost
from space.frontend.programs.code import (
    Allocate,
    Assign,
    Body,
    For,
    If,
    Locate,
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
from space.frontend.terms.nodes import Position, Read, Term, Test, map_reads, variables
from space.ir.index import Index, constant, minimum, variable

STRIP = 256  # columns, whose state stays in the first cache
FEWEST_LANES = 5


def in_lanes(loop: For, shared: Container[str]) -> Body | None:
    """`shared` are the variables that are also used outside the loop."""
    if checks := _first_checks(loop):
        rest = in_lanes(replace(loop, body=[x for x in loop.body if x not in checks]), shared)
        return rest and [If(Test(loop.stop - loop.start - 1), [*checks, *rest], [])]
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


def _first_checks(loop: For) -> Body:
    """The checks of indices that every iteration makes alike, before it has any other effect."""
    changing, checks = assigned([loop]), Body()
    targets = [each.target for each in statements(loop.body) if isinstance(each, Store)]
    for each in loop.body:
        if isinstance(each, Locate) and not _read([each]) & changing:
            if any(may_alias(x, target) for x in accesses([each]) for target in targets):
                break
            checks.append(each)
        elif not all(isinstance(x, Assign | If | For) for x in statements([each])):
            break
    return checks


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
    return not any(name in shared for name in changed) and all(
        keeps_to_its_own(loop, target, [x for x in touched if may_alias(x, target)])
        for target in {each.target for each in inner if isinstance(each, Store)}
    )


def keeps_to_its_own(loop: For, target: Read, others: Sequence[Read]) -> bool:
    """Whether along some axis these accesses all have one index, which no two iterations share."""
    moving = assigned(loop.body)
    return any(
        all(x.tensor is target.tensor and x.indices[n] == index for x in others)
        for n, index in enumerate(target.indices)
        if index.stride(loop.name) and not index.variables() & moving
    )
