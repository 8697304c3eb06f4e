"""Truth values, and what they tell about indices."""

from collections.abc import Iterable, Sequence
from functools import reduce

from space.analysis.inequalities import can_hold
from space.frontend.terms.nodes import FALSE, TRUE, Number, Op, Term, Test
from space.ir.index import Index

Case = tuple[Index, ...]  # conditions that all hold
MOST_CASES = 16  # beyond it, less is assumed


def negate(term: Term) -> Term:
    match term:
        case Number(value):
            return FALSE if value else TRUE
        case Test(index, exact=False):
            return Test(-index - 1)
        case Op("not", (inner,)):
            return inner
    return Op("not", (term,), "bool", weak=True)


def connect(word: str, left: Term, right: Term) -> Term:
    """`and` or `or` of two truth values."""
    for known, other in ((left, right), (right, left)):
        if isinstance(known, Number):
            return other if known.value == (word == "and") else known
    return Op(word, (left, right), "bool", left.weak and right.weak)


def all_of(terms: Iterable[Term]) -> Term:
    found: Term = TRUE
    return reduce(lambda left, right: connect("and", left, right), terms, found)


def any_of(terms: Iterable[Term]) -> Term:
    found: Term = FALSE
    return reduce(lambda left, right: connect("or", left, right), terms, found)


def tests(conditions: Sequence[Index]) -> list[Term]:
    """Conditions as terms, with an equality for two that are opposite."""
    return [
        Test(condition, exact=-condition in conditions)
        for n, condition in enumerate(conditions)
        if -condition not in conditions[:n]
    ]


def cases(term: Term, outcome: bool = True) -> list[Case]:
    """Wherever the term has this outcome, one of these cases holds."""
    match term:
        case Number(value):
            return [()] if bool(value) == outcome else []
        case Test(index, exact=False):
            return [(index if outcome else -index - 1,)]
        case Test(index):
            return [(index, -index)] if outcome else [(index - 1,), (-index - 1,)]
        case Op("not", (inner,)):
            return cases(inner, not outcome)
        case Op("and" | "or" as word, (left, right)):
            first, second = cases(left, outcome), cases(right, outcome)
            if (word == "and") != outcome:
                either = list(dict.fromkeys(first + second))
                return [()] if () in either or len(either) > MOST_CASES else either
            both = [one + other for one in first for other in second if can_hold(one + other)]
            return both if len(both) <= MOST_CASES else first
    return [()]
