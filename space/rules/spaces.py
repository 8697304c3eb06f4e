"""Writes a workload's spaces, by choosing which stages run together and a rule for each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from space.cpu import Cpu
from space.ir.program import Workload
from space.lower.apply import apply_schedule
from space.rules.builder import SpaceBuilder
from space.rules.constant_folding import is_folded
from space.rules.cuts import LONG_RUN, cut, cut_finely, lone_in_time
from space.rules.depthwise import depthwise, is_depthwise
from space.rules.elementwise import elementwise
from space.rules.groups import Group, Grouping
from space.rules.horizontal_fusion import fuse_siblings
from space.rules.inlining import inline_stages
from space.rules.lane_axes import lane_axes
from space.rules.lane_sums import lane_sums
from space.rules.panels import Panels, panels
from space.rules.partial_reductions import factor_reductions
from space.rules.rewriting import rewrite_stages
from space.rules.site import Level, Site
from space.rules.stencils import band_axis, has_long_rows, stencil, window
from space.rules.tiled import Tile, tiled
from space.rules.time_tiles import TimeTiling
from space.schedule.holes import Space
from space.schedule.nest import StagePlan
from space.schedule.parts import Part, distinct_parts, joined
from space.schedule.rewrites.names import REWRITES


@dataclass(frozen=True)
class Tactics:
    """The decisions that no hole can express. The defaults are the best guess."""

    aggressive: bool = True  # also fuse stages that are legal in only some orders of the loops
    second_axis: bool = False  # put the lanes along the second-best axis
    other_epilogues: bool = False  # swap which reductions are finished in registers
    eager_inlining: bool = False
    other_time_tiles: bool = False  # swap whether the time loop is tiled
    rewrites: Literal["none", "clear", "doubtful"] = "clear"


def default_schedule(workload: Workload, cpu: Cpu) -> str:
    """The rules' best guess: the first option of every hole in the first space."""
    return Space.parse(next(_spaces(workload, cpu))[1]).guess


def fused_space(workload: Workload, cpu: Cpu) -> str:
    """The best guess at a space that has no parts."""
    return next(_fused_spaces(workload, cpu))[1]


def fused_guess(workload: Workload, cpu: Cpu) -> str:
    """The default schedule, if there could be no parts."""
    return Space.parse(fused_space(workload, cpu)).guess


def parted_space(parts: Sequence[Part], cpu: Cpu) -> str:
    """The fused space of each of these parts, as one text."""
    return joined(
        [
            p if p.like is not None else replace(p, schedule=fused_space(p.workload, cpu))
            for p in parts
        ]
    )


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
    spans = cut(workload, cpu)
    if len(spans) > 1:
        yield "main", parted_space(distinct_parts(workload, spans), cpu)
        if len(workload.program.stages) <= LONG_RUN:
            for name, text in _fused_spaces(workload, cpu):
                yield "fused" if name == "main" else name, text
    else:
        yield from _fused_spaces(workload, cpu)
    if (finer := cut_finely(workload, cpu)) != spans:
        yield "alone", parted_space(distinct_parts(workload, finer), cpu)


def _fused_spaces(workload: Workload, cpu: Cpu) -> Iterator[tuple[str, str]]:
    build, usual, cautious = partial(_space, workload, cpu), Tactics(), Tactics(aggressive=False)
    main = build(usual)
    fuses = main.called & {"compute_at", "compute_with", "slide"}
    if fuses and not main.guess_is_legal(apply_schedule):
        usual = cautious
    yield "main", (main if usual.aggressive else build(usual)).text
    yield "turned", build(replace(usual, second_axis=True)).text
    yield "staged", build(replace(usual, other_epilogues=True)).text
    yield "inlined", build(replace(usual, eager_inlining=True)).text
    if workload.program.time:
        yield "timed", build(replace(usual, other_time_tiles=True)).text
    yield "apart", build(cautious).text
    if main.has_doubts:
        yield "rewritten", build(replace(cautious, rewrites="doubtful")).text
    if main.called & REWRITES.keys():
        direct = build(Tactics(rewrites="none"))
        if not direct.guess_is_legal(apply_schedule):
            direct = build(replace(cautious, rewrites="none"))
        yield "direct", direct.text


def _space(workload: Workload, cpu: Cpu, tactics: Tactics) -> SpaceBuilder:
    """Inline, rewrite, split long reductions, form groups, and give each group a rule."""
    space, aggressive = SpaceBuilder.of(cpu, workload), tactics.aggressive
    in_bands = not (tactics.second_axis or tactics.other_epilogues)
    inline = partial(inline_stages, space, tactics.eager_inlining, in_bands)
    inline()
    doubtful = tactics.rewrites == "doubtful"
    rewritten = [] if tactics.rewrites == "none" else rewrite_stages(space, inline, doubtful)
    taken = [stage for each in rewritten for stage in each.stages]
    column_sums = factor_reductions(space, aggressive, taken)
    in_registers = partial(_stays_in_registers, space, tactics.other_epilogues)
    alone = [plan.stage.name for plan in space.nest.plans if _stands_alone(space, plan, tactics)]
    products = lone_in_time(workload, cpu)
    alone += [] if tactics.eager_inlining else products
    grouping = partial(
        Grouping,
        in_registers=in_registers,
        aggressive=aggressive,
        column_sums=column_sums,
        scheduled=taken,
        alone=alone,
    )
    groups = grouping(space.nest).groups()
    if aggressive and len(groups) > 1:
        nest, siblings = fuse_siblings(space.nest, groups, cpu.l1)
        if siblings:
            groups = grouping(nest, siblings=siblings).groups()
    time_loop = None if rewritten or products else TimeTiling.of(space)
    if time_loop and time_loop.wins != tactics.other_time_tiles:
        time_loop.schedule()
        groups = [group for group in groups if not group.root.plan.stage.time]
    for each in rewritten:
        each.schedule(space)
    for group in groups:
        if not any(0 in plan.stage.extents.values() for plan in group.plans):  # no rule sees a 0
            _schedule_group(space, group, variant=int(tactics.second_axis))
    return space


def _stands_alone(space: SpaceBuilder, plan: StagePlan, tactics: Tactics) -> bool:
    if not space.constant_sources:
        return False
    if is_folded(space, plan):
        return True
    if not plan.stage.reduced or tactics.second_axis:
        return False
    stage = space.summary(plan)
    return Panels.of(stage, lane_axes(stage)[0], space.cpu) is not None


def _stays_in_registers(space: SpaceBuilder, contrary: bool, reduction: StagePlan) -> bool:
    """Whether to fuse a reduction with its epilogue, which rules out blocks of its terms."""
    stage = space.summary(reduction)
    axis = lane_axes(stage)[0]
    if is_folded(space, reduction):
        return False
    if plan := Panels.of(stage, axis, space.cpu):
        return bool(plan.depths) == contrary
    streams = axis in stage.free and stage.terms > 64 and Tile.of(stage, axis, space.cpu).streams
    return streams == contrary


def _schedule_group(space: SpaceBuilder, group: Group, variant: int) -> None:
    root = Site.of(space, group.root)
    root.group, root.fused = group, frozenset([plan.stage.tensor for plan in group.plans])
    root.cycles = sum([space.summary(plan).cycles for plan in group.plans])
    _schedule_op(root, variant)
    compute_levels: dict[str, int] = {}
    for member, level in zip(group.members, root.compute_levels, strict=True):
        # A producer cannot sit deeper than a stage that reads it.
        readers = space.nest.readers(member.op.plan.stage.tensor)
        level = min([level, *[compute_levels.get(reader.stage.name, level) for reader in readers]])
        compute_levels |= {plan.stage.name: level for plan in member.op.plans}
        levels = root.levels[:level]
        follows = {axis: own for axis, own in member.follows.items() if axis in root.looped[:level]}
        block = {own: root.blocks.get(axis, 1) for axis, own in follows.items()}
        if (parts := group.root.plan.parts) in follows and not group.is_column_sum:
            own = follows[parts]
            block[own] = -(-member.op.plan.stage.extents[own] // root.outer.extents[parts])
        site = Site.of(space, member.op, block)
        site.levels = [Level(each.loop, follows.get(each.axis or "")) for each in levels]
        site.fused = root.fused
        if levels and member.beside is not None:
            space.step("compute_with", site.outer.name, *member.beside, at=levels[-1].loop)
        elif root.sliding and levels[-1:] == [root.sliding]:
            space.step("slide", member.op.plan.stage.name, at=root.sliding.loop)
            if not member.op.reduction and has_long_rows(space, site.outer):
                window(site, follows[root.sliding.axis or ""])
                continue
        elif levels:
            space.step("compute_at", member.op.plan.stage.name, at=levels[-1].loop)
        else:
            site.group, site.cycles = Group(member.op), site.inner.cycles
        _schedule_op(site, variant)


def _schedule_op(site: Site, variant: int) -> None:
    stage = site.inner
    if not variant and (across := band_axis(site)):
        return stencil(site, across)
    if not stage.reduced:
        return elementwise(site, variant)
    axes = lane_axes(stage)
    axis = axes[min(variant, len(axes) - 1)]
    is_alone = site.group and not site.members and not variant
    if is_alone and is_depthwise(site, axis):
        return depthwise(site)
    if is_alone and (plan := Panels.of(stage, axis, site.space.cpu)):
        return panels(site, plan)
    return (lane_sums if axis in stage.reduced else tiled)(site, axis)
