"""Reads at indices that come from data.

    Y[i] = Table[Ids[i]]    ->    Y.check = sum(not 0 <= Ids[i] < N for i in range(M))
                                  Y[i] = Table[Ids[i], clamped into Table]

A clamped read is safe in any lane and any branch, so no schedule has to know of the check.
"""

from collections.abc import Sequence
from functools import reduce

from space.analysis.ranges import Ranges
from space.frontend.formula.narrowing import value_range
from space.frontend.formula.values import FALSE, TRUE, choose, convert, from_index, from_number
from space.ir.expr import Const, Expr, Load, Op, Where, cast, rewrite, variables
from space.ir.index import Index, Indirect, constant, maximum, minimum
from space.ir.types import size_of

Subscript = Index | Expr


def gather(
    tensor: str,
    type: str,
    shape: tuple[Index, ...],
    subscripts: Sequence[Subscript],
    border: Expr | str | None,
    tests: Sequence[Expr],
) -> Expr:
    """The read, with a `border` that is a value, "edge" or none. It happens where `tests` hold."""
    indices, data, inside = [], list[Expr](), []
    outside: Expr = FALSE
    for index, extent in zip(subscripts, shape, strict=True):
        last = extent - 1
        if isinstance(index, Index):
            indices.append(
                minimum(maximum(index, constant(0)), last) if border == "edge" else index
            )
            inside += [index, last - index]
            continue
        indices.append(Index(((Indirect(len(data), frozenset(variables(index)), last), 1),)))
        position, is_outside = _clamped(index, extent, to_nearest=border == "edge")
        data.append(position)
        outside = choose(outside, TRUE, is_outside)
    value: Expr = Op("gather", (Load(tensor, tuple(indices), type), *data), type)
    if Index() in shape:  # there is nothing to clamp to
        value = convert(from_number(0), type)
    if isinstance(border, Expr):
        return choose(Where(tuple(inside), TRUE, FALSE), choose(outside, border, value), border)
    if border or outside == FALSE:
        return value
    failed = reduce(lambda rest, test: choose(test, rest, FALSE), reversed(tests), outside)
    return Op("checked", (value, unchecked(failed)), type)


def unchecked(expr: Expr) -> Expr:
    """Without the marks that `gather` leaves for `checks.py`."""
    return rewrite(expr, lambda e: e.args[0] if isinstance(e, Op) and e.name == "checked" else e)


def _clamped(index: Expr, extent: Index, to_nearest: bool) -> tuple[Expr, Expr]:
    """An index inside the extent, and whether the given one is outside."""
    low, high = value_range(index, Ranges())
    least, most = Ranges().bounds(extent)
    if low >= 0 and high < least:
        return index, FALSE
    # As an unsigned number, a negative index is too large, so one comparison tests both ends.
    type = "uint32" if size_of(index.type) <= 4 and most < 1 << 31 else "uint64"
    unsigned, end = cast(index, type), convert(from_index(extent), type)
    if to_nearest and low < 0:
        index = Op("max", (index, Const(0, index.type)), index.type)
    position = Op(
        "min", (cast(index, type), convert(from_index(extent - int(most > 0)), type)), type
    )
    return position, Op("le", (end, unsigned), "bool")
