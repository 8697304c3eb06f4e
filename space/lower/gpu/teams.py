"""Thread mapping: which threads compute a stage.

A *leader* is a stage whose work is divided among its own `thread` loops, its *team*. With none,
thread 0 computes it. Any other stage is inside a leader's team, and each thread computes its box.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from space.errors import ScheduleError
from space.gpu import WARP, power_of_two
from space.ir.launches import Field, Launch
from space.ir.loops import Kind
from space.lower.placed import Loop, Placed
from space.lower.placement import is_unscheduled
from space.schedule.nest import Nest, StagePlan


@dataclass(frozen=True)
class Team:
    """The bound loops of one kind of a leader."""

    loops: tuple[Loop, ...]
    sizes: tuple[int, ...]  # how many numbers each takes up, which may be more than its extent

    @staticmethod
    def of(stage: Placed, kind: Kind, rounded: bool = False) -> "Team":
        loops = [loop for loop in stage.loops if loop.kind == kind]
        loops = loops or [Loop(f"{stage.plan.stage.name}:{kind}", 1, kind, False)]
        sizes = [power_of_two(loop.extent) if rounded else loop.extent for loop in loops]
        return Team(tuple(loops), tuple(sizes))

    @property
    def size(self) -> int:
        return prod(self.sizes)

    @property
    def fields(self) -> dict[str, Field]:
        return {
            loop.name: Field(prod(self.sizes[n + 1 :]), self.sizes[n] if n else None)
            for n, loop in enumerate(self.loops)
        }

    @property
    def across(self) -> Loop | None:
        """The loop whose threads share a reduction."""
        return next((loop for loop in self.loops if loop.reduced), None)

    def spanning(self, extent: int) -> tuple[Loop, ...]:
        """The loops, with only so many of the threads that share a reduction."""
        return tuple([replace(a, extent=extent) if a.reduced else a for a in self.loops])


@dataclass(frozen=True)
class Teams:
    """Everything goes by the name of a stage."""

    leaders: dict[str, str]
    threads: dict[str, Team]  # of each leader
    launches: dict[str, Launch]  # that each leader is a part of

    @staticmethod
    def of(nest: Nest, stages: Sequence[Placed]) -> "Teams":
        teams = Teams(leaders(nest), {}, {})
        leading = [s for s in stages if teams.leaders[s.plan.stage.name] == s.plan.stage.name]
        for root in [stage for stage in stages if stage.plan.at is None]:
            inside = [stage for stage in leading if nest.root(stage.plan).stage is root.plan.stage]
            # Shuffles pair threads by the bits of their numbers.
            rounded = any(Team.of(stage, "thread").across for stage in inside)
            own = {stage.plan.stage.name: Team.of(stage, "thread", rounded) for stage in inside}
            warps = -(-max([team.size for team in own.values()]) // WARP)
            teams.threads.update(own)
            teams.launches.update(
                dict.fromkeys(own, Launch(Team.of(root, "block").size, warps * WARP))
            )
        return teams

    def around(self, stage: Placed) -> Team:
        return self.threads[self.leaders[stage.plan.stage.name]]


def leaders(nest: Nest) -> dict[str, str]:
    found: dict[str, str] = {}
    for plan in reversed(nest.plans):
        name = found[plan.stage.name] = plan.stage.name
        if plan.at is None or plan.loop_of("thread") or (plan.copy and is_unscheduled(nest, plan)):
            continue
        head = nest.plan(found.get(nest.owner(plan.at).stage.name, name))
        readers = {found.get(reader.stage.name) for reader in nest.readers(plan.stage.tensor)}
        if set(_loops(head, "thread")) <= set(nest.around(plan)) and readers <= {head.stage.name}:
            found[name] = head.stage.name
    return found


def check_bindings(nest: Nest) -> None:
    for plan in nest.plans:
        blocks, threads = _loops(plan, "block"), _loops(plan, "thread")
        if loop := plan.loop_of("parallel"):
            raise ScheduleError(
                f"parallel is for a CPU's threads. On a GPU, use bind(block={nest.spell(loop)})."
            )
        if plan.beside is not None:
            raise ScheduleError(
                f"compute_with is for a CPU. On a GPU, give {plan.stage.name} a launch of its own."
            )
        if plan.at and plan.reads(updated := nest.root(plan).stage.tensor):
            raise ScheduleError(
                f"{plan.stage.name} would read {updated} while other threads overwrite it. "
                "On a GPU, give it a launch of its own."
            )
        if blocks and plan.at:
            raise ScheduleError(
                f"{plan.stage.name} runs inside {nest.spell(plan.at)}, so within one block. "
                f"Bind {nest.spell(blocks[0])} to threads."
            )
        if list(plan.order[: len(blocks + threads)]) != blocks + threads:
            order = dict.fromkeys([*blocks, *threads, *plan.order])
            raise ScheduleError(
                "Loops bound to blocks come first, and then those bound to threads. "
                f"Use reorder({', '.join(map(nest.spell, order))})."
            )
        if len(across := [nest.spell(loop) for loop in threads if loop in plan.reduced]) > 1:
            raise ScheduleError(f"{' and '.join(across)} are reduced over by threads. Fuse them.")


def _loops(plan: StagePlan, kind: Kind) -> list[str]:
    return [loop for loop in plan.order if plan.kinds.get(loop) == kind]
