"""Time skewing: the step that takes a part of a grid through several time steps while in cache."""

from __future__ import annotations

from dataclasses import replace

from space.errors import ScheduleError
from space.schedule.nest import Nest, TimeTiles
from space.schedule.step import step

LARGEST = 1 << 20  # so that no product of a count and a size overflows


@step()
def tile_time(nest: Nest, *sizes: int, steps: int, parts: int = 1) -> Nest:
    """Run `steps` time steps on one tile after another, each sweep a little behind the one before.

    A tile has one of the `sizes` along each dimension of the stages, and all of it where that is 0.
    The threads share the grid in `parts` slabs.

    for t in range(T):                  for block in range(T // 4):
        for i in range(N): B[i] = ...       for tile in range(N + 7):
        for i in range(N): A[i] = ...  ->       for t in range(4):
                                                    B[tile - 2 * t] = ...
                                                    A[tile - 2 * t - 1] = ...
    """
    if nest.workload.program.time is None:
        raise ScheduleError("This kernel has no time loop. Use split to tile a stage's loops.")
    if nest.time_tiles:
        raise ScheduleError("The time loop is already tiled.")
    if not any(sizes):
        raise ScheduleError("Give a tile's size along a dimension, as in tile_time(2, steps=8).")
    if min(sizes) < 0 or min(steps, parts) < 1 or max(*sizes, steps, parts) > LARGEST:
        raise ScheduleError(f"Sizes run from 0, and steps and parts from 1, to {LARGEST:,}.")
    return replace(nest, time_tiles=TimeTiles(sizes, steps, parts))
