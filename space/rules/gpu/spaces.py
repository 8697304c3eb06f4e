"""Writes a workload's spaces for a GPU: which stages share a launch, and a rule for each."""

from collections.abc import Iterator
from functools import partial

from space.cpu import Cpu
from space.gpu import WARP, Gpu, power_of_two
from space.ir.expr import loads
from space.ir.loops import instructions
from space.ir.program import Workload
from space.lower.gpu.lower import lower_schedule
from space.lower.gpu.placement import refuse_unsupported
from space.rules.access_summary import AccessSummary
from space.rules.builder import SpaceBuilder
from space.rules.gpu.elementwise import elementwise
from space.rules.gpu.operands import contiguous_axis
from space.rules.gpu.rows import by_rows, row_axes
from space.rules.gpu.tiles import tile_axes, tiled
from space.rules.groups import FusedOp, Group, Grouping, Member
from space.rules.inlining import AT_MOST, inline_stages, try_inline
from space.rules.partial_reductions import factor_out
from space.rules.site import Site
from space.schedule.nest import Nest

SHORT = 32  # terms that a thread reduces sooner alone than with help
CHAIN = 4096  # terms in one thread's float32 sum, beyond a few times which it drifts
BLOCKS_EACH = 8  # for a multiprocessor, to keep its loads in flight


def gpu_spaces(workload: Workload, gpu: Cpu) -> Iterator[tuple[str, str]]:
    """The spaces whose guess is legal, or else `plain`, which shares no memory and always is."""
    assert isinstance(gpu, Gpu)
    refuse_unsupported(workload.program)
    # Memory costs so much more than arithmetic that a stage is stored only in a row's registers.
    eagerly = not _keeps_rows(_with_parts(workload, gpu, eagerly=False))
    contrary, found = "stored" if eagerly else "inlined", False
    tactics = {"main": (eagerly, True), contrary: (not eagerly, True), "apart": (eagerly, False)}
    for name, (inlines, fused) in tactics.items():
        space = _with_parts(workload, gpu, inlines)
        for group in _groups(space):
            _schedule_group(space, gpu, group, fused=fused)
        if space.guess_is_legal(partial(lower_schedule, gpu=gpu)):
            found = True
            yield name, space.text
    if not found:
        space = _inlined(workload, gpu, eagerly=True)
        for plan in space.nest.plans:
            elementwise(Site.of(space, FusedOp(plan)))
        yield "plain", space.text


def _inlined(workload: Workload, gpu: Gpu, eagerly: bool) -> SpaceBuilder:
    space = SpaceBuilder(gpu, Nest.plain(workload))
    inline_stages(space, eagerly)
    _inline_invariants(space)
    return space


def _with_parts(workload: Workload, gpu: Gpu, eagerly: bool) -> SpaceBuilder:
    space = _inlined(workload, gpu, eagerly)
    for plan in space.nest.plans:
        stage = space.summary(plan)
        if stage.reduced:
            axis = max(stage.reduced, key=stage.extents.__getitem__)
            if (parts := min(_parts(stage, gpu), stage.extents[axis])) >= 4:
                factor_out(space, axis, str(power_of_two(stage.extents[axis] // parts)))
    return space


def _groups(space: SpaceBuilder) -> list[Group]:
    return Grouping(space.nest, in_registers=lambda reduction: True).groups()


def _keeps_rows(space: SpaceBuilder) -> bool:
    fused = [group for group in _groups(space) if group.members and row_axes(space, group)]
    return any(not m.op.plan.stage.reduction for group in fused for m in group.members)


def _inline_invariants(space: SpaceBuilder) -> None:
    """Inline a row's mean or scale: a few instructions a thread save a barrier or a launch."""
    for name in [plan.stage.name for plan in space.nest.plans]:
        stage = space.nest.plan(name).stage
        reads = [
            (reader, load)
            for reader in space.nest.readers(stage.tensor)
            for load in set(reader.reads(stage.tensor))
        ]
        repeated = any(i.variables() & r.reduced for r, load in reads for i in load.indices)
        cheap = instructions(stage.body) * len(reads) <= AT_MOST and len(loads(stage.body)) <= 2
        if cheap and not (repeated or stage.reduction):
            try_inline(space, name)


def _parts(stage: AccessSummary, gpu: Gpu) -> int:
    """How many a reduction needs to fill the GPU, and to keep each thread's sum short."""
    # The results that a block takes, the fewest terms that are worth one, and a result's sums.
    if tile_axes(stage):
        results, least, chains = 2048, 128, 1
    elif contiguous_axis(stage) in stage.reduced:
        results, least, chains = 1, 8192, 512
    else:
        results, least, chains = WARP, 256, 1
    blocks = max(1, -(-stage.elements // results))
    idle = blocks < gpu.multiprocessors // 2
    filling = min(BLOCKS_EACH * gpu.multiprocessors // blocks, stage.terms // least) if idle else 1
    return max(filling, stage.terms // (chains * CHAIN))


def _schedule_group(space: SpaceBuilder, gpu: Gpu, group: Group, fused: bool) -> None:
    if fused and group.members and (rows := row_axes(space, group)):
        by_rows(space, group, rows)
        return
    for op in (group.root, *[member.op for member in group.members]):
        _schedule_op(space, gpu, op)


def _schedule_op(space: SpaceBuilder, gpu: Gpu, op: FusedOp) -> None:
    site = Site.of(space, op)
    outer, inner = site.outer, site.inner
    crowded = inner.elements >= 1024 * gpu.multiprocessors
    if op.reduction and outer.elements <= 1:
        for plan in op.plans:
            _schedule_op(space, gpu, FusedOp(plan))
    elif axes := tile_axes(inner):
        tiled(site, gpu, *axes)
    elif inner.terms <= SHORT or (crowded and contiguous_axis(inner) in inner.free):
        elementwise(site)
    else:
        members = [Member(FusedOp(op.reduction), op.inner_axes())] if op.reduction else []
        by_rows(space, Group(FusedOp(op.plan), members=members), outer.free)
