"""Coalescing: along which axis a warp's loads are contiguous, and how wide they can be."""

from math import gcd

from space.ir.index import flattened
from space.rules.access_summary import AccessSummary
from space.rules.builder import SpaceBuilder


def contiguous_axis(stage: AccessSummary) -> str | None:
    """The axis along which the largest operand moves least."""
    largest = max(stage.operands, key=stage.touched, default=stage.result)
    axes = [axis for axis in largest.strides if stage.extents[axis] > 1]
    return min(sorted(axes), key=largest.strides.__getitem__, default=None)


def aligned_width(space: SpaceBuilder, stage: AccessSummary, axis: str) -> int:
    """The most elements along an axis that every operand, and the result, has in one load."""
    width, nest = stage.lanes, space.nest
    for operand in (*stage.operands, stage.result):
        if operand.gathered(axis):
            return 1
        if operand.moves(axis):
            strides = nest.workload.strides_of(nest.tensors[operand.tensor])
            start = flattened(operand.load.indices, strides).const
            others = [s for a, s in operand.strides.items() if a != axis and stage.extents[a] > 1]
            width = gcd(width, start, *others)
    return width
