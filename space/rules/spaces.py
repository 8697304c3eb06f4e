"""Writes a workload's spaces, by choosing which stages run together and a rule for each."""

from collections.abc import Iterator
from functools import partial

from space.cpu import Cpu
from space.ir.program import Workload
from space.rules.draft import Draft
from space.rules.elementwise import elementwise
from space.rules.groups import Group, Unit, find_groups
from space.rules.inlining import inline_stages
from space.rules.lane_sums import lane_sums
from space.rules.site import SURELY_PARALLEL, Level, Site
from space.rules.sketch import Sketch
from space.rules.tiled import Tile, across_axis, tiled
from space.schedule.holes import Space
from space.schedule.nest import Nest, Plan

WORST_AXIS = 2.0  # an axis that looks this many times slower than the best is not worth a space


def default_schedule(workload: Workload, cpu: Cpu) -> str:
    """The rules' best guess: the first option of every hole in the first space."""
    space = Space.parse(next(_spaces(workload, cpu))[1])
    return space.fill([0] * len(space.holes))


def generate_spaces(workload: Workload, cpu: Cpu) -> dict[str, str]:
    names: dict[str, str] = {}
    for name, text in _spaces(workload, cpu):
        names.setdefault(text, name)
    return {name: text for text, name in names.items()}


def _spaces(workload: Workload, cpu: Cpu) -> Iterator[tuple[str, str]]:
    """The best guess, and its structural alternatives, which no hole could express."""
    for name in ("main", "turned", "staged", "inlined"):
        draft = Draft(cpu, Nest.plain(workload))
        inline_stages(draft, eagerly=name == "inlined")
        _share_reductions(draft)
        for group in find_groups(draft.nest, partial(_stays_in_registers, draft, name == "staged")):
            _schedule_group(draft, group, variant=int(name == "turned"))
        yield name, "\n".join(draft.lines)


def _stays_in_registers(draft: Draft, contrary: bool, reduction: Plan) -> bool:
    """A tile that waits for its epilogue takes all its terms at once, so nothing can stream."""
    stage = Sketch.of(draft.nest, reduction, draft.cpu)
    axis = _lane_axes(stage)[0]
    streams = axis in stage.free and stage.terms > 64 and Tile.of(stage, axis, draft.cpu).streams
    return streams == contrary


def _share_reductions(draft: Draft) -> None:
    """Give each thread a part of a long reduction that has too few results to share out."""
    threads = draft.nest.workload.threads
    for plan in draft.nest.plans if threads > 1 else ():
        stage = Sketch.of(draft.nest, plan, draft.cpu)
        few = stage.elements < 2 * threads * (stage.lanes if stage.terms > 1 << 14 else 1)
        if stage.reduced and few and stage.cycles >= SURELY_PARALLEL:
            axis = next(
                a
                for a in stage.reduced
                if stage.extents[a] ** 3 >= stage.terms or a == stage.reduced[-1]
            )
            stem = draft.spell(axis).replace(".", "_")
            part, rest = draft.fresh(stem + "p"), draft.fresh(stem + "r")
            # Parts of whole vectors leave only the last with an edge.
            size = f"{-(-stage.extents[axis] // 64)}"
            factor = f"({size} + threads - 1) // threads * 64"
            if stage.extents[axis] < 1024:
                factor = "parts=threads"
            draft.restructure(f"{part}, {rest} = split({draft.spell(axis)}, {factor})")
            others = [loop for loop in draft.nest.owner(part).order if loop != part]
            draft.restructure(draft.call("reorder", part, *others))
            draft.restructure(f"rfactor({part})")


def _schedule_group(draft: Draft, group: Group, variant: int) -> None:
    root = _site(draft, group.root, {})
    plans = [plan for unit in (group.root, *[m.unit for m in group.members]) for plan in unit.plans]
    root.group, root.fused = group, frozenset([plan.stage.tensor for plan in plans])
    root.cycles = sum([Sketch.of(draft.nest, plan, draft.cpu).cycles for plan in plans])
    _schedule_unit(root, variant)
    seats: dict[str, int] = {}
    for member, seat in zip(group.members, root.seats, strict=True):
        # A producer cannot sit deeper than a stage that reads it.
        readers = draft.nest.readers(member.unit.plan.stage.tensor)
        seat = min([seat, *[seats.get(reader.stage.name, seat) for reader in readers]])
        seats |= {plan.stage.name: seat for plan in member.unit.plans}
        levels = root.levels[:seat]
        follows = {axis: own for axis, own in member.follows.items() if axis in root.looped[:seat]}
        site = _site(draft, member.unit, {own: root.blocks.get(a, 1) for a, own in follows.items()})
        site.levels = [Level(each.loop, follows.get(each.axis or "")) for each in levels]
        site.fused = root.fused
        if levels:
            draft.step("compute_at", member.unit.plan.stage.name, at=levels[-1].loop)
        else:
            site.group, site.cycles = Group(member.unit), site.inner.cycles
        _schedule_unit(site, variant)


def _site(draft: Draft, unit: Unit, block: dict[str, int]) -> Site:
    outer = Sketch.of(draft.nest, unit.plan, draft.cpu).within(block)
    if unit.reduction is None:
        return Site(draft, unit, outer, outer)
    inner = {axis: outer.extents[own] for own, axis in unit.inner_axes().items()}
    return Site(draft, unit, outer, Sketch.of(draft.nest, unit.reduction, draft.cpu).within(inner))


def _schedule_unit(site: Site, variant: int) -> None:
    stage = site.inner
    if not stage.reduced:
        elementwise(site, variant)
        return
    axes = _lane_axes(stage)
    axis = axes[min(variant, len(axes) - 1)]
    (lane_sums if axis in stage.reduced else tiled)(site, axis)


def _lane_axes(stage: Sketch) -> list[str]:
    """The axes of a reduction that are worth putting in lanes, best first."""
    costs = {
        axis: _lane_cost(stage, axis) for axis in (*stage.tileable[::-1], *stage.reduced[::-1])
    }
    worst = WORST_AXIS * min(costs.values())
    return sorted([axis for axis in costs if costs[axis] <= worst], key=costs.__getitem__)


def _lane_cost(stage: Sketch, axis: str) -> float:
    """Rough cycles for a vector's worth of terms, with lanes along an axis."""
    extent, lanes = max(1, stage.extents[axis]), stage.lanes
    cost = 0.5
    across = None if axis in stage.reduced else across_axis(stage, axis)
    for operand in stage.operands:
        if operand.gathered(axis):
            cost += lanes / 2 / max(1, stage.reuse(operand))  # copied once, if it is reused
        if operand.moves(axis) and (across is None or operand.moves(across)):
            cost += 0.15
    if axis in stage.reduced:
        cost += 4 * lanes / max(1, stage.terms)
    elif stage.result.gathered(axis):
        cost += lanes / max(1, stage.terms)
    return cost * (extent + -extent % lanes) / extent
