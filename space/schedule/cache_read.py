"""The step that copies an operand."""

from __future__ import annotations

from dataclasses import replace

from space.analysis.domain import Domain, axis_to, count, greatest, least
from space.errors import ScheduleError
from space.ir.expr import Expr, Load, Op, cast, loads, map_loads, rewrite
from space.ir.index import Index, variable
from space.ir.names import bare, numbered, underscored
from space.ir.program import Axis, Stage
from space.ir.types import HALVES, computed_in, holds_all, is_float
from space.schedule.nest import Nest, StagePlan
from space.schedule.step import LoopName, Names, StageName, TensorName, TypeName, step

Read = tuple[StagePlan, Load]


@step(binds=1, must_bind=False)
def cache_read(
    nest: Nest,
    names: Names,
    tensor: TensorName,
    at: LoopName | None = None,
    read: int | None = None,
    stage: StageName | None = None,
    packed: bool = True,
    type: TypeName | None = None,
) -> Nest:
    """Copy what one iteration of `at` reads, border included, and read the copy.

    The copy is laid out in the order in which the loops inside `at` read it, or like the tensor
    if `packed=False`. `type` widens integers or half floats on the way. `stage` and `read` narrow
    the reads that it serves to one stage's, and to one of them.

    for no:                          for no:
        for k:                 ->        for k: for n: Bp[k, n] = B[k, 16 * no + n]
            for ni: B[k, 16 * no + ni]   for k: for ni: Bp[k, ni]
    """
    source = nest.tensors[tensor]
    type = type or source.type
    widens = not is_float(type) and holds_all(type, source.type)
    if not (widens or type in (source.type, computed_in(source.type))):
        if is_float(source.type) and source.type not in HALVES:
            raise ScheduleError(f"A copy of {source.type} keeps its type. Leave out type=.")
        wanted = "float32, which" if source.type in HALVES else "an integer type that"
        raise ScheduleError(f"{type} is not {wanted} holds every {source.type}.")
    reads = _chosen(nest, tensor, at, read, stage)
    name = names[0] if names else numbered(f"{tensor}.copy", nest.tensors)
    if type != source.type and any(load.indirect for _, load in reads):
        raise ScheduleError(f"{tensor} is read at indices from data, so its copy keeps its type.")
    border = next((load.border for _, load in reads if load.border), None)
    reads = [(plan, load) for plan, load in reads if load.border in (None, border)]
    axes: list[Axis] = []
    starts = []
    for dim, size in enumerate(source.dims):
        spans = [Domain.below(plan.stage.stops).span(load.indices[dim]) for plan, load in reads]
        start, end = least(span[0] for span in spans), greatest(span[1] for span in spans)
        if not border or (border == "edge" and size == Index()):  # an empty tensor has no edge
            start, end = greatest([start, Index()]), least([end, size - 1])
        moving = sorted(reads[0][1].indices[dim].variables())
        longest = max(moving, key=reads[0][0].stage.domain.__getitem__, default="")
        taken = {axis.name for axis in axes}
        index = bare(longest) if longest and bare(longest) not in taken else f"i{dim}"
        axes.append(axis_to(underscored(index, taken), count((start, end))))
        starts.append(start)

    indices = tuple([variable(a.name) + start for a, start in zip(axes, starts, strict=True)])
    body = cast(Load(tensor, indices, source.type, border), type)
    first = reads[0][0].stage
    time = first.time if at or _changes_in_time(nest, tensor) else None
    copy = StagePlan.plain(
        Stage(name, name, tuple(axes), body, line=first.line, time=time, role="copy")
    )
    copy = replace(copy, at=at, copy="packed" if packed else "plain")

    for reader in {plan.stage.name: plan for plan, _ in reads}.values():
        mine = [load for plan, load in reads if plan is reader]

        def from_copy(load: Load, mine: list[Load] = mine) -> Expr:
            if load not in mine:
                return load
            moved = tuple([i - start for i, start in zip(load.indices, starts, strict=True)])
            value = Load(name, moved, type)
            return value if type == source.type else Op("narrow", (value,), source.type)

        body = rewrite(map_loads(reader.stage.body, from_copy), _without_round_trip)
        nest = nest.updated(reader.with_body(body))
    if time == first.time:
        return nest.preceded(reads[0][0], copy)
    return nest.preceded(next(plan for plan in nest.plans if plan.stage.time), copy)


def _without_round_trip(node: Expr) -> Expr:
    match node:
        case Op("cast", (Op("narrow", (wide,), half),), type) if half in HALVES:
            return cast(wide, type)
    return node


def _changes_in_time(nest: Nest, tensor: str) -> bool:
    return any(plan.stage.time and plan.stage.tensor == tensor for plan in nest.plans)


def _chosen(
    nest: Nest, tensor: str, at: str | None, read: int | None, stage: str | None
) -> list[Read]:
    """The reads that the copy serves."""
    # Reads that earlier copies have taken keep their numbers.
    taken = [plan.stage.tensor for plan in nest.readers(tensor) if plan.copy and read is not None]
    counted = {tensor, *taken}
    readers = [
        plan
        for plan in nest.plans
        if stage in (None, plan.stage.name) and any(plan.reads(name) for name in counted)
    ]
    if not readers:
        raise ScheduleError(f"{f'{stage} never' if stage else 'No stage'} reads {tensor}.")
    # A copy reads the tensor too, and is copied from only if nothing else is left.
    readers = [plan for plan in readers if not plan.copy] or readers
    if at is not None:
        # A lone reader may yet be moved into the loop by a later compute_at.
        later = nest.position(nest.owner(at)) > nest.position(readers[0])
        inside = [plan for plan in readers if at in nest.around(plan) + plan.order]
        if not inside and not (len(readers) == 1 and later):
            raise ScheduleError(f"Nothing inside {nest.spell(at)} reads {tensor}.")
        readers = inside or readers
    reads = [
        (plan, load)
        for plan in readers
        for load in dict.fromkeys(loads(plan.stage.body))
        if load.tensor in counted
    ]
    if read is not None:
        if not 0 <= read < len(reads):
            raise ScheduleError(f"The reads of {tensor} are numbered 0 to {len(reads) - 1}.")
        if reads[read][1].tensor != tensor:
            raise ScheduleError(f"That read is already served by {reads[read][1].tensor}.")
        return [reads[read]]
    for plan in nest.plans[nest.position(readers[0]) : nest.position(readers[-1])]:
        if plan.stage.tensor == tensor:
            raise ScheduleError(f"{tensor} is overwritten between its reads. Pick one with read=.")
    if nest.time_between(readers[0], readers[-1]) and _changes_in_time(nest, tensor):
        raise ScheduleError(f"{tensor} changes in the time loop. Pick one reader with stage=.")
    return reads
