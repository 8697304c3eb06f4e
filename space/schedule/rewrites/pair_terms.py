"""Winograd's inner product: two terms of a matrix product from two additions and one product."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from space.errors import ScheduleError
from space.ir.expr import Const, Expr, Op, Where, substitute
from space.ir.index import constant, variable
from space.ir.program import Axis
from space.schedule.nest import Nest
from space.schedule.rewrites.rewrite import Rewrite, used_by
from space.schedule.step import LoopName, StageName, step


@step()
def pair_terms(
    nest: Nest, stage: StageName, rows: LoopName, columns: LoopName, depth: LoopName
) -> Nest:
    """Take two of every three terms as one product of sums, which gives idle adders work.

    a0 * b0 + a1 * b1 + a2 * b2   ->   (a0 + b1) * (a1 + b0) + a2 * b2  -  a0 * a1  -  b0 * b1

    The last two are summed once for each row and column. Those are scaled to about unit length
    first, since the sum of an `a` and a `b` would lose the smaller's digits.
    """
    rewrite = Rewrite.of(nest, stage)
    old, type = rewrite.stage, rewrite.type
    (m, n, k), values = rewrite.matrices(rows, columns, depth)
    if len(old.reduced) > 1:
        raise ScheduleError(f"{stage} sums over more than {k.name}.")
    others = [axis for axis in old.axes if axis not in (m, n)]
    part = rewrite.new_axis("part", constant(3))
    third = rewrite.new_axis(f"{k.name}t", (k.stop + 2) // 3)
    turn = rewrite.new_axis("turn", constant(2))
    a, b = (
        _Side.of(rewrite, name, value, [*used_by(value, others), own], k, part, third)
        for name, value, own in zip(("left", "right"), values, (m, n), strict=True)
    )
    is_pair = (-variable(turn.name),)
    factors = (
        Where(is_pair, Op("add", (a.parts[0], b.parts[1]), type), a.parts[2]),
        Where(is_pair, Op("add", (a.parts[1], b.parts[0]), type), b.parts[2]),
    )
    term = Op("mul", factors, type)
    total: Expr = rewrite.add("product", [*used_by(term, others), m, n], term, [third, turn])
    total = Op("sub", (total, Op("add", (a.excess, b.excess), type)), type)
    return rewrite.finish(Op("mul", (Op("mul", (total, a.unit), type), b.unit), type))


@dataclass(frozen=True)
class _Side:
    parts: list[Expr]  # a term's factor in each third of the sum, over `unit`
    unit: Expr
    excess: Expr  # what the products of sums have of this side alone

    @staticmethod
    def of(rewrite: Rewrite, name: str, value: Expr, axes: Sequence[Axis], *terms: Axis) -> _Side:
        type, (k, part, third) = rewrite.type, terms
        bits, limits = f"int{np.finfo(type).bits}", np.finfo(type)
        zero, tiny = Const(0.0, type), Const(float(limits.tiny), type)
        size = Op("abs", (value,), type)
        total = rewrite.add(f"{name}_total", axes, size, [k])
        most = rewrite.add(f"{name}_most", axes, Op("bitcast", (size,), bits), [k], "max")
        # The geometric mean of these two norms is near the length, and squares nothing.
        halves = [
            Op("shr", (x, Const(1, bits)), bits) for x in (Op("bitcast", (total,), bits), most)
        ]
        exponent = Const((1 << limits.nexp) - 1 << limits.nmant, bits)
        mean = Op("and", (Op("add", tuple(halves), bits), exponent), bits)
        power = Op("max", (Op("bitcast", (mean,), type), tiny), type)
        is_zero = Op("eq", (total, zero), "bool")
        unit = rewrite.add(f"{name}_unit", axes, Op("select", (is_zero, zero, power), type))
        inverse = Op("div", (Const(1.0, type), Op("max", (unit, tiny), type)), type)
        scale = rewrite.add(f"{name}_scale", axes, inverse)

        at = variable(third.name) + variable(part.name) * third.stop
        body: Expr = Op("mul", (substitute(value, {k.name: at}), scale), type)
        if third.stop * 3 != k.stop:
            body = Where((k.stop - 1 - at,), body, zero)
        order = [*axes, part, third] if name == "left" else [*axes[:-1], part, third, axes[-1]]
        scaled = rewrite.add(name, order, body)
        parts = [substitute(scaled, {part.name: constant(each)}) for each in range(3)]
        excess = rewrite.add(f"{name}_pairs", axes, Op("mul", tuple(parts[:2]), type), [third])
        return _Side(parts, unit, excess)
