"""Writes a workload's spaces for a GPU: which stages share a launch, and a rule for each."""

from collections.abc import Iterator
from functools import partial

from space.cpu import Cpu
from space.gpu import WARP, Gpu, power_of_two
from space.ir.expr import loads
from space.ir.loops import instructions
from space.ir.program import Workload
from space.lower.gpu.lower import lower_schedule
from space.rules.draft import Draft
from space.rules.gpu.elementwise import elementwise
from space.rules.gpu.operands import contiguous_axis
from space.rules.gpu.rows import by_rows, row_axes
from space.rules.gpu.tiles import tile_axes, tiled
from space.rules.groups import Group, Grouping, Member, Unit
from space.rules.inlining import AT_MOST, inline_stages, try_inline
from space.rules.sharing import factor_out
from space.rules.site import Site
from space.rules.sketch import Sketch
from space.schedule.nest import Nest

SHORT = 32  # terms that a thread reduces sooner alone than with help
CHAIN = 4096  # terms in one thread's float32 sum, beyond a few times which it drifts
BLOCKS_EACH = 8  # for a multiprocessor, to keep its loads in flight


def gpu_spaces(workload: Workload, gpu: Cpu) -> Iterator[tuple[str, str]]:
    """Those whose best guess is legal. That of `plain`, which shares no memory, always is."""
    assert isinstance(gpu, Gpu)
    # Memory is so much dearer than arithmetic that a stage is stored only in a row's registers.
    eagerly = not _keeps_rows(_with_parts(workload, gpu, eagerly=False))
    contrary, found = "stored" if eagerly else "inlined", False
    for name in ("main", contrary, "apart"):
        draft = _with_parts(workload, gpu, eagerly != (name == contrary))
        for group in _groups(draft):
            _schedule_group(draft, gpu, group, fused=name != "apart")
        if draft.guess_is_legal(partial(lower_schedule, gpu=gpu)):
            found = True
            yield name, draft.text
    if not found:
        draft = _inlined(workload, gpu, eagerly=True)
        for plan in draft.nest.plans:
            elementwise(Site.of(draft, Unit(plan)))
        yield "plain", draft.text


def _inlined(workload: Workload, gpu: Gpu, eagerly: bool) -> Draft:
    draft = Draft(gpu, Nest.plain(workload))
    inline_stages(draft, eagerly)
    _inline_invariants(draft)
    return draft


def _with_parts(workload: Workload, gpu: Gpu, eagerly: bool) -> Draft:
    draft = _inlined(workload, gpu, eagerly)
    for plan in draft.nest.plans:
        stage = draft.summary(plan)
        if stage.reduced:
            axis = max(stage.reduced, key=stage.extents.__getitem__)
            if (parts := min(_parts(stage, gpu), stage.extents[axis])) >= 4:
                factor_out(draft, axis, str(power_of_two(stage.extents[axis] // parts)))
    return draft


def _groups(draft: Draft) -> list[Group]:
    return Grouping(draft.nest, in_registers=lambda reduction: True).groups()


def _keeps_rows(draft: Draft) -> bool:
    fused = [group for group in _groups(draft) if group.members and row_axes(draft, group)]
    return any(not m.unit.plan.stage.reduction for group in fused for m in group.members)


def _inline_invariants(draft: Draft) -> None:
    """A row's mean or scale costs a thread a few instructions and saves a barrier or a launch."""
    for name in [plan.stage.name for plan in draft.nest.plans]:
        stage = draft.nest.plan(name).stage
        reads = [
            (reader, load)
            for reader in draft.nest.readers(stage.tensor)
            for load in set(reader.reads(stage.tensor))
        ]
        repeated = any(i.variables() & r.reduced for r, load in reads for i in load.indices)
        cheap = instructions(stage.body) * len(reads) <= AT_MOST and len(loads(stage.body)) <= 2
        if cheap and not (repeated or stage.reduction):
            try_inline(draft, name)


def _parts(stage: Sketch, gpu: Gpu) -> int:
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


def _schedule_group(draft: Draft, gpu: Gpu, group: Group, fused: bool) -> None:
    if fused and group.members and (rows := row_axes(draft, group)):
        by_rows(draft, group, rows)
        return
    for unit in (group.root, *[member.unit for member in group.members]):
        _schedule_unit(draft, gpu, unit)


def _schedule_unit(draft: Draft, gpu: Gpu, unit: Unit) -> None:
    site = Site.of(draft, unit)
    outer, inner = site.outer, site.inner
    crowded = inner.elements >= 1024 * gpu.multiprocessors
    if unit.reduction and outer.elements <= 1:
        for plan in unit.plans:
            _schedule_unit(draft, gpu, Unit(plan))
    elif axes := tile_axes(inner):
        tiled(site, gpu, *axes)
    elif inner.terms <= SHORT or (crowded and contiguous_axis(inner) in inner.free):
        elementwise(site)
    else:
        members = [Member(Unit(unit.reduction), unit.inner_axes())] if unit.reduction else []
        by_rows(draft, Group(Unit(unit.plan), members=members), outer.free)
