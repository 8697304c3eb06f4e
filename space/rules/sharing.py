"""Which reductions to cut into parts, for threads or so that stages can share each part's data."""

from math import prod

from space.ir.index import variable
from space.rules.companions import swept_tensors
from space.rules.draft import Draft
from space.rules.lane_axes import lane_axes
from space.rules.site import SURELY_PARALLEL
from space.rules.sketch import Sketch
from space.schedule.compute_with import paired_indices, uses
from space.schedule.nest import Nest, Plan

TERMS_IN_CACHE = 1 << 14  # of a part: its operands fit the second cache, and its ends cost little


def share_reductions(draft: Draft, bold: bool) -> set[str]:
    """Returns the sweeps: sums down a matrix's columns, whose rows another stage makes or reads."""
    nest, cpu, threads, sweeps = draft.nest, draft.cpu, draft.nest.workload.threads, set()
    reductions = [plan for plan in nest.plans if plan.stage.reduced]
    large = [name for name, tensor in nest.tensors.items() if bold and tensor.bytes >= cpu.l2]
    swept = {plan.stage.name: swept_tensors(nest, [plan], 0) for plan in reductions if large}
    for plan in reductions:
        stage = Sketch.of(nest, plan, cpu)
        data = [name for name in swept.get(stage.name, ()) if name in large]
        others = [
            (other, name)
            for name in data
            for other in reductions
            if other is not plan and name in swept[other.stage.name]
        ]
        earlier = nest.plans[: nest.position(plan)]
        makers = [
            (p, p.stage.tensor) for p in earlier if p.stage.tensor in data and not p.stage.reduced
        ]
        worthwhile = threads > 1 and stage.cycles >= SURELY_PARALLEL
        if any(_is_sweep(nest, stage, other, name) for other, name in makers + others):
            sweeps.add(_cut(draft, stage, "threads") if worthwhile else stage.name)
        elif stage.elements < 2 * threads * (stage.lanes if stage.terms > 1 << 14 else 1):
            if any(_can_share(nest, plan, other) for other, _ in others):
                _cut(draft, stage, str(-(-stage.terms * stage.elements // TERMS_IN_CACHE)))
            elif bold and (rows := _rows_of_a_part(nest, stage)):
                factor_out(draft, stage.reduced[0], str(rows))
            elif worthwhile:
                _cut(draft, stage, "threads")
    return sweeps


def _rows_of_a_part(nest: Nest, stage: Sketch) -> int | None:
    """If earlier stages make each term from a row of data, how many rows to take at a time."""
    axis, made = stage.reduced[0], [plan.stage.tensor for plan in nest.plans]
    followed = [load for load in uses(nest, stage.plan) if variable(axis) in load.indices]
    if not any(load.tensor in made and stage.plan.reads(load.tensor) for load in followed):
        return None
    elements = max([prod(nest.tensors[load.tensor].shape) for load in followed])
    rows = TERMS_IN_CACHE // 4 * stage.extents[axis] // max(1, elements)
    return max(4, rows - rows % 16 or rows - rows % 4) if elements > TERMS_IN_CACHE else None


def _is_sweep(nest: Nest, stage: Sketch, other: Plan, tensor: str) -> bool:
    if len(stage.reduced) > 1 or lane_axes(stage)[0] in stage.reduced:
        return False
    if other.stage.tensor == tensor:
        return stage.reduced[0] in [read.indices[0].name for read in stage.plan.reads(tensor)]
    pairs = paired_indices(nest, other, stage.plan, tensor)
    along_rows = any(index and index.name == stage.reduced[0] for index in pairs)
    return along_rows and not nest.needs(other, stage.plan)


def _can_share(nest: Nest, plan: Plan, other: Plan) -> bool:
    alike = list(plan.stage.extents.values()) == list(other.stage.extents.values())
    return alike and not (nest.needs(other, plan) or nest.needs(plan, other))


def _cut(draft: Draft, stage: Sketch, parts: str) -> str:
    """Give each of so many parts a result of its own. Returns the stage that now does the work."""
    axis = next(
        a for a in stage.reduced if stage.extents[a] ** 3 >= stage.terms or a == stage.reduced[-1]
    )
    # Parts of whole vectors leave only the last with an edge.
    factor = f"({-(-stage.extents[axis] // 64)} + {parts} - 1) // {parts} * 64"
    if stage.extents[axis] < 1024 or (axis != stage.reduced[-1] and parts != "threads"):
        factor = f"parts={parts}"
    return factor_out(draft, axis, factor)


def factor_out(draft: Draft, axis: str, factor: str) -> str:
    stem = draft.spell(axis).replace(".", "_")
    part, rest = draft.fresh(stem + "p"), draft.fresh(stem + "r")
    draft.restructure(f"{part}, {rest} = split({draft.spell(axis)}, {factor})")
    others = [loop for loop in draft.nest.owner(part).order if loop != part]
    draft.restructure(draft.call("reorder", part, *others))
    draft.restructure(f"rfactor({part})")
    return draft.nest.owner(part).stage.name
