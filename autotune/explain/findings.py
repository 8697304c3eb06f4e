"""All that `explain` finds out about one variant."""

from dataclasses import dataclass, replace

from autotune.compiler.target import require_runnable
from autotune.explain.evidence import gather_evidence
from autotune.explain.speed import Speed, measure_speed
from autotune.explain.stage_remarks import (
    StageRemark,
    library_remarks,
    shared_remarks,
    stage_remarks,
)
from autotune.explain.subject import Subject
from autotune.runtime.gemm import has_gemm
from space.errors import InputError
from space.schedule.parts import parts_of


@dataclass(frozen=True)
class Findings:
    subject: Subject
    stages: list[StageRemark]
    spills: int  # instructions, in all loops together
    speed: Speed | str  # or why it was not measured


def examine(subject: Subject, measure: bool) -> Findings:
    if subject.origin == "library":
        return Findings(
            subject, library_remarks(subject), 0, _speed(subject, measure, parallel=True)
        )
    stages, spills = list[StageRemark](), 0
    parts = parts_of(subject.workload, subject.schedule)
    for part in parts:
        own = replace(subject, workload=part.workload, schedule=part.schedule)
        if part.library and has_gemm():
            stages += library_remarks(own)
        elif part.like is not None:
            stages += shared_remarks(part.workload.program, parts[part.like].workload.program)
        else:
            with part.blamed():
                evidence = gather_evidence(own.listings.functions[-1], subject.cpu)
            stages += stage_remarks(own, evidence, subject.workload.program)
            spills += sum(map(len, evidence.spills.values()))
    parallel = any(loop.parallel for stage in stages for loop in stage.loops)
    return Findings(subject, stages, spills, _speed(subject, measure, parallel))


def _speed(subject: Subject, measure: bool, parallel: bool) -> Speed | str:
    try:
        require_runnable(subject.cpu)
    except InputError:
        return f"code for {subject.cpu.name} cannot run on this machine"
    return measure_speed(subject, parallel) if measure else "not asked for"
