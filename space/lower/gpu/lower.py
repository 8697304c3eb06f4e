"""Writes placed stages out as launches, by way of the CPU's lowering of each thread's loops.

A team's loops are sunk below every loop that holds another team's work:

    for t in thread(256):             for t in thread(256): acc = 0
        acc = 0                       for ko in range(8):
        for ko in range(8):     ->        for c in thread(256): As[c] = ...
            (copy A to As)                for t in thread(256): acc += As[...]
            acc += As[...]

So a guard on a thread's variables never holds anything that the whole block must take part in.
"""

from dataclasses import dataclass, replace
from itertools import groupby

from space.cpu import Cpu
from space.errors import ScheduleError
from space.gpu import MOST_BLOCKS, MOST_THREADS, SHARED_BYTES
from space.ir.expr import Expr, Load, loads
from space.ir.index import Index
from space.ir.launches import Field, GpuFunction, allocations, is_segment
from space.ir.loops import BOUND_KINDS, Alloc, Body, Buffer, For, If, has_loop, statements
from space.ir.program import Workload, row_major
from space.lower.gpu.cross_thread import CrossThreadReduction
from space.lower.gpu.placement import place_on_gpu
from space.lower.gpu.registers import own_layout
from space.lower.gpu.teams import Team, Teams
from space.lower.lower import Lowering, accumulator_depth, elements, nested, store
from space.lower.placed import Loop, Placed
from space.schedule.nest import Nest

# The driver sets this much aside for every thread that the GPU can hold, some 250,000.
MOST_PRIVATE_BYTES = 8 << 10


def lower_schedule(workload: Workload, schedule: str, gpu: Cpu) -> GpuFunction:
    return lower_for_gpu(*place_on_gpu(workload, schedule))


def lower_for_gpu(nest: Nest, stages: list[Placed]) -> GpuFunction:
    teams, shared, stages = Teams.of(nest, stages), set(), list(stages)
    fields: dict[str, Field] = {}
    launches = {}
    for number, stage in enumerate(stages):
        name = stage.plan.stage.name
        if name not in teams.threads:
            continue
        fields |= teams.threads[name].fields | {f"{name}:all": Field(1, None)}
        if stage.plan.at is None:
            blocks = Team.of(stage, "block")
            fields |= blocks.fields
            launches[blocks.loops[0].name] = teams.launches[name]
        elif (layout := own_layout(stage, stages, teams)) is None:
            shared.add(stage.plan.stage.tensor)
        else:
            stages[number] = replace(stage, layout=layout)
    nests = _GpuLowering(nest, stages, teams, frozenset(shared)).function()
    prefetches = frozenset([(ahead.tensor, ahead.at) for ahead in nest.prefetches])
    function = GpuFunction(nests.arguments, nests.body, 1, 0, fields, launches, prefetches)
    for loop in statements(function.body):
        if isinstance(loop, For) and loop.name in launches:
            _check_limits(function, loop)
    return function


def _check_limits(function: GpuFunction, loop: For) -> None:
    launch = function.launches[loop.name]
    for count, most, what in (
        (launch.threads, MOST_THREADS, "threads in a block"),
        (launch.blocks, MOST_BLOCKS, "blocks"),
    ):
        if count > most:
            raise ScheduleError(
                f"This takes {count:,} {what}, and a GPU allows {most:,}. "
                "Split the loop and bind a part."
            )
    for shared, most, what in (
        (True, SHARED_BYTES, "of shared memory"),
        (False, MOST_PRIVATE_BYTES, "in each thread"),
    ):
        sizes = allocations(loop, shared)
        if sum(sizes.values()) > most:
            raise ScheduleError(
                f"{' and '.join(sizes)} would take {sum(sizes.values()):,} bytes {what}, and the "
                f"limit is {most:,}. Use smaller tiles, or a loop further in."
            )


@dataclass(frozen=True)
class _GpuLowering(Lowering):
    teams: Teams
    shared: frozenset[str]  # tensors

    def allocated(self, stage: Placed, body: Body) -> Body:
        if not self.is_local(stage):
            return body
        name, shape = stage.plan.stage.tensor, tuple([digit.size for digit in stage.layout])
        buffer = Buffer(name, stage.body.type, shape, row_major(shape), shared=name in self.shared)
        return (Alloc(buffer, body),)

    def with_producers(self, loop: Loop, body: Body) -> Body:
        return self.computed_at(loop.name, body)  # a pass does the prefetching

    def stage(self, stage: Placed) -> Body:
        team = self.teams.threads.get(stage.plan.stage.name)
        if team is None:
            return super().stage(stage)
        inside = _unbound(stage)
        body = self.across_threads(inside, team) if team.across else super().stage(inside)
        for loop in reversed(stage.loops):
            if loop.kind in BOUND_KINDS:
                body = self.computed_at(loop.name, body)
        body = _sunk(team.loops, [], body)
        return body if stage.plan.at else nested(Team.of(stage, "block").loops, [], body)

    def across_threads(self, stage: Placed, team: Team) -> Body:
        """Each thread reduces its own terms. Only one of them writes a result that others read."""
        source = stage.plan.stage
        reduction = CrossThreadReduction.of(stage, team, self.teams.launches[source.name].threads)
        plan = replace(stage.plan, stage=replace(source, tensor=reduction.part.tensor))
        terms = super().stage(replace(stage, plan=plan, target=reduction.part.indices))
        names = {loop.name for loop in stage.loops}
        guards = [guard for guard in stage.guards if not guard.variables() & names]
        finish = nested((), guards, elements(stage, 0, store(self.target(stage), reduction.part)))
        in_registers = stage.plan.at is not None and source.tensor not in self.shared
        return reduction.around(terms, finish, reduction.sharers if in_registers else 1)

    def terms(self, stage: Placed, depth: int, total: Load, term: Expr) -> Body:
        """An accumulator beyond the edge is never stored, so it needs no guard in a copy."""
        if accumulator_depth(stage) is not None and self.stays_in_shared(stage, term):
            stage = replace(stage, guards=())
        return super().terms(stage, depth, total, term)

    def stays_in_shared(self, stage: Placed, term: Expr) -> bool:
        whole = next(each for each in self.stages if each.plan.stage.name == stage.plan.stage.name)
        ranges = whole.unguarded.assume(stage.term_guards)
        layouts = {each.plan.stage.tensor: each.layout for each in self.stages}
        return all(
            load.tensor in self.shared
            and all(
                ranges.decide(index) and ranges.decide(-index + (digit.size - 1))
                for index, digit in zip(load.indices, layouts[load.tensor], strict=True)
            )
            for load in loads(term)
        )


def _unbound(stage: Placed) -> Placed:
    """The loops that one thread of a leader runs."""
    loops = tuple([loop for loop in stage.loops if loop.kind not in BOUND_KINDS])
    plan, tile = stage.plan, stage.plan.accumulator
    if tile and tile.at not in [loop.name for loop in loops]:
        plan = replace(plan, accumulator=replace(tile, at=None))
    return replace(stage, plan=plan, loops=loops)


def _sunk(team: tuple[Loop, ...], guards: list[Index], body: Body) -> Body:
    """The team's loops, and the guards on them, around whatever is not yet in a segment."""
    done: Body = ()
    for collective, run in groupby(body, lambda stmt: has_loop((stmt,), "thread")):
        if not collective:
            done += nested(team, [], nested((), guards, tuple(run)))
            continue
        for stmt in run:
            match stmt:
                case If(tests, inside, ()):
                    names = {loop.name for loop in team}
                    own = [test for test in tests if test.variables() & names]
                    common = [test for test in tests if test not in own]
                    done += nested((), common, _sunk(team, guards + own, inside))
                case For(body=inside) | Alloc(body=inside) if not is_segment(stmt):
                    done += (replace(stmt, body=_sunk(team, guards, inside)),)
                case _:
                    assert is_segment(stmt)
                    done += (stmt,)
    return done
