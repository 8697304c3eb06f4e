"""Points of a stage's loops as NumPy arrays, a block at a time, for the evaluators."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from space.ir.expr import Load
from space.ir.index import Index, Piece

Array = NDArray[Any]
Grid = Mapping[str, Array]  # each variable's values, along a dimension of its own

BLOCK_POINTS = 1 << 16  # a block's arrays stay in cache, and NumPy's cost per call stays small
_PIECES = {
    "//": np.floor_divide,
    "%": np.mod,
    "min": np.minimum,
    "max": np.maximum,
    "*": np.multiply,
}


def blocks(
    values: Mapping[str, Array | range],
    footprints: Sequence[Collection[str]] = (),
    limit: int = BLOCK_POINTS,
) -> Iterator[tuple[tuple[slice, ...], Grid]]:
    """Cut the product of `values` into blocks, each given as slices and as a grid.

    A block has at most `limit` points: in all, or else over each set of variables in `footprints`.
    """
    steps = {name: max(1, len(each)) for name, each in values.items()}
    for names in footprints or [values]:
        while prod(steps[name] for name in names) > limit:
            divisible = [name for name in values if name in names and steps[name] > 1]
            cut = max(divisible, key=steps.__getitem__) if footprints else divisible[0]
            steps[cut] = (steps[cut] + 1) // 2
    cuts = [
        [slice(start, start + steps[name]) for start in range(0, len(each), steps[name])]
        for name, each in values.items()
    ]
    for slices in product(*cuts):
        parts = [_array(each[cut]) for each, cut in zip(values.values(), slices, strict=True)]
        yield slices, dict(zip(values, np.ix_(*parts), strict=True))


def shape_of(grid: Grid) -> tuple[int, ...]:
    return tuple(values.size for values in grid.values())


def index_values(index: Index, grid: Grid) -> Array:
    total = np.asarray(index.const, np.int64)
    for atom, coefficient in index.terms:
        if isinstance(atom, Piece):
            left, right = index_values(atom.left, grid), index_values(atom.right, grid)
            term = _PIECES[atom.op](left, np.maximum(right, 1) if atom.op in ("//", "%") else right)
        else:
            term = grid[str(atom)]
        total = total + coefficient * term
    return total


def holds(conditions: Sequence[Index], grid: Grid) -> Array:
    result = np.asarray(True)
    for condition in conditions:
        result = result & (index_values(condition, grid) >= 0)
    return result


def gather(
    load: Load,
    grid: Grid,
    array: Array,
    shape: tuple[int, ...],
    kept: Sequence[Array] | None = None,
) -> Array:
    """Read a tensor of `shape`, of which `array` may hold only the `kept` indices.

    A read outside it gives the nearest element, which serves for `edge` and for a `Where` branch
    that is not taken.
    """
    wanted = [index_values(index, grid) for index in load.indices]
    places = [np.clip(each, 0, extent - 1) for each, extent in zip(wanted, shape, strict=True)]
    if kept is not None:
        places = [np.searchsorted(*pair) for pair in zip(kept, places, strict=True)]
    values = np.asarray(array[tuple(places)] if array.size else np.zeros((), array.dtype))
    if load.border is None or isinstance(load.border, str):
        return values
    inside = np.asarray(True)
    for each, extent in zip(wanted, shape, strict=True):
        inside = inside & (each >= 0) & (each < extent)
    return np.where(inside, values, np.asarray(load.border.value, load.type))


def with_data(grid: Grid, load: Load, indices: Sequence[Array]) -> Grid:
    """A grid that also has the values of a load's indices from data."""
    pairs = zip(load.indirect, indices, strict=True)
    return {**grid, **{str(atom): index.astype(np.int64) for atom, index in pairs}}


def _array(values: Array | range) -> Array:
    return np.arange(values.start, values.stop) if isinstance(values, range) else values
