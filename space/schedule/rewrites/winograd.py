"""Winograd's minimal filtering: a convolution as transforms around a batch of products.

F(m, r) makes m results of a filter of r taps from m + r - 1 products, in place of m * r. It
evaluates both operands as polynomials at fixed points and at infinity (Toom and Cook).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from math import prod

from space.analysis.factors import product_of
from space.errors import ScheduleError
from space.ir.expr import Const, Expr, Op, Where, substitute, variables
from space.ir.index import constant, variable
from space.ir.program import Axis
from space.schedule.nest import Nest
from space.schedule.rewrites.filter_window import window
from space.schedule.rewrites.rewrite import Rewrite, partition, used_by
from space.schedule.rewrites.transforms import Matrix, transform
from space.schedule.step import LoopName, StageName, step

MOST_POINTS = 6  # with more, the error grows about tenfold for each pair
MOST_WINDOWS = 3
FEW_POINTS = tuple(map(Fraction, (0, 1, -1)))
# Nearly reciprocal pairs keep the transforms' entries close to 1, and these have exact powers.
MANY_POINTS = tuple(map(Fraction, ("0", "5/8", "-5/8", "3/2", "-3/2")))
# Shared by a point and its negative.
_PARITIES = (range(0, MOST_POINTS, 2), range(1, MOST_POINTS, 2))
_PAIRS = ((0,), (1, 2), (3, 4), (5,))


@dataclass(frozen=True)
class _Dimension:
    free: Axis
    tap: Axis
    along: Axis  # over the data that whole tiles read
    tiles: Axis
    points: Axis
    within: Axis  # a tile
    is_flipped: bool


@step()
def winograd(nest: Nest, stage: StageName, first: LoopName, *more: LoopName, tile: int = 4) -> Nest:
    """Convolve `tile` results at a time along each of these loops over a filter's taps.

    Y[y, o] = sum(X[y + r, c] * F[r, c, o] for r, c)
        ->    Y.data_r[e, t, c] = row e of B @ X[4 * t : 4 * t + 6, c]
              Y.filter_r[e, c, o] = row e of G @ F[:, c, o]
              Y.product[e, t, o] = sum(Y.data_r[e, t, c] * Y.filter_r[e, c, o] for c)
              Y.result_r[t, i, o] = row i of A @ Y.product[:, t, o]
              Y[y, o] = Y.result_r[y // 4, y % 4, o]
    """
    rewrite = Rewrite.of(nest, stage)
    rewrite.require_float_sum()
    old = rewrite.stage
    taps = [rewrite.axis(loop, old.reduced, "reduction") for loop in dict.fromkeys((first, *more))]
    if len(taps) > MOST_WINDOWS:
        raise ScheduleError(f"Name at most {MOST_WINDOWS} loops over a filter's taps.")
    data, weights, dimensions = _match(rewrite, taps, tile)
    depth = [axis for axis in old.reduced if axis not in taps]
    others = [axis for axis in old.axes if axis not in [each.free for each in dimensions]]
    batch = used_by(data, others)
    columns = [axis for axis in used_by(weights, others) if axis not in batch]
    points, tiles = [d.points for d in dimensions], [d.tiles for d in dimensions]

    inner = [*used_by(weights, batch), *used_by(weights, depth), *columns]
    weights = rewrite.add("filter", [*taps, *inner], weights)
    for done, each in enumerate(dimensions, 1):
        values = [substitute(weights, {each.tap.name: constant(n)}) for n in range(each.tap.extent)]
        body = _apply(1, each, values[:: -1 if each.is_flipped else 1])
        weights = rewrite.add(
            f"filter_{each.tap.name}", [*points[:done], *taps[done:], *inner], body
        )

    along, inner = [each.along for each in dimensions], used_by(data, depth)
    data = rewrite.add("data", [*batch, *along, *inner], data)
    for done, each in enumerate(dimensions, 1):
        start, span = variable(each.tiles.name) * tile, range(each.points.extent)
        body = _apply(2, each, [substitute(data, {each.along.name: start + n}) for n in span])
        axes = [*points[:done], *batch, *tiles[:done], *along[done:], *inner]
        data = rewrite.add(f"data_{each.tap.name}", axes, body)

    term = Op("mul", (data, weights), rewrite.type)
    result: Expr = rewrite.add("product", [*points, *batch, *tiles, *columns], term, depth)
    for done, each in enumerate(dimensions, 1):
        span = range(each.points.extent)
        body = _apply(0, each, [substitute(result, {each.points.name: constant(n)}) for n in span])
        restored = [axis for d in dimensions[:done] for axis in (d.tiles, d.within)]
        axes = [*points[done:], *batch, *restored, *tiles[done:], *columns]
        result = rewrite.add(f"result_{each.tap.name}", axes, body)
    for each in dimensions:
        place = variable(each.free.name)
        result = substitute(
            result, {each.tiles.name: place // tile, each.within.name: place % tile}
        )
    return rewrite.finish(result)


def _match(
    rewrite: Rewrite, taps: Sequence[Axis], tile: int
) -> tuple[Expr, Expr, list[_Dimension]]:
    """The data along each window, which is 0 beyond the last, and the filter."""
    old, factors, frees = rewrite.stage, rewrite.factors(), list[Axis]()
    for tap in taps:
        if tap.actual or not (tile > 1 and 1 < tap.extent <= MOST_POINTS + 1 - tile):
            raise ScheduleError(
                f"The tile and the range of {tap.name} must be constants of 2 or more, which "
                f"together are at most {MOST_POINTS + 1}."
            )
        free = sliding_axis(rewrite, tap)
        if free is None or free in frees:
            raise ScheduleError(f"No factor of {old.name} slides along {tap.name} in steps of 1.")
        frees.append(free)
    sides = partition(factors, lambda names: any(axis.name in names for axis in frees))
    data, weights = (product_of(side, rewrite.type) for side in sides)
    dimensions = []
    for free, tap in zip(frees, taps, strict=True):
        if not (found := window(rewrite, data, free, tap)):
            raise ScheduleError(f"The filter of {old.name} changes with {free.name}.")
        count = (free.stop + (tile - 1)) // tile
        along = rewrite.new_axis(f"{free.name}p", count * tile + (tap.extent - 1))
        data = substitute(found.expr, {found.axis.name: variable(along.name)})
        if along.stop != found.axis.stop:
            data = Where((found.axis.stop - 1 - variable(along.name),), data, Const(0.0, data.type))
        tiles = rewrite.new_axis(f"{free.name}t", count)
        points = rewrite.new_axis(f"{free.name}e", constant(tile + tap.extent - 1))
        within = rewrite.new_axis(f"{free.name}w", constant(tile))
        is_flipped = found.position.coefficient(tap.name) < 0
        dimensions.append(_Dimension(free, tap, along, tiles, points, within, is_flipped))
    return data, weights, dimensions


def sliding_axis(rewrite: Rewrite, tap: Axis) -> Axis | None:
    """The free axis along which a factor's window moves one element at a time."""
    for factor in rewrite.factors():
        for free in rewrite.stage.axes if tap.name in variables(factor.value) else ():
            found = window(rewrite, factor.value, free, tap)
            if found and all(abs(found.position.coefficient(a.name)) == 1 for a in (free, tap)):
                return free
    return None


def _apply(which: int, dimension: _Dimension, values: Sequence[Expr]) -> Expr:
    """One of the three `matrices`."""
    matrix = matrices(dimension.within.extent, dimension.tap.extent)[which]
    row, groups = (dimension.points, _PARITIES) if which else (dimension.within, _PAIRS)
    columns = [[column for column in group if column < len(values)] for group in groups]
    return transform(matrix, variable(row.name), values, columns)


@cache
def matrices(tile: int, taps: int) -> tuple[Matrix, Matrix, Matrix]:
    """A, G and B, for which the results are `A @ ((G @ filter) * (B @ data))`."""
    count = tile + taps - 2  # besides infinity
    points = (FEW_POINTS if count <= len(FEW_POINTS) else MANY_POINTS)[:count]
    rests = [[other for other in points if other != point] for point in points]
    result = [[*[point**i for point in points], Fraction(i == tile - 1)] for i in range(tile)]
    weights: list[Sequence[Fraction | int]] = [
        [point**j / prod([point - other for other in rest]) for j in range(taps)]
        for point, rest in zip(points, rests, strict=True)
    ]
    data = [*[[*_with_roots(rest), Fraction(0)] for rest in rests], _with_roots(points)]
    return result, [*weights, [0] * (taps - 1) + [1]], data


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """A polynomial's coefficients, from the constant up."""
    found, zero = [Fraction(1)], Fraction(0)
    for root in roots:
        found = [low - root * c for low, c in zip([zero, *found], [*found, zero], strict=True)]
    return found
