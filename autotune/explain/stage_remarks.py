"""Optimization remarks for stages: inlined, fused into another's loop, or stored."""

import re
from dataclasses import dataclass
from typing import Literal

from autotune.explain.evidence import Evidence, optimized_of
from autotune.explain.loop_remarks import LoopRemark, StageLoops
from autotune.explain.subject import Subject
from autotune.explain.vectors import Vectors
from autotune.phrases import byte_size, counted
from space.frontend.formula.syntax import parse_lines
from space.ir.expr import loads
from space.ir.program import Axis, Program, Stage
from space.lower.apply import place_schedule
from space.lower.buffer_reuse import reused_buffers
from space.lower.placed import Placed
from space.lower.preparation import prepared_stages
from space.lower.time_tiles import Tiling
from space.schedule.nest import Nest

_WRITE = re.compile(r"^store |@llvm\.(masked\.store|masked\.scatter|mem)", re.M)


@dataclass(frozen=True)
class StageRemark:
    name: str
    line: int  # of the formula
    placement: Literal["inlined", "fused", "stored", "prepared", "library", "time", "shared"]
    description: str
    bytes: int = 0  # of memory that it writes its results to
    loops: tuple[LoopRemark, ...] = ()


def stage_remarks(subject: Subject, evidence: Evidence, whole: Program) -> list[StageRemark]:
    """Inlined stages first, and then the others in the order in which they are computed.

    The subject is a part of `whole`, or all of it.
    """
    program = subject.workload.program
    nest, placed = place_schedule(subject.workload, subject.schedule, subject.cpu.vector_bytes)
    kept = {plan.stage.name for plan in nest.plans}
    remarks = [_inlined(each, program, kept) for each in program.stages if each.name not in kept]
    repeated = [stage.plan.stage.name for stage in placed if stage.plan.stage.time]
    prepared = prepared_stages(nest, placed)
    for stage in placed:
        if stage.plan.stage.name in prepared:
            remarks.append(_prepared(stage, evidence))
            continue
        if program.time and [stage.plan.stage.name] == repeated[:1]:
            remarks.append(_time_loop(subject, program.time, repeated, _tiles(nest, placed)))
        loops = StageLoops(subject, evidence, nest, stage).remarks()
        remarks.append(_computed(nest, stage, evidence, tuple(loops), whole))
    return remarks


def library_remarks(subject: Subject) -> list[StageRemark]:
    return [
        StageRemark(stage.name, stage.line, "library", "computed by NumPy's BLAS")
        for stage in subject.workload.program.stages
    ]


def shared_remarks(part: Program, model: Program) -> list[StageRemark]:
    return [
        StageRemark(stage.name, stage.line, "shared", f"runs the code of {first.name}")
        for stage, first in zip(part.stages, model.stages, strict=True)
    ]


def _inlined(stage: Stage, program: Program, kept: set[str]) -> StageRemark:
    """It ends up in the stages that read it, or that read another inlined one which does."""
    hosts, tensors = [], {stage.tensor}
    for reader in program.stages:
        if any(load.tensor in tensors for load in loads(reader.body)):
            if reader.name in kept:
                hosts.append(reader.name)
            else:
                tensors.add(reader.tensor)
    return StageRemark(stage.name, stage.line, "inlined", f"inlined into {', '.join(hosts)}")


def _prepared(placed: Placed, evidence: Evidence) -> StageRemark:
    stage, kept = placed.plan.stage, evidence.function.buffers.get(placed.plan.stage.tensor)
    parts = [f"a copy of {loads(stage.body)[0].tensor}"] if placed.plan.copy else []
    parts.append("computed once from constants")
    if size := kept.span[1] if kept else 0:
        parts.append(f"kept in a buffer of {byte_size(size)}")
    return StageRemark(stage.name, stage.line, "prepared", "; ".join(parts), size)


def _time_loop(subject: Subject, time: Axis, stages: list[str], tiles: str) -> StageRemark:
    lines = parse_lines(subject.source.definition.compute)
    line = next(each.loop.number for each in lines if each.loop)
    reason = "each step needs the one before"
    loop = LoopRemark(time.name, time.extent, Vectors(reason), "", False, reason)
    description = f"repeats {', '.join(stages)}; {tiles}"
    return StageRemark(time.name, line, "time", description, loops=(loop,))


def _tiles(nest: Nest, placed: list[Placed]) -> str:
    tiling = Tiling.of(nest, placed)
    if tiling is None:
        return "its steps are not tiled"
    axes = tiling.stages[0].plan.stage.axes
    sides = [
        f"{skew.size * skew.unit} along {nest.spell(axes[skew.dim].name)} "
        f"(a step lags by {skew.period * skew.unit})"
        for skew in tiling.skews
    ]
    slabs = f"; the threads share up to {tiling.parts} slabs" * (tiling.parts > 1)
    return (
        f"tiles of {counted(tiling.steps, 'step')} by {' by '.join(sides)}, "
        f"which keep about {byte_size(tiling.footprint(nest))} in cache{slabs}"
    )


def _computed(
    nest: Nest, placed: Placed, evidence: Evidence, loops: tuple[LoopRemark, ...], whole: Program
) -> StageRemark:
    plan, stage = placed.plan, placed.plan.stage
    buffer = reused_buffers(nest).get(stage.tensor, stage.tensor)
    is_output = buffer in nest.workload.program.outputs
    size = nest.tensors[buffer].bytes if is_output else _memory(evidence, buffer)
    parts = [f"a copy of {loads(stage.body)[0].tensor}"] if plan.copy else []
    if plan.at:
        parts.append(f"fused into {nest.owner(plan.at).stage.name} at loop {nest.spell(plan.at)}")
    if window := placed.window:
        rows = placed.region.shape[window.dim]
        parts.append(f"slides, and computes {window.step} of its {rows} rows in each iteration")
    elif plan.slides:
        parts.append("does not slide, since no iteration can use the rows of the one before")
    if buffer in whole.outputs:
        parts.append(f"stored in the output, {byte_size(size)}")
    else:
        parts.append(f"stored in a buffer of {byte_size(size)}" if size else "kept in registers")
    if tiles := [b for b in evidence.function.buffers.values() if b.accumulates == stage.name]:
        held = _memory(evidence, tiles[0].name)
        parts.append(f"accumulates in {f'{byte_size(held)} of memory' if held else 'registers'}")
    elif stage.reduction:
        parts.append("accumulates in place")
    placement: Literal["fused", "stored"] = "fused" if plan.at else "stored"
    return StageRemark(stage.name, stage.line, placement, "; ".join(parts), size, loops)


def _memory(evidence: Evidence, name: str) -> int:
    """A local buffer's bytes, or 0 if LLVM has left no store to it."""
    stores = [s for s in evidence.sites if s.note.event == "store" and s.note.tensor == name]
    remains = _WRITE.search(optimized_of(stores))
    return evidence.function.buffers[name].span[1] if remains else 0
