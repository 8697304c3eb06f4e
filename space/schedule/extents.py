"""Applies splits and fuses: the loops' extents from the axes', and the axes in terms of loops."""

from collections.abc import Sequence
from dataclasses import dataclass

from space.ir.index import Index, constant, variable
from space.ir.program import Axis
from space.schedule.nest import Fuse, Split, StagePlan


@dataclass(frozen=True, slots=True)
class Unfolded:
    extents: dict[str, int]  # of every loop, present or replaced; never under 1
    values: dict[str, Index]  # of each, in terms of the present loops
    guards: list[Index]  # that keep the free loops on the stage's elements
    term_guards: list[Index]  # that keep the reduction loops on its terms
    actual: dict[str, Index]  # where loops end that end before their extents at some sizes

    def axis(self, loop: str, name: str) -> Axis:
        return Axis(name, self.extents[loop], self.actual.get(loop))

    def stop(self, loop: str) -> Index:
        return self.actual.get(loop) or constant(self.extents[loop])


def unfold(plan: StagePlan, axes: Sequence[Axis]) -> Unfolded:
    """An empty axis gets one iteration and a guard that never holds, so no interval is empty."""
    extents = {axis.name: max(1, axis.extent) for axis in axes}
    actual = {axis.name: axis.actual for axis in axes if axis.actual and axis.extent > 1}
    loops = Unfolded(extents, {}, [], [], actual)
    for relation in plan.relations:
        match relation:
            case Split(loop, outer, inner, size, parts):
                whole = extents[loop]
                extents[inner] = -(-whole // size) if parts else min(size, whole)
                extents[outer] = -(-whole // extents[inner])
                if loop in actual and extents[outer] == 1:
                    actual[inner] = actual[loop]
                elif loop in actual and parts and extents[inner] > 1:
                    actual[inner], extents[outer] = (actual[loop] + (size - 1)) // size, size
                elif loop in actual:
                    actual[outer] = (actual[loop] + (extents[inner] - 1)) // extents[inner]
            case Fuse(outer, inner, loop):
                extents[loop] = extents[outer] * extents[inner]
                if outer in actual or inner in actual:
                    actual[loop] = loops.stop(outer) * loops.stop(inner)

    values = loops.values
    values |= {loop: variable(loop) if extents[loop] > 1 else Index() for loop in plan.order}
    tests = [(a.name, a.stop - 1) for a in axes if a.extent == 0 or (a.extent == 1 and a.actual)]
    # The test that keeps a run-time axis in range also keeps its count of tiles in range.
    splits = [r for r in plan.relations if isinstance(r, Split)]
    tiles = {r.outer for r in splits if r.outer in actual and extents[r.inner] > 1}
    for relation in reversed(plan.relations):
        match relation:
            case Split(loop, outer, inner):
                values[loop] = values[outer] * loops.stop(inner) + values[inner]
                is_cut = loop in actual and extents[outer] > 1 and extents[inner] > 1
                if (
                    (is_cut and loop not in tiles)
                    if loop in actual
                    else extents[loop] % extents[inner]
                ):
                    tests.append((loop, loops.stop(loop) - 1 - values[loop]))
            case Fuse(outer, inner, loop):
                many = extents[outer] > 1
                values[outer] = values[loop] // loops.stop(inner) if many else Index()
                values[inner] = values[loop] % loops.stop(inner) if many else values[loop]
    for loop, test in tests:
        (loops.term_guards if loop in plan.reduced else loops.guards).append(test)
    return loops
