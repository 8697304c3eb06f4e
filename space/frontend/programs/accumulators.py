"""Scalar replacement: an element that an inner loop updates again and again lives in a variable.

    for k in range(i):                      total = a[i, j]
        a[i, j] -= a[i, k] * b[k]    ->     for k in range(i): total -= a[i, k] * b[k]
                                            a[i, j] = total

LLVM cannot do this where the loop also reads the array, or may leave early.
"""

from dataclasses import replace
from functools import partial

from space.analysis.inequalities import can_hold
from space.frontend.programs.code import (
    Assign,
    Body,
    For,
    If,
    Locate,
    Statement,
    Store,
    accesses,
    assigned,
    is_innermost,
    map_bodies,
    map_terms,
    may_alias,
    statements,
)
from space.frontend.terms.nodes import Read, Tensor, Term, Test, map_reads, variables
from space.ir.index import Index, variable


def with_accumulators(body: Body, facts: tuple[Index, ...] = ()) -> Body:
    result: Body = []
    for each in body:
        known = facts
        if isinstance(each, For):
            known += (variable(each.name) - each.start, each.stop - 1 - variable(each.name))
        if isinstance(each, For) and is_innermost(each):
            result.append(_replaced(each, known))
        else:
            result.append(map_bodies(each, partial(with_accumulators, facts=known)))
    return result


def _replaced(loop: For, facts: tuple[Index, ...]) -> Statement:
    inner, changing, touched = list(statements(loop.body)), assigned([loop]), accesses(loop.body)
    if not all(isinstance(each, Assign | Store | If | Locate) for each in inner):
        return loop

    def is_alone(target: Read) -> bool:
        others = [x for x in touched if may_alias(x, target)]
        return all(
            x == target or (x.tensor is target.tensor and not _may_meet(x, target, facts))
            for x in others
        )

    targets = [each.target for each in loop.body if isinstance(each, Store)]
    cells = {
        target: Read(Tensor(f"element#{loop.name}.{n}", target.type), ())
        for n, target in enumerate(dict.fromkeys(targets))
        if not variables(target) & changing and is_alone(target)
    }
    if not cells:
        return loop
    may_fail = any(isinstance(each, Locate) for each in inner)

    def rewritten(body: Body) -> Body:
        result: Body = []
        for each in body:
            if isinstance(each, Store) and not each.target.subscripts:
                element = next(x for x, cell in cells.items() if cell == each.target)
                result.append(Assign(each.target.tensor.name, each.value))
                result += [Store(element, each.target)] * may_fail
            else:
                result.append(map_bodies(each, rewritten))
        return result

    def through_cells(term: Term) -> Term:
        return map_reads(term, lambda x: replace(cells[x], weak=x.weak) if x in cells else x)

    body = rewritten([map_terms(each, through_cells) for each in loop.body])
    before = [Assign(cell.tensor.name, element) for element, cell in cells.items()]
    after = [] if may_fail else [Store(element, cell) for element, cell in cells.items()]
    return If(Test(loop.stop - loop.start - 1), [*before, replace(loop, body=body), *after], [])


def _may_meet(one: Read, other: Read, facts: tuple[Index, ...]) -> bool:
    gaps = [a - b for a, b in zip(one.indices, other.indices, strict=True)]
    return can_hold((*facts, *gaps, *[-gap for gap in gaps]))
