"""All that `explain` finds out about one variant."""

from dataclasses import dataclass

from autotune.compiler.target import require_runnable
from autotune.explain.evidence import gather_evidence
from autotune.explain.speed import Speed, measure_speed
from autotune.explain.stage_remarks import StageRemark, library_remarks, stage_remarks
from autotune.explain.subject import Subject
from space.errors import InputError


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
    evidence = gather_evidence(subject.listings.functions[-1], subject.cpu)
    stages = stage_remarks(subject, evidence)
    parallel = any(loop.parallel for stage in stages for loop in stage.loops)
    spills = sum(map(len, evidence.spills.values()))
    return Findings(subject, stages, spills, _speed(subject, measure, parallel))


def _speed(subject: Subject, measure: bool, parallel: bool) -> Speed | str:
    try:
        require_runnable(subject.cpu)
    except InputError:
        return f"code for {subject.cpu.name} cannot run on this machine"
    return measure_speed(subject, parallel) if measure else "not asked for"
