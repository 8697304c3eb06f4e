"""Strides at run time: which of an array's follow from its shape, and which a call passes."""

from collections.abc import Sequence
from typing import Literal

from space.ir.index import Index, Size, constant, of_atom

LARGEST_CONSTANT = 4  # a stride up to this stays in the code, where shuffles can use it
LARGEST = 1 << 56

# The axes from the least stride to the greatest. A dense one steps over the whole axis before it.
StridePattern = tuple[tuple[int, int | Literal["dense", "free"]], ...]


def stride_pattern(shape: Sequence[int], strides: Sequence[int]) -> StridePattern:
    """The class of an array's strides, which are in elements."""
    order = sorted(range(len(shape)), key=lambda a: (abs(strides[a]), shape[a] > 1, -a))
    pattern: list[tuple[int, int | Literal["dense", "free"]]] = []
    dense: int | None = None
    for axis in order:
        stride = strides[axis]
        if stride == dense:
            pattern.append((axis, "dense"))
        elif abs(stride) <= LARGEST_CONSTANT and dense is None:
            pattern.append((axis, stride))
        else:
            pattern.append((axis, "free"))
        dense = stride * shape[axis] if stride else dense
    return tuple(pattern)


def strides_for(name: str, pattern: StridePattern, dims: Sequence[Index]) -> tuple[Index, ...]:
    """The strides of an array with this pattern. Each free one is a size of its own."""
    strides, dense = {}, constant(1)
    for axis, kind in pattern:
        if kind == "free":
            # So that no rule takes it as dense.
            padded = 2 * abs(dense.typical) + 2 * LARGEST_CONSTANT
            strides[axis] = of_atom(Size(f"{name}.stride{axis}", -LARGEST, LARGEST, padded))
        else:
            strides[axis] = dense if kind == "dense" else constant(kind)
        dense = strides[axis] * dims[axis] if kind else dense
    return tuple([strides[axis] for axis in range(len(dims))])


def dense_strides(dims: Sequence[Index]) -> tuple[Index, ...]:
    """Those of C order."""
    strides = [constant(1)]
    for dim in reversed(dims[1:]):
        strides.insert(0, strides[0] * dim)
    return tuple(strides[: len(dims)])
