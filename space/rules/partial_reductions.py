"""Which reductions to split with `rfactor`: for threads, or to share each part's data."""

from collections.abc import Collection
from dataclasses import replace
from math import prod

from space.ir.index import variable
from space.rules.access_summary import AccessSummary
from space.rules.builder import SpaceBuilder
from space.rules.horizontal_fusion import streamed_tensors
from space.rules.lane_axes import lane_axes
from space.rules.site import SURELY_PARALLEL
from space.schedule.compute_with import paired_indices, uses
from space.schedule.nest import Nest, StagePlan

TERMS_IN_CACHE = 1 << 14  # of a part: its operands fit the second cache, and its ends cost little


def factor_reductions(
    space: SpaceBuilder, aggressive: bool, scheduled: Collection[str] = ()
) -> set[str]:
    """Returns the sums down a matrix's columns, whose rows another stage writes or reads."""
    nest, cpu, threads, column_sums = space.nest, space.cpu, space.nest.workload.threads, set()
    reductions = [
        plan for plan in nest.plans if plan.stage.reduced and plan.stage.name not in scheduled
    ]
    large = [name for name, tensor in nest.tensors.items() if aggressive and tensor.bytes >= cpu.l2]
    streamed = {plan.stage.name: streamed_tensors(nest, [plan], 0) for plan in reductions if large}
    for plan in reductions:
        stage = replace(AccessSummary.of(nest, plan, cpu), capacities=space.capacities(plan))
        data = [name for name in streamed.get(stage.name, ()) if name in large]
        others = [
            (other, name)
            for name in data
            for other in reductions
            if other is not plan and name in streamed[other.stage.name]
        ]
        earlier = nest.plans[: nest.position(plan)]
        makers = [
            (p, p.stage.tensor) for p in earlier if p.stage.tensor in data and not p.stage.reduced
        ]
        worthwhile = threads > 1 and stage.cycles >= SURELY_PARALLEL
        if any(_is_column_sum(nest, stage, other, name) for other, name in makers + others):
            column_sums.add(
                _cut(space, stage, "threads", in_blocks=True) if worthwhile else stage.name
            )
        elif stage.elements < 2 * threads * (stage.lanes if stage.terms > 1 << 14 else 1):
            if any(_can_share(nest, plan, other) for other, _ in others):
                _cut(space, stage, str(-(-stage.terms * stage.elements // TERMS_IN_CACHE)))
            elif aggressive and (rows := _rows_of_a_part(nest, stage)):
                factor_out(space, stage.reduced[0], str(rows))
            elif worthwhile:
                _cut(space, stage, "threads")
    return column_sums


def _rows_of_a_part(nest: Nest, stage: AccessSummary) -> int | None:
    """If earlier stages make each term from a row of data, how many rows to take at a time."""
    axis, made = stage.reduced[0], [plan.stage.tensor for plan in nest.plans]
    followed = [load for load in uses(nest, stage.plan) if variable(axis) in load.indices]
    if not any(load.tensor in made and stage.plan.reads(load.tensor) for load in followed):
        return None
    elements = max([prod(nest.tensors[load.tensor].shape) for load in followed])
    rows = TERMS_IN_CACHE // 4 * stage.extents[axis] // max(1, elements)
    return max(4, rows - rows % 16 or rows - rows % 4) if elements > TERMS_IN_CACHE else None


def _is_column_sum(nest: Nest, stage: AccessSummary, other: StagePlan, tensor: str) -> bool:
    if len(stage.reduced) > 1 or lane_axes(stage)[0] in stage.reduced:
        return False
    if other.stage.tensor == tensor:
        return stage.reduced[0] in [read.indices[0].name for read in stage.plan.reads(tensor)]
    pairs = paired_indices(nest, other, stage.plan, tensor)
    along_rows = any(index and index.name == stage.reduced[0] for index in pairs)
    return along_rows and not nest.needs(other, stage.plan)


def _can_share(nest: Nest, plan: StagePlan, other: StagePlan) -> bool:
    alike = list(plan.stage.extents.values()) == list(other.stage.extents.values())
    return alike and not (nest.needs(other, plan) or nest.needs(plan, other))


def _cut(space: SpaceBuilder, stage: AccessSummary, parts: str, in_blocks: bool = False) -> str:
    """Give each of so many parts a result of its own. Returns the stage that now does the work.

    Where other stages share its rows `in_blocks`, no block may straddle two parts.
    """
    axis = next(
        a for a in stage.reduced if stage.extents[a] ** 3 >= stage.terms or a == stage.reduced[-1]
    )
    # Parts of whole vectors leave only the last with an edge.
    factor = f"({-(-stage.extents[axis] // 64)} + {parts} - 1) // {parts} * 64"
    if in_blocks and 64 <= stage.extents[axis] < 1024 and axis not in stage.capacities:
        factor = f"({-(-stage.extents[axis] // 16)} + {parts} - 1) // {parts} * 16"
    elif stage.extents[axis] < 1024 or (axis != stage.reduced[-1] and parts != "threads"):
        factor = f"parts={parts}"
    elif axis in stage.capacities and parts == "threads":
        factor = "parts=threads"
    return factor_out(space, axis, factor)


def factor_out(space: SpaceBuilder, axis: str, factor: str) -> str:
    stem = space.spell(axis).replace(".", "_")
    part, rest = space.fresh(stem + "p"), space.fresh(stem + "r")
    space.restructure(f"{part}, {rest} = split({space.spell(axis)}, {factor})")
    others = [loop for loop in space.nest.owner(part).order if loop != part]
    space.restructure(space.call("reorder", part, *others))
    space.restructure(f"rfactor({part})")
    return space.nest.owner(part).stage.name
