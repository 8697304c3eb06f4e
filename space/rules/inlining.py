"""Which stages to inline."""

from math import prod

from space.errors import ScheduleError
from space.ir.expr import walk
from space.ir.loops import instructions
from space.lower.placement import place
from space.rules.draft import Draft

# Instructions that inlining may add for each element. Storing and loading one costs about two.
SURELY, AT_MOST = 2, 40
LARGEST_BODY = 200  # nodes; beyond this, registers run out and compiles slow down


def inline_stages(draft: Draft, eagerly: bool) -> None:
    """Inline what is not computed again, and what is cheap to, or if `eagerly` not very dear."""
    whole = draft.nest.workload.program.whole
    for name in [plan.stage.name for plan in draft.nest.plans]:
        stage = draft.nest.plan(name).stage
        if stage.reduction or stage.tensor in whole:
            continue
        readers = draft.nest.readers(stage.tensor)
        reads = [(plan.stage, len(set(plan.reads(stage.tensor)))) for plan in readers]
        evaluations = sum([prod(reader.extents.values()) * count for reader, count in reads])
        repeats = evaluations / max(1, prod(stage.extents.values())) - 1
        size = len(list(walk(stage.body)))
        grown = max(
            len(list(walk(plan.stage.body))) + size * len(plan.reads(stage.tensor))
            for plan in readers
        )
        added = repeats * instructions(stage.body)
        if added <= (AT_MOST if eagerly else SURELY) and grown <= LARGEST_BODY:
            try_inline(draft, name)


def try_inline(draft: Draft, name: str) -> None:
    """Inlining is refused where it would move a read past an update in place or a time loop."""
    before, program = draft.nest, draft.nest.workload.program
    try:
        draft.restructure(f"inline({name})")
    except ScheduleError:
        return
    try:
        if program.overwritten:
            place(draft.nest, draft.cpu.vector_bytes)
    except ScheduleError:
        draft.nest = before
        draft.lines.pop()
