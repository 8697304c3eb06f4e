"""Which of the stages that depend only on constants to compute once, and keep."""

from math import prod

from space.ir.loops import instructions
from space.rules.builder import SpaceBuilder
from space.schedule.nest import StagePlan

# Narrow weights are narrow to save memory and its bandwidth, so up to this many rows share the work
# of widening them on every call.
MOST_ROWS = 64
LONGEST_WIDENING = 8  # instructions
MOST_GROWTH = 8  # of a result that is kept, over what it is made from


def is_folded(space: SpaceBuilder, plan: StagePlan) -> bool:
    """Whether it has work that only a top-level stage of its own would spare the calls."""
    stage, constants = plan.stage, space.constant_sources
    if not constants.get(stage.tensor) or not (stage.reduction or instructions(stage.body)):
        return False
    if all(reader.stage.tensor in constants for reader in space.nest.readers(stage.tensor)):
        return False
    return _growth(space, plan) <= MOST_GROWTH and not is_widening(space, plan)


def is_widening(space: SpaceBuilder, plan: StagePlan) -> bool:
    """Whether it cheaply makes a large constant larger, for readers that reuse it little."""
    stage, nest = plan.stage, space.nest
    if not space.constant_sources.get(stage.tensor) or stage.reduction:
        return False
    reads = sum([prod(reader.stage.extents.values()) for reader in nest.readers(stage.tensor)])
    return (
        _growth(space, plan) > 1
        and instructions(stage.body) <= LONGEST_WIDENING
        and reads <= MOST_ROWS * prod(stage.extents.values())
    )


def _growth(space: SpaceBuilder, plan: StagePlan) -> float:
    """Its bytes over its sources'. What fits the first cache counts as small."""
    tensors, tensor = space.nest.tensors, plan.stage.tensor
    sources = sum([tensors[name].bytes for name in space.constant_sources[tensor]])
    return tensors[tensor].bytes / max(sources, space.cpu.l1)
