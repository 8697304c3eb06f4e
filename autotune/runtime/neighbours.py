"""When the record of one workload serves another of the same kernel, and how."""

from autotune.log.rows import Neighbour
from autotune.runtime.size_classes import Box, around
from space.cpu import Cpu
from space.frontend.formula.definition import Definition
from space.ir.program import Workload, row_major

FARTHEST = 4  # a workload that differs by more than this factor in a size says little of another


def reach_of(neighbour: Neighbour) -> Box:
    return around(neighbour.key.box, FARTHEST)


def adapted(
    definition: Definition, workload: Workload, neighbour: Neighbour, cpu: Cpu, here: bool
) -> str | None:
    """Its best schedule as it fits the workload, or None where the default is the safer choice."""
    from space.rules.adapt import Winner, adapt

    theirs = _workload_of(definition, workload.typical, neighbour)
    schedule = neighbour.records[0].schedule
    return adapt(Winner(theirs, schedule, neighbour.speedup, here), workload, cpu)


def _workload_of(definition: Definition, call: Workload, neighbour: Neighbour) -> Workload:
    """The log keeps only the classes of strides, so unusual ones are taken from this call."""
    tensors, box = call.program.tensors, neighbour.key.box
    sizes = {name: min(max(call.sizes[name], low), high) for name, (low, high) in box.items()}
    strides = {
        name: strides
        for name, strides in call.strides.items()
        if strides != row_major(tensors[name].shape)
    }
    return Workload(definition.program(sizes), sizes, strides, neighbour.key.threads)
