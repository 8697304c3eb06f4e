"""Sliding windows with folded storage: consecutive boxes of a producer share their common rows.

The first iteration computes its whole box, and each later one the rows that are new. The buffer
holds one box, and a row lies at its number modulo the box's height.
"""

from collections.abc import Sequence
from dataclasses import replace

from space.errors import ScheduleError
from space.ir.index import constant, minimum, variable
from space.lower.layout import Digit
from space.lower.narrowed_loops import Leading
from space.lower.placed import Placed, SlidingWindow
from space.schedule.nest import Nest


def with_window(nest: Nest, stage: Placed, later: Sequence[Placed]) -> Placed:
    """Whether boxes overlap depends on the sizes, so any that cannot slide stay whole."""
    loop, box = stage.around[-1], stage.region
    if loop.kind == "parallel":
        raise ScheduleError(
            f"{nest.spell(loop.name)} is parallel, so {stage.plan.stage.name} cannot slide along "
            "it. Split it, and slide along the inner loop."
        )
    dims = [dim for dim, start in enumerate(box.starts) if loop.name in start.variables()]
    if len(dims) != 1 or not _runs_from_the_start(nest, loop.name, later):
        return stage
    dim, turn = dims[0], variable(loop.name)
    step, height = box.starts[dim].stride(loop.name) or 0, box.shape[dim]
    rows = Leading.of(stage, dim)
    if not (rows and step > 0 and height - step >= rows.unit) or box.dims[dim].terms:
        return stage
    first_row = minimum(turn, constant(1)) * ((height - step) // rows.unit)
    layout = [
        Digit(each, 1, size, leading=each != dim)
        for each, size in enumerate(box.shape)
        if size != 1
    ]
    window = SlidingWindow(dim, turn * step, rows.loop, first_row, step)
    return replace(stage, layout=tuple(layout), window=window)


def _runs_from_the_start(nest: Nest, loop: str, later: Sequence[Placed]) -> bool:
    """Whether every iteration but the first follows one that has run."""
    host = next(stage for stage in later if any(each.name == loop for each in stage.loops))
    names = [each.name for each in host.path]
    inner = names[names.index(loop) + 1 :]
    guards = [g for g in host.guards + host.term_guards if g.variables().isdisjoint(inner)]
    is_narrowed = host.window.rows == loop if host.window else False
    is_narrowed |= bool(nest.time_tiles and host.plan.stage.time and host.plan.at is None)
    strides = [guard.stride(loop) for guard in guards]
    return not is_narrowed and all(stride is not None and stride <= 0 for stride in strides)
