"""Which stages to inline."""

from contextlib import suppress
from math import inf, prod

from space.errors import ScheduleError
from space.ir.expr import walk
from space.ir.loops import instructions
from space.ir.program import Stage
from space.lower.apply import apply_line
from space.lower.placement import place
from space.rules.builder import SpaceBuilder
from space.rules.constant_folding import is_folded, is_widening
from space.rules.stencils import band_height, has_long_rows
from space.schedule.text import parse

# Instructions that inlining may add for each element. Storing and loading one costs about two.
SURELY, AT_MOST = 2, 40
LARGEST_BODY = 200  # nodes; beyond this, registers run out and compiles slow down


def inline_stages(space: SpaceBuilder, eagerly: bool, in_bands: bool = False) -> None:
    """Inline stages that add little recomputation, or if `eagerly` a moderate amount.

    `in_bands` counts on the rule for stencils, which repeats less.
    """
    whole = space.nest.workload.program.whole
    for name in [plan.stage.name for plan in space.nest.plans]:
        stage = space.nest.plan(name).stage
        if stage.reduction or stage.tensor in whole:
            continue
        if is_widening(space, space.nest.plan(name)):
            if not eagerly:  # the other space tries it folded
                try_inline(space, name)
            continue
        if is_folded(space, space.nest.plan(name)) and not eagerly:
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
        if in_bands and not stage.time:
            repeats = min(repeats, _repeats_in_a_band(space, stage))
        added = repeats * instructions(stage.body)
        if added <= (AT_MOST if eagerly else SURELY) and grown <= LARGEST_BODY:
            try_inline(space, name)


def _repeats_in_a_band(space: SpaceBuilder, stage: Stage) -> float:
    """The unrolled rows of a stencil share what they read of the rows above and below."""
    reader, *others = space.nest.readers(stage.tensor)
    summary, reads = space.summary(reader), set(reader.reads(stage.tensor))
    if others or reader.stage.tensor not in space.nest.whole or not has_long_rows(space, summary):
        return inf
    if summary.reduced:
        return inf
    across = summary.free[-2]
    columns = {tuple([i.terms if i.stride(across) == 1 else i for i in x.indices]) for x in reads}
    if len(columns) > 1:
        return inf
    size = instructions(reader.stage.body) + len(reads) * instructions(stage.body)
    return summary.spread(across) / band_height(size) if summary.spread(across) else inf


def try_inline(space: SpaceBuilder, name: str) -> None:
    """Inlining is refused where it would move a read past an update in place or a time loop."""
    line = f"inline({name})"
    with suppress(ScheduleError):
        if space.nest.workload.program.overwritten:
            nest = apply_line(space.ranged or space.nest, parse(line)[0])
            place(nest, space.cpu.vector_bytes)
        space.restructure(line)
