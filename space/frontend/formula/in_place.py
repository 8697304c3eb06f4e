"""Snapshots for updates in place that would read elements that they have already overwritten."""

from collections.abc import Mapping
from dataclasses import replace

from space.analysis.dependence import can_overwrite
from space.analysis.ranges import Ranges
from space.ir.expr import Load, map_loads
from space.ir.index import Index, constant, maximum, minimum
from space.ir.names import numbered
from space.ir.program import Axis, Program, Stage, Tensor

MOST_SLICES = 4  # of one stage. Each is a loop nest, so more give way to one whole copy

# For each axis of a tensor, the one index that is read there, or None for any.
Slice = tuple[Index | None, ...]


def copy_old_values(program: Program) -> Program:
    """Put a copy `X.old` before a stage that needs more of X than the element it overwrites.

    Where it needs only some rows or columns, those are copied alone:

                                            D.old[0, j] = D[k, j]
    D[i, j] += D[k, j] * D[i, k]     ->     D.old2[i, 0] = D[i, k]
                                            D[i, j] += D.old[0, j] * D.old2[i, 0]
    """
    stages, tensors = list[Stage](), dict(program.tensors)
    for stage in program.stages:
        if can_overwrite(stage, stage.tensor):
            stages.append(stage)
            continue
        tensor = tensors[stage.tensor]
        slices, copies = _slices(stage, tensor), dict[Slice, Stage]()
        for each in dict.fromkeys(slices.values()):
            copies[each] = copy = _snapshot(stage, numbered(f"{stage.name}.old", tensors), each)
            own = tensor.over(copy.axes) if copy.axes != stage.axes else tensor
            tensors[copy.name] = replace(own, name=copy.name)
        stages += [*copies.values(), _redirected(stage, slices, copies)]
    return replace(program, tensors=tensors, stages=tuple(stages))


def _slices(stage: Stage, tensor: Tensor) -> dict[Load, Slice]:
    """What is copied for each read that needs a copy."""
    reads, whole = stage.reads[tensor.name], (None,) * len(stage.axes)
    found: dict[Load, Slice] = {
        read: tuple(None if i.variables() & stage.extents.keys() else i for i in read.indices)
        for read in reads
        if stage.reduction or read.indices != stage.element
    }
    if tensor.is_complex:
        found = {read: (*each[:-1], None) for read, each in found.items()}
    is_plain = not any(read.border or read.indirect for read in found)
    if is_plain and whole not in found.values() and len({*found.values()}) <= MOST_SLICES:
        return found
    return dict.fromkeys(reads, whole)


def _snapshot(stage: Stage, name: str, fixed: Slice) -> Stage:
    """A test may have guarded the read, so a slice's index is kept inside the tensor."""
    known = Ranges().within(stage.time.name, Index(), stage.time.stop) if stage.time else Ranges()
    axes, indices = list(stage.axes), list(stage.element)
    for n, (axis, index) in enumerate(zip(stage.axes, fixed, strict=True)):
        if index is not None:
            may_be_empty = axis.actual and not known.decide(axis.stop - 1)
            stop = minimum(axis.stop, constant(1)) if may_be_empty else None
            axes[n] = Axis(axis.name, min(axis.extent, 1), stop)
            is_inside = known.decide(index) and known.decide(axis.stop - 1 - index)
            indices[n] = index if is_inside else maximum(minimum(index, axis.stop - 1), Index())
    body = Load(stage.tensor, tuple(indices), stage.body.type)
    return Stage(name, name, tuple(axes), body, line=stage.line, time=stage.time, role="snapshot")


def _redirected(stage: Stage, slices: Mapping[Load, Slice], copies: Mapping[Slice, Stage]) -> Stage:
    def redirect(read: Load) -> Load:
        if read not in slices:
            return read
        pairs = zip(read.indices, slices[read], strict=True)
        indices = tuple(index if fixed is None else Index() for index, fixed in pairs)
        return replace(read, tensor=copies[slices[read]].name, indices=indices)

    return replace(stage, body=map_loads(stage.body, redirect))
