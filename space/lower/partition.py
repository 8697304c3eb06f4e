"""Legality of computing a whole tensor box by box: the boxes must partition it."""

from collections.abc import Sequence
from itertools import takewhile
from math import prod

import numpy as np

from space.analysis.dependence import can_overwrite
from space.errors import ScheduleError
from space.ir.expr import loads
from space.ir.index import Index
from space.ir.program import Tensor
from space.lower.digits import digits_partition
from space.lower.placed import Loop, Placed, Reads
from space.lower.region import Region, region
from space.reference.grid import holds, index_values
from space.schedule.nest import Nest, StagePlan

MOST_BOXES = 1 << 18  # they are counted one by one, and more are too small to gain anything


def partition_box(
    nest: Nest, plan: StagePlan, host: Placed, around: tuple[Loop, ...], reads: Reads
) -> Region:
    """The box that `compute_with` gives a stage in each iteration of the loops around it."""
    name, tensor, at = plan.stage.name, nest.tensors[plan.stage.tensor], nest.spell(around[-1].name)
    between = nest.plans[nest.position(plan) + 1 : nest.position(host.plan) + 1]
    if host.plan.at is not None or any(other.stage.tensor == tensor.name for other in between):
        raise ScheduleError(f"{at} is not in a top-level stage that leaves {tensor.name} alone.")
    accesses = []
    for reader, load in reads:
        if around[-1] in reader.path:
            accesses.append(reader.access(load.indices))
        elif nest.position(nest.root(reader.plan)) <= nest.position(host.plan):
            raise ScheduleError(f"{reader.plan.stage.name} reads {name} before all of it is there.")
    corners = [Index() for _ in tensor.dims], [dim - 1 for dim in tensor.dims]
    for corner in corners if plan.beside else ():
        pairs = zip(plan.beside or (), corner, strict=True)
        element = [index.substitute(host.values) if index else n for index, n in pairs]
        accesses.append(host.access(tuple(element)))
    if not accesses:
        raise ScheduleError(f"Nothing in {at} reads {name}. Name a tensor that both stages use.")
    outer = {loop.name for loop in around}
    box = region(accesses, outer, tensor.dims)
    if prod([loop.stop.typical for loop in around if not nest.is_time(loop.name)]) > MOST_BOXES:
        raise ScheduleError(f"{at} would cut {name} into over {MOST_BOXES:,} boxes. Split it.")
    guards = [guard for guard in host.guards + host.term_guards if guard.variables() <= outer]
    if not _is_partition(nest, box, tensor, around, guards):
        raise ScheduleError(
            f"The iterations of {at} do not cut {name} into separate boxes that cover it. "
            "Choose a loop further out, or reorder the loops."
        )
    return box


def check_updates(nest: Nest, stages: Sequence[Placed], tensor: str) -> None:
    """Refuse to read the old value of an element that may already have been overwritten."""
    for at, writer in enumerate(stages):
        stage = writer.plan.stage
        if stage.tensor != tensor:
            continue
        late = [
            reader.plan.stage.name
            for reader in stages[:at]
            if reader.plan.reads(tensor)
            and not nest.ends_before(reader.plan, writer.plan)
            and not _reads_just_ahead(nest, reader, writer)
        ]
        if not can_overwrite(stage, tensor):
            late.append(stage.name)
        if late:
            raise ScheduleError(
                f"{late[0]} would read {tensor} after parts of it have been overwritten."
            )


def _reads_just_ahead(nest: Nest, reader: Placed, writer: Placed) -> bool:
    """Whether each iteration of the loops that both share reads its own box, and then writes it."""
    pairs = zip(reader.around, writer.path, strict=False)
    shared = [loop for loop, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    if not shared or nest.is_time(shared[-1].name):
        return False
    first, second = (
        nest.position(nest.ancestor_at(s.plan, shared[-1].name)) for s in (reader, writer)
    )
    if first >= second or any(loop.reduced and loop in writer.loops for loop in shared):
        return False
    tensor = nest.tensors[writer.plan.stage.tensor]
    reads = [
        reader.access(each.indices) for each in loads(reader.body) if each.tensor == tensor.name
    ]
    box = region([writer.access(writer.target), *reads], [a.name for a in shared], tensor.dims)
    return _is_partition(nest, box, tensor, shared, ())


def _is_partition(
    nest: Nest, box: Region, tensor: Tensor, around: Sequence[Loop], guards: Sequence[Index]
) -> bool:
    """Whether each element lies in the box of just one iteration, which no guard skips."""
    around, shape = [loop for loop in around if not nest.is_time(loop.name)], tensor.shape
    ends = (*box.starts, *box.dims, *tensor.dims, *guards, *[loop.stop for loop in around])
    if any(end.sizes() for end in ends):
        return digits_partition(box, tensor.dims, around, guards)
    loops = {loop.name: loop.extent for loop in around}
    moving = {name: extent for name, extent in loops.items() if extent > 1}
    if prod(moving.values()) > MOST_BOXES or not prod(shape) or len(moving) > 16:
        return False
    grid = dict.fromkeys(loops, np.zeros((), int))
    grid |= dict(zip(moving, np.ix_(*map(np.arange, moving.values())), strict=True))
    if any(not index.variables() <= grid.keys() for index in (*box.starts, *guards)):
        return False
    number = np.zeros(tuple(moving.values()), np.int64)
    inside, sound, count = np.ones(number.shape, bool), np.asarray(True), 1
    for start, size, extent in zip(box.starts, box.shape, shape, strict=True):
        first, boxes = index_values(start, grid), -(-extent // size)
        inside &= (first > -size) & (first < extent)
        sound = sound & (first % size == 0)
        number, count = number * boxes + first // size, count * boxes
    sound = sound & holds(guards, grid)
    return bool((sound | ~inside).all()) and inside.sum() == np.unique(number[inside]).size == count
