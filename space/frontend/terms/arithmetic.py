"""Integer terms with their like terms collected: `N - 1 - 1` becomes `N - 2`.

Unlike an `Index`, these may multiply and divide variables by sizes, as a reshape does.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from space.frontend.formula.folding import fold_indices
from space.frontend.terms.nodes import Number, Op, Position, Term, index_of
from space.frontend.terms.operations import OPERATORS, operation
from space.frontend.terms.promotion import number
from space.ir.index import Index, constant

Sum = dict[Term | None, int]  # each term's coefficient, with the constant under None


@lru_cache(4096)
def simplify(term: Term) -> Term:
    return _spelled(coefficients(term))


def coefficients(term: Term) -> Sum:
    if (index := index_of(term)) and not index.terms:
        return _sum({}, {None: 1}, index.const)
    match term:
        case Op("neg", (operand,)):
            return _sum({}, coefficients(operand), -1)
        case Op("add" | "sub" | "mul" | "floordiv" | "mod" as name, (left, right)):
            return _combine(name, coefficients(left), coefficients(right))
    return {term: 1}


def split_constant(term: Term) -> tuple[Term, int]:
    """A term and a number whose sum is this term."""
    if isinstance(term, Position):
        return Position(Index(term.index.terms)), term.index.const
    total = coefficients(term)
    const = total.pop(None, 0)
    return _spelled(total), const


def evaluate(term: Term, sizes: Mapping[str, int]) -> Any:
    """The Python number that a term of sizes and constants is."""
    match term:
        case Number(value):
            return value
        case Position(index):
            used = index.variables() & sizes.keys()
            return index.substitute({name: constant(sizes[name]) for name in used}).const
    assert isinstance(term, Op)
    function: Any = math.sqrt if term.name == "sqrt" else OPERATORS[term.name].function
    return function(*[evaluate(arg, sizes) for arg in term.args])


def as_index(term: Term, sizes: Mapping[str, Index]) -> Index | None:
    """The index that a formula makes of an integer term at these sizes, if it can."""
    if not isinstance(term, Op):
        return (index := index_of(term)) and index.substitute(sizes)
    operands = [index for arg in term.args if (index := as_index(arg, sizes))]
    return fold_indices(term.name, operands) if len(operands) == len(term.args) else None


def _combine(name: str, left: Sum, right: Sum) -> Sum:
    a, b = (side.get(None, 0) if side.keys() <= {None} else None for side in (left, right))
    match name, a, b:
        case "add" | "sub", _, _:
            return _sum(left, right, 1 if name == "add" else -1)
        case "mul", int(factor), _:
            return _sum({}, right, factor)
        case ("mul", _, int(factor)) | ("floordiv", _, (1 | -1) as factor):
            return _sum({}, left, factor)
        case "floordiv" | "mod", int(dividend), int(divisor) if divisor:
            return _sum({}, {None: 1}, divmod(dividend, divisor)[name == "mod"])
    return {operation(name, _spelled(left), _spelled(right)): 1}


def _sum(left: Sum, right: Sum, factor: int) -> Sum:
    total = dict(left)
    for term, count in right.items():
        total[term] = total.get(term, 0) + factor * count
    return {term: count for term, count in total.items() if count}


def _spelled(total: Sum) -> Term:
    """What is added comes first, and otherwise terms keep their order."""
    result: Term | None = None
    for term in sorted(total, key=lambda term: (total[term] < 0, term is None)):
        count = total[term] if result is None else abs(total[term])
        part: Term = number(count)
        if term is not None and abs(count) > 1:
            part = operation("mul", part, term)
        elif term is not None:
            part = term if count == 1 else operation("neg", term)
        result = operation("add" if total[term] > 0 else "sub", result, part) if result else part
    return result or Number(0, "int64", weak=True)
