"""Applies splits and fuses: the loops' extents from the axes', and the axes in terms of loops."""

from collections.abc import Mapping
from dataclasses import dataclass

from space.ir.index import Index, constant, variable
from space.schedule.nest import Fuse, Split, StagePlan


@dataclass(frozen=True, slots=True)
class Unfolded:
    extents: dict[str, int]  # of every loop, present or replaced; never under 1
    values: dict[str, Index]  # of each, in terms of the present loops
    guards: list[Index]  # that keep the free loops on the stage's elements
    term_guards: list[Index]  # that keep the reduction loops on its terms


def unfold(plan: StagePlan, axes: Mapping[str, int]) -> Unfolded:
    """An empty axis gets one iteration and a guard that never holds, so no interval is empty."""
    extents = {name: max(1, extent) for name, extent in axes.items()}
    for relation in plan.relations:
        match relation:
            case Split(loop, outer, inner, size, parts):
                whole = extents[loop]
                extents[inner] = -(-whole // size) if parts else min(size, whole)
                extents[outer] = -(-whole // extents[inner])
            case Fuse(outer, inner, loop):
                extents[loop] = extents[outer] * extents[inner]

    values = {loop: variable(loop) if extents[loop] > 1 else Index() for loop in plan.order}
    tests = [(name, constant(-1)) for name, extent in axes.items() if extent == 0]
    for relation in reversed(plan.relations):
        match relation:
            case Split(loop, outer, inner):
                values[loop] = values[outer] * extents[inner] + values[inner]
                if extents[loop] % extents[inner]:
                    tests.append((loop, -values[loop] + (extents[loop] - 1)))
            case Fuse(outer, inner, loop):
                values[outer] = values[loop] // extents[inner] if extents[outer] > 1 else Index()
                values[inner] = (
                    values[loop] % extents[inner] if extents[outer] > 1 else values[loop]
                )
    return Unfolded(
        extents,
        values,
        [test for loop, test in tests if loop not in plan.reduced],
        [test for loop, test in tests if loop in plan.reduced],
    )
