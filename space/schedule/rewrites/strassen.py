"""Strassen's algorithm: a product of matrices from seven products of their quarters."""

from __future__ import annotations

from collections.abc import Sequence

from space.analysis.factors import product_of
from space.errors import ScheduleError
from space.ir.expr import Const, Expr, Op, Where, substitute, variables
from space.ir.index import constant, variable
from space.ir.program import Axis
from space.schedule.nest import Nest
from space.schedule.rewrites.rewrite import Rewrite, partition, used_by
from space.schedule.rewrites.transforms import combination, transform
from space.schedule.step import LoopName, StageName, step

# Quarters count in reading order. A row of LEFT or RIGHT is one product's operand.
LEFT = (
    (1, 0, 0, 1),
    (0, 0, 1, 1),
    (1, 0, 0, 0),
    (0, 0, 0, 1),
    (1, 1, 0, 0),
    (-1, 0, 1, 0),
    (0, 1, 0, -1),
)
RIGHT = (
    (1, 0, 0, 1),
    (1, 0, 0, 0),
    (0, 1, 0, -1),
    (-1, 0, 1, 0),
    (0, 0, 0, 1),
    (1, 1, 0, 0),
    (0, 0, 1, 1),
)
RESULT = (
    (1, 0, 0, 1, -1, 0, 1),
    (0, 0, 1, 0, 1, 0, 0),
    (0, 1, 0, 1, 0, 0, 0),
    (1, -1, 1, 0, 0, 1, 0),
)
_QUARTERS = ((0, 0), (0, 1), (1, 0), (1, 1))


@step()
def strassen(
    nest: Nest, stage: StageName, rows: LoopName, columns: LoopName, depth: LoopName
) -> Nest:
    """Halve three loops of a product, and make seven products of sums in place of eight.

    C[m, n] = sum(A[m, k] * B[k, n] for k)
        ->    C.left[p, mh, kh], C.right[p, kh, nh] = sums of quarters of A, and of B
              C.product[p, mh, nh] = sum(C.left[p, mh, kh] * C.right[p, kh, nh] for kh)
              C[m, n] = a sum of two or four of those, by its quarter
    """
    rewrite = Rewrite.of(nest, stage)
    rewrite.require_float_sum()
    old = rewrite.stage
    m, n = (rewrite.axis(loop, old.axes, "free") for loop in (rows, columns))
    k = rewrite.axis(depth, old.reduced, "reduction")
    sides = partition(rewrite.factors(), lambda names: n.name not in names)
    left, right = (product_of(side, rewrite.type) for side in sides)
    if variables(left) & {m.name, k.name} != {m.name, k.name} or used_by(right, (m, k)) != [k]:
        raise ScheduleError(
            f"{stage} is not a product of an operand along {m.name} and {k.name} alone by one "
            f"along {k.name} and {n.name}."
        )
    half = {a: rewrite.new_axis(f"{a.name}h", (a.stop + 1) // 2) for a in (m, n, k)}
    p = rewrite.new_axis("p", constant(len(LEFT)))
    others = [axis for axis in old.axes if axis not in half]
    terms = [axis for axis in old.reduced if axis != k]

    def operand(name: str, value: Expr, matrix: Sequence[Sequence[int]], *axes: Axis) -> Expr:
        quarters = []
        for quarter in _QUARTERS:
            at = {
                a: variable(half[a].name) + half[a].stop * q
                for a, q in zip(axes, quarter, strict=True)
            }
            inside = tuple([a.stop - 1 - at[a] for a in axes if half[a].stop * 2 != a.stop])
            element = substitute(value, {axis.name: index for axis, index in at.items()})
            quarters.append(Where(inside, element, Const(0.0, value.type)) if inside else element)
        body = transform(matrix, variable(p.name), quarters)
        return rewrite.add(
            name, [p, *used_by(value, others + terms), *map(half.__getitem__, axes)], body
        )

    operands = operand("left", left, LEFT, m, k), operand("right", right, RIGHT, k, n)
    term = Op("mul", operands, rewrite.type)
    product = rewrite.add(
        "product", [p, *used_by(term, others), half[m], half[n]], term, [*terms, half[k]]
    )
    sums = []
    for row, quarter in zip(RESULT, _QUARTERS, strict=True):
        at = {
            half[a].name: variable(a.name) - half[a].stop * q
            for a, q in zip((m, n), quarter, strict=True)
        }
        products = [substitute(product, at | {p.name: constant(each)}) for each in range(p.extent)]
        sums.append(combination(row, products))
    upper, leftward = ((half[a].stop - 1 - variable(a.name),) for a in (m, n))
    return rewrite.finish(Where(upper, Where(leftward, *sums[:2]), Where(leftward, *sums[2:])))
