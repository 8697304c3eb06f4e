"""Which stages to inline."""

from math import prod

from space.errors import ScheduleError
from space.ir.expr import walk
from space.ir.loops import instructions
from space.lower.placement import place
from space.rules.builder import SpaceBuilder

# Instructions that inlining may add for each element. Storing and loading one costs about two.
SURELY, AT_MOST = 2, 40
LARGEST_BODY = 200  # nodes; beyond this, registers run out and compiles slow down


def inline_stages(space: SpaceBuilder, eagerly: bool) -> None:
    """Inline stages that add little recomputation, or if `eagerly` a moderate amount."""
    whole = space.nest.workload.program.whole
    for name in [plan.stage.name for plan in space.nest.plans]:
        stage = space.nest.plan(name).stage
        if stage.reduction or stage.tensor in whole:
            continue
        readers = space.nest.readers(stage.tensor)
        reads = [(plan.stage, len(set(plan.reads(stage.tensor)))) for plan in readers]
        evaluations = sum([prod(reader.extents.values()) * count for reader, count in reads])
        repeats = evaluations / max(1, prod(stage.extents.values())) - 1
        size = len(list(walk(stage.body)))
        grown = max(
            len(list(walk(plan.stage.body))) + size * len(plan.reads(stage.tensor))
            for plan in readers
        )
        if all(space.nest.tensors[plan.stage.tensor].is_complex for plan in readers):
            repeats = min(repeats, 0)  # its loop over the two parts is unrolled
        added = repeats * instructions(stage.body)
        if added <= (AT_MOST if eagerly else SURELY) and grown <= LARGEST_BODY:
            try_inline(space, name)


def try_inline(space: SpaceBuilder, name: str) -> None:
    """Inlining is refused where it would move a read past an update in place or a time loop."""
    before, program = (space.nest, space.ranged), space.nest.workload.program
    try:
        space.restructure(f"inline({name})")
    except ScheduleError:
        space.nest, space.ranged = before
        return
    try:
        if program.overwritten:
            place(space.ranged or space.nest, space.cpu.vector_bytes)
    except ScheduleError:
        space.nest, space.ranged = before
        space.lines.pop()
