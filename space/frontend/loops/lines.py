"""From a store to an equation, which says for every element what becomes of it."""

import operator

import numpy as np

from space.analysis.inequalities import can_hold
from space.frontend.loops.accumulation import accumulation
from space.frontend.loops.domain import IterationDomain
from space.frontend.loops.logic import Case, all_of, any_of, cases, tests
from space.frontend.loops.projection import record_answer
from space.frontend.loops.scalars import apply, cast, choose
from space.frontend.loops.solution import solve
from space.frontend.loops.stores import RecordedStore, context_of
from space.frontend.terms.equations import Equation, SourceLine
from space.frontend.terms.nodes import (
    TRUE,
    Op,
    Position,
    Read,
    Tensor,
    Term,
    stem,
    substitute,
    variables,
)
from space.frontend.terms.promotion import number
from space.frontend.terms.sizes import Sizes
from space.ir.index import Index, variable
from space.ir.printer import REDUCTION_NAMES
from space.reference.evaluate import REDUCERS


def equation_of(store: RecordedStore, sizes: Sizes) -> Equation:
    tensor, context = store.target.tensor, store.context
    subscripts = store.target.indices[len(context_of(tensor).axes) :]
    own = [_axis_name(index, store, n) for n, index in enumerate(subscripts)]
    solution = solve(store, own)
    domain = IterationDomain.of(store, solution, own, sizes)
    axes = (*context_of(tensor).axes, *own)
    old = Read.at(tensor, axes)
    if not domain.ranges:
        value = choose(domain.outer, solution.term(store.value), old)
    elif not any(_can_run(case, sizes) for case in context.cases):
        value = old
    elif found := accumulation(store):
        value = _accumulated(found.reduction, solution.term(found.term), old, domain)
    else:
        value = _overwritten(solution.term(store.value), old, domain, store.place)
    return Equation(tensor, axes, value, store.place, _needed(tensor, sizes))


def _can_run(case: Case, sizes: Sizes) -> bool:
    answer = can_hold(tuple(map(sizes.concrete, case)))
    record_answer(sizes, case, answer)
    return answer


def _axis_name(subscript: Index, store: RecordedStore, dimension: int) -> str:
    names = [name for name in store.context.axes if name in subscript.variables()]
    return f"{stem(names[0]) if names else 'i'}#axis{dimension}"


def _accumulated(reduction: str, term: Term, old: Read, domain: IterationDomain) -> Term:
    combine = REDUCERS[reduction]
    if isinstance(term, Op) and term.name == "neg" and reduction == "add":
        term, combine = term.args[0], np.subtract
    function = REDUCTION_NAMES[reduction]
    new = cast(apply(combine, cast(old, term.type), domain.reduce(function, term)), old.type)
    return choose(domain.runs if function in ("min", "max") else domain.outer, new, old)


def _overwritten(value: Term, old: Read, domain: IterationDomain, place: SourceLine) -> Term:
    """An element that several iterations assign keeps the last of their values."""
    name, _, stop = domain.ranges[-1]
    if len(domain.ranges) == 1 and domain.keep == TRUE:
        return choose(domain.runs, substitute(value, {name: Position(stop - 1)}), old)
    if len(domain.ranges) == 1 and value == Position(variable(name), weak=False):
        value = domain.reduce("max", value)
    if variables(value) & {name for name, _, _ in domain.ranges}:
        raise place.error(
            f"Several iterations assign to the same element of {stem(old.tensor.name)}, and which "
            "comes last cannot be worked out. Index it with every loop, or accumulate with +=."
        )
    happens = apply(operator.gt, domain.reduce("sum", number(np.int64(1))), number(0))
    return choose(all_of([domain.runs, happens]), value, old)


def _needed(tensor: Tensor, sizes: Sizes) -> Term:
    """Where a local exists, apart from the intervals to which its readers keep anyway."""
    bounds = [bound for bound in context_of(tensor).bounds if not sizes.is_interval(bound)]
    passed = any_of(all_of(tests(case)) for case in cases(all_of(context_of(tensor).tests)))
    return all_of([*tests(bounds), passed])
