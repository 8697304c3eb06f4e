"""Rewrites lines as one would write them by hand, which is the form that the rules know best.

acc[i, j] = 0
acc[i, j] = acc[i, j] + sum(...)    ->    C[i, j] = sum(...)
C[i, j] = acc[i, j]
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from space.frontend.loops.lines import equation_of
from space.frontend.loops.logic import negate
from space.frontend.loops.scalars import cast, choose
from space.frontend.loops.stores import RecordedStore, context_of
from space.frontend.terms.equations import Block, Equation, without_dead
from space.frontend.terms.gathers import gathers_from
from space.frontend.terms.nodes import (
    Number,
    Op,
    Position,
    Read,
    Reduce,
    Tensor,
    Term,
    children,
    conjuncts,
    map_children,
    map_reads,
    reads,
    size,
    variables,
    walk,
)
from space.frontend.terms.promotion import number
from space.frontend.terms.sizes import Sizes
from space.ir.expr import identity

LARGEST_LINE = 120  # nodes; a longer one keeps its parts on lines of their own


def tidy_blocks(
    stores: Sequence[RecordedStore], sizes: Sizes, outputs: Iterable[Tensor]
) -> list[Block]:
    groups = groupby(stores, lambda store: store.context.time_loop)
    written = [(loop, [equation_of(store, sizes) for store in group]) for loop, group in groups]
    live, blocks = set(outputs), list[Block]()
    for loop, lines in reversed(written):
        if loop:  # the next step reads them
            live |= {t for line in lines for t in line.sources if not context_of(t).time_loop}
        if kept := _tidy(lines, live):
            live = live.union(*[line.sources for line in kept])
            steps = (loop.name, Position(loop.start), Position(loop.stop)) if loop else None
            blocks.insert(0, Block(list(map(_guarded, kept)), steps, loop.place if loop else None))
    return blocks


def _guarded(line: Equation) -> Equation:
    """0 where the element is not needed, unless computing it reads no array."""
    if not any(read.subscripts or read.tensor.shape for read in reads(line.value)):
        return line
    return replace(line, value=choose(line.needed, line.value, cast(number(0), line.value.type)))


def _tidy(lines: Sequence[Equation], live: Collection[Tensor]) -> list[Equation]:
    """`live` are the tensors whose values matter after the last line."""
    merged = list(lines)
    while (shorter := _merge(without_dead(merged, live), live)) != merged:
        merged = shorter
    return [part for line in merged for part in _share_factors(line)]


def _merge(lines: list[Equation], live: Collection[Tensor]) -> list[Equation]:
    """Put each line's value where it is read, unless that would repeat work."""
    kept = []
    for n, line in enumerate(lines):
        later = range(n + 1, len(lines))
        end = next((m for m in later if lines[m].tensor is line.tensor), None)
        sees_it = later if end is None else range(n + 1, end + 1)
        users = [m for m in sees_it if line.tensor in lines[m].sources]
        stays = end is None and line.tensor in live
        moves = isinstance(line.value, Number) or (not stays and _can_move(lines, n, users))
        moves = moves and not any(gathers_from(lines[m].value, line.tensor) for m in users)
        merged = {m: _inlined(line, lines[m]) for m in users if moves}
        moves = moves and all(_is_worthwhile(line, lines[m], new) for m, new in merged.items())
        for m, new in merged.items() if moves else ():
            lines[m] = new
        if stays or not moves:
            kept.append(line)
    return kept


def _is_worthwhile(line: Equation, user: Equation, merged: Equation) -> bool:
    repeats = _reductions(merged) > _reductions(line) + _reductions(user)
    return not children(line.value) or (not repeats and size(merged.value) <= LARGEST_LINE)


def _can_move(lines: Sequence[Equation], n: int, users: Sequence[int]) -> bool:
    line = lines[n]
    if any(between.tensor in line.sources for between in lines[n + 1 : max(users, default=n)]):
        return False
    if not children(line.value):
        return True
    uses = {(m, *use) for m in users for use in lines[m].uses() if use[0].tensor is line.tensor}
    return len(uses) == 1 and all(
        any(index.variables() & {*scope} == {name} for index in read.indices)
        for _, read, scope in uses
        for name in scope
    )


def _inlined(line: Equation, user: Equation) -> Equation:
    value = map_reads(
        user.value, lambda read: line.inlined(read) if read.tensor is line.tensor else read
    )
    place = line.place if _reductions(line) else user.place  # where the time goes
    return replace(user, value=_simplified(value, {}), place=place)


def _simplified(term: Term, known: Mapping[Term, bool]) -> Term:
    """Without the tests that enclosing ones have settled, and reductions' idle first values."""
    if isinstance(term, Op) and term.name == "select":
        test, then, otherwise = term.args
        if all(known.get(part) for part in conjuncts(test)) or known.get(test) is False:
            branch = otherwise if known.get(test) is False else then
            return cast(_simplified(branch, known), term.type)
        passed = {**known, **dict.fromkeys(conjuncts(test), True), negate(test): False}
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


def _reductions(line: Equation) -> int:
    return sum(isinstance(node, Reduce) for node in walk(line.value))


def _share_factors(line: Equation) -> list[Equation]:
    """Give `alpha * A[i, k]` a line of its own, so that a sum over it is a plain product."""
    shared: list[Equation] = []

    def visit(term: Term, scope: tuple[str, ...], summed: frozenset[str]) -> Term:
        if isinstance(term, Reduce):
            own = [name for name, _, _ in term.ranges]
            loops = tuple(name for name in (*scope, *own) if name in variables(term.body))
            return replace(term, body=visit(term.body, loops, frozenset(own)))
        axes = tuple(name for name in scope if name in variables(term))
        if summed.intersection(axes) and axes != scope and _is_plain_arithmetic(term):
            tensor = Tensor("factor#", term.type, is_final=True)
            shared.append(Equation(tensor, axes, term, line.place))
            return Read.at(tensor, axes)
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
