"""Rewrites lines as one would write them by hand, which is the form that the rules know best.

acc[i, j] = 0
acc[i, j] = acc[i, j] + sum(...)    ->    C[i, j] = sum(...)
C[i, j] = acc[i, j]
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from space.frontend.loops.lines import Block, Line, line_of
from space.frontend.loops.logic import negate, parts
from space.frontend.loops.scalars import cast
from space.frontend.loops.sizes import Sizes
from space.frontend.loops.stores import Store, Tensor
from space.frontend.loops.terms import (
    Number,
    Op,
    Read,
    Reduce,
    Term,
    children,
    map_children,
    reads,
    size,
    substitute,
    variables,
    walk,
)
from space.ir.expr import identity
from space.ir.index import variable

LARGEST_LINE = 120  # nodes; a longer one keeps its parts on lines of their own


def tidy_blocks(stores: Sequence[Store], sizes: Sizes, outputs: Iterable[Tensor]) -> list[Block]:
    groups = groupby(stores, lambda store: store.context.time_loop)
    written = [(loop, [line_of(store, sizes) for store in group]) for loop, group in groups]
    live, blocks = set(outputs), list[Block]()
    for loop, lines in reversed(written):
        if loop:  # the next step reads them
            live |= {tensor for tensor in _read_by(lines) if not tensor.context.time_loop}
        if kept := _tidy(lines, live):
            live |= _read_by(kept)
            blocks.insert(0, (loop, kept))
    return blocks


def _read_by(lines: Iterable[Line]) -> set[Tensor]:
    return {read.tensor for line in lines for read in reads(line.value)}


def _tidy(lines: Sequence[Line], live: Collection[Tensor]) -> list[Line]:
    """`live` are the tensors whose values matter after the last line."""
    merged = list(lines)
    while (shorter := _merge(_without_dead(merged, live), live)) != merged:
        merged = shorter
    return [part for line in merged for part in _share_factors(line)]


def _without_dead(lines: Sequence[Line], live: Collection[Tensor]) -> list[Line]:
    needed, kept = set(live), []
    for line in reversed(lines):
        if line.tensor in needed:
            needed = (needed - {line.tensor}) | _read_by([line])
            kept.append(line)
    return kept[::-1]


def _merge(lines: list[Line], live: Collection[Tensor]) -> list[Line]:
    """Put each line's value where it is read, unless that would repeat work."""
    kept = []
    for n, line in enumerate(lines):
        later = range(n + 1, len(lines))
        end = next((m for m in later if lines[m].tensor is line.tensor), None)
        sees_it = later if end is None else range(n + 1, end + 1)
        users = [m for m in sees_it if line.tensor in _read_by([lines[m]])]
        stays = end is None and line.tensor in live
        moves = isinstance(line.value, Number) or (not stays and _can_move(lines, n, users))
        merged = {m: _inlined(line, lines[m]) for m in users if moves}
        moves = moves and all(_is_worthwhile(line, lines[m], new) for m, new in merged.items())
        for m, new in merged.items() if moves else ():
            lines[m] = new
        if stays or not moves:
            kept.append(line)
    return kept


def _is_worthwhile(line: Line, user: Line, merged: Line) -> bool:
    repeats = _reductions(merged) > _reductions(line) + _reductions(user)
    return not children(line.value) or (not repeats and size(merged.value) <= LARGEST_LINE)


def _can_move(lines: Sequence[Line], n: int, users: Sequence[int]) -> bool:
    line = lines[n]
    sources = _read_by([line])
    if any(between.tensor in sources for between in lines[n + 1 : max(users, default=n)]):
        return False
    if not children(line.value):
        return True
    uses = {(m, *use) for m in users for use in _uses(lines[m].value, line.tensor, lines[m].axes)}
    return len(uses) == 1 and all(
        any(index.variables() & {*scope} == {name} for index in read.indices)
        for _, read, scope in uses
        for name in scope
    )


def _uses(
    term: Term, tensor: Tensor, scope: tuple[str, ...]
) -> Iterator[tuple[Read, tuple[str, ...]]]:
    """Each read of a tensor, with the variables of the loops around it."""
    if isinstance(term, Read) and term.tensor is tensor:
        yield term, scope
    if isinstance(term, Reduce):
        scope += tuple(name for name, _, _ in term.ranges)
    for child in children(term):
        yield from _uses(child, tensor, scope)


def _inlined(line: Line, user: Line) -> Line:
    def inline(term: Term) -> Term:
        if isinstance(term, Read) and term.tensor is line.tensor:
            return substitute(line.value, dict(zip(line.axes, term.indices, strict=True)))
        return map_children(term, inline)

    place = line.place if _reductions(line) else user.place  # where the time goes
    return replace(user, value=_simplified(inline(user.value), {}), place=place)


def _simplified(term: Term, known: Mapping[Term, bool]) -> Term:
    """Without the tests that enclosing ones have settled, and reductions' idle first values."""
    if isinstance(term, Op) and term.name == "select":
        test, then, otherwise = term.args
        if all(known.get(part) for part in parts(test)) or known.get(test) is False:
            branch = otherwise if known.get(test) is False else then
            return cast(_simplified(branch, known), term.type)
        passed = {**known, **dict.fromkeys(parts(test), True), negate(test): False}
        failed = {**known, test: False, negate(test): True}
        return replace(term, args=(test, _simplified(then, passed), _simplified(otherwise, failed)))
    match term := map_children(term, lambda child: _simplified(child, known)):
        case Op("float32" | "float64", (Number() as inner,), type):
            return cast(inner, type)
        case Op("add" | "mul" | "min" | "max" as name, (Number(first), rest), type):
            whole = rest.args[0] if isinstance(rest, Op) and rest.name == type else rest
            if first == identity(name, type).value and isinstance(whole, Reduce):
                return rest
    return term


def _reductions(line: Line) -> int:
    return sum(isinstance(node, Reduce) for node in walk(line.value))


def _share_factors(line: Line) -> list[Line]:
    """Give `alpha * A[i, k]` a line of its own, so that a sum over it is a plain product."""
    shared: list[Line] = []

    def visit(term: Term, scope: tuple[str, ...], summed: frozenset[str]) -> Term:
        if isinstance(term, Reduce):
            own = [name for name, _, _ in term.ranges]
            loops = tuple(name for name in (*scope, *own) if name in variables(term.body))
            return replace(term, body=visit(term.body, loops, frozenset(own)))
        axes = tuple(name for name in scope if name in variables(term))
        if summed.intersection(axes) and axes != scope and _is_plain_arithmetic(term):
            tensor = Tensor("factor#", term.type, is_final=True)
            shared.append(Line(tensor, axes, term, line.place))
            return Read(tensor, tuple(map(variable, axes)))
        return map_children(term, lambda child: visit(child, scope, summed))

    value = visit(line.value, line.axes, frozenset())
    return [*shared, replace(line, value=value)]


def _is_plain_arithmetic(term: Term) -> bool:
    """More than casts of a read, and safe to compute over any box that its reader touches."""
    nodes = list(walk(term))
    return (
        term.type != "bool"
        and any(isinstance(node, Op) and node.name != node.type for node in nodes)
        and all(isinstance(node, Op | Read | Number) for node in nodes)
        and all(len(index.terms) <= 1 for read in reads(term) for index in read.indices)
    )
