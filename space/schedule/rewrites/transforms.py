"""Linear transforms by small constant matrices, written out with no product by 0 or 1."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from space.ir.expr import Const, Expr, Op, Where
from space.ir.index import Index

Row = Sequence[Fraction | int]
Matrix = Sequence[Row]
Term = tuple[Fraction, Expr]


def transform(
    matrix: Matrix, row: Index, values: Sequence[Expr], groups: Sequence[Sequence[int]] = ()
) -> Expr:
    """Element `row` of `matrix @ values`. Its tests go once the loop over `row` is unrolled.

    The columns of each group are summed first, and rows that have such a sum in common share it.
    """
    *rows, chosen = [combination(each, values, groups) for each in matrix]
    for number in reversed(range(len(rows))):
        chosen = Where((-row + number,), rows[number], chosen)
    return chosen


def combination(row: Row, values: Sequence[Expr], groups: Sequence[Sequence[int]] = ()) -> Expr:
    sums = []
    for group in groups or [[column] for column in range(len(row))]:
        if terms := [(Fraction(row[column]), values[column]) for column in group if row[column]]:
            scale = terms[-1][0]
            sums.append((scale, _sum([(c / scale, value) for c, value in terms])))
    return _sum(sums)


def _sum(terms: Sequence[Term]) -> Expr:
    """A term that needs no product comes first, so that each other is one multiply-add."""
    first, *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = _scaled(*first)
    for c, value in rest:
        total = Op("add" if c > 0 else "sub", (total, _scaled(abs(c), value)), value.type)
    return total


def _scaled(c: Fraction, value: Expr) -> Expr:
    factor = Const(float(np.dtype(value.type).type(float(c))), value.type)
    return value if c == 1 else Op("mul", (factor, value), value.type)
