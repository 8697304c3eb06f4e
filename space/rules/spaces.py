"""Writes a workload's spaces, by choosing which stages run together and a rule for each."""

from collections.abc import Iterator
from functools import partial

from space.cpu import Cpu
from space.ir.program import Workload
from space.lower.apply import apply_schedule
from space.rules.companions import find_companions
from space.rules.draft import Draft
from space.rules.elementwise import elementwise
from space.rules.groups import Group, Grouping
from space.rules.inlining import inline_stages
from space.rules.lane_axes import lane_axes
from space.rules.lane_sums import lane_sums
from space.rules.sharing import share_reductions
from space.rules.site import Level, Site
from space.rules.tiled import Tile, tiled
from space.schedule.holes import Space
from space.schedule.nest import Nest, Plan


def default_schedule(workload: Workload, cpu: Cpu) -> str:
    """The rules' best guess: the first option of every hole in the first space."""
    return Space.parse(next(_spaces(workload, cpu))[1]).guess


def generate_spaces(workload: Workload, cpu: Cpu) -> dict[str, str]:
    names: dict[str, str] = {}
    for name, text in _spaces(workload, cpu):
        names.setdefault(text, name)
    return {name: text for text, name in names.items()}


def _spaces(workload: Workload, cpu: Cpu) -> Iterator[tuple[str, str]]:
    """The best guess, and its structural alternatives, which no hole could express."""
    if cpu.gpu:
        from space.rules.gpu.spaces import gpu_spaces

        yield from gpu_spaces(workload, cpu)
        return
    main = _space(workload, cpu, "main", bold=True)
    bold = not main.called & {"compute_at", "compute_with"} or main.guess_is_legal(apply_schedule)
    yield "main", (main if bold else _space(workload, cpu, "main", bold)).text
    for name in ("turned", "staged", "inlined"):
        yield name, _space(workload, cpu, name, bold).text
    yield "apart", _space(workload, cpu, "apart", bold=False).text


def _space(workload: Workload, cpu: Cpu, name: str, bold: bool) -> Draft:
    """A `bold` space also joins stages that only some orders of the loops can."""
    draft = Draft(cpu, Nest.plain(workload))
    inline_stages(draft, eagerly=name == "inlined")
    sweeps = share_reductions(draft, bold)
    in_registers = partial(_stays_in_registers, draft, name == "staged")
    groups = Grouping(draft.nest, in_registers, bold, sweeps).groups()
    if bold and len(groups) > 1:
        nest, companions = find_companions(draft.nest, groups, cpu.l1)
        if companions:
            groups = Grouping(nest, in_registers, bold, sweeps, companions).groups()
    for group in groups:
        _schedule_group(draft, group, variant=int(name == "turned"))
    return draft


def _stays_in_registers(draft: Draft, contrary: bool, reduction: Plan) -> bool:
    """A tile that waits for its epilogue takes all its terms at once, so nothing can stream."""
    stage = draft.summary(reduction)
    axis = lane_axes(stage)[0]
    streams = axis in stage.free and stage.terms > 64 and Tile.of(stage, axis, draft.cpu).streams
    return streams == contrary


def _schedule_group(draft: Draft, group: Group, variant: int) -> None:
    root = Site.of(draft, group.root)
    root.group, root.fused = group, frozenset([plan.stage.tensor for plan in group.plans])
    root.cycles = sum([draft.summary(plan).cycles for plan in group.plans])
    _schedule_unit(root, variant)
    seats: dict[str, int] = {}
    for member, seat in zip(group.members, root.seats, strict=True):
        # A producer cannot sit deeper than a stage that reads it.
        readers = draft.nest.readers(member.unit.plan.stage.tensor)
        seat = min([seat, *[seats.get(reader.stage.name, seat) for reader in readers]])
        seats |= {plan.stage.name: seat for plan in member.unit.plans}
        levels = root.levels[:seat]
        follows = {axis: own for axis, own in member.follows.items() if axis in root.looped[:seat]}
        block = {own: root.blocks.get(axis, 1) for axis, own in follows.items()}
        if (parts := group.root.plan.parts) in follows and not group.sweeps:
            own = follows[parts]
            block[own] = -(-member.unit.plan.stage.extents[own] // root.outer.extents[parts])
        site = Site.of(draft, member.unit, block)
        site.levels = [Level(each.loop, follows.get(each.axis or "")) for each in levels]
        site.fused = root.fused
        if levels and member.beside is not None:
            draft.step("compute_with", site.outer.name, *member.beside, at=levels[-1].loop)
        elif levels:
            draft.step("compute_at", member.unit.plan.stage.name, at=levels[-1].loop)
        else:
            site.group, site.cycles = Group(member.unit), site.inner.cycles
        _schedule_unit(site, variant)


def _schedule_unit(site: Site, variant: int) -> None:
    stage = site.inner
    if not stage.reduced:
        elementwise(site, variant)
        return
    axes = lane_axes(stage)
    axis = axes[min(variant, len(axes) - 1)]
    (lane_sums if axis in stage.reduced else tiled)(site, axis)
