"""Findings as a section of text."""

from collections.abc import Iterator, Sequence

from autotune.explain.findings import Findings
from autotune.explain.loop_remarks import LoopRemark
from autotune.explain.rewrites import rewrite_remarks
from autotune.explain.speed import Speed
from autotune.explain.stage_remarks import StageRemark
from autotune.explain.subject import Subject
from autotune.phrases import byte_size, counted, duration, one_line, sizes_text
from space.ir.types import is_float

COLUMNS = ("loop", "extent", "parallel", "unrolled", "vectorized")
VECTORIZERS = {"schedule": "by the schedule", "llvm": "by LLVM", None: "no"}


def section_of(findings: Findings) -> str:
    subject = findings.subject
    parts = [
        [*subject.heading, *subject.size_notes],
        rewrite_remarks(subject.workload, subject.schedule) * (subject.origin != "library"),
        *[_stage(subject, stage) for stage in findings.stages],
        [*_code(findings), *_speed(findings.speed)],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _stage(subject: Subject, stage: StageRemark) -> Iterator[str]:
    kind = "time loop" if stage.placement == "time" else "stage"
    place = f"{one_line(subject.file or 'formula')}:{subject.line(stage.line)}"
    yield f"{kind} {stage.name}, {place}: {stage.description}"
    if not stage.loops:
        return
    head, *rows = _aligned([COLUMNS, *map(_cells, stage.loops)])
    yield f"  {head}"
    for row, loop in zip(rows, stage.loops, strict=True):
        yield f"  {row}"
        yield from (f"    {detail}" for detail in loop.details)


def _cells(loop: LoopRemark) -> tuple[str, ...]:
    return (
        loop.name,
        str(loop.extent),
        f"{'yes' if loop.parallel else 'no'}: {loop.parallel_reason}",
        loop.unrolled or "no",
        f"{VECTORIZERS[loop.vectors.by]}: {loop.vectors.reason}",
    )


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _code(findings: Findings) -> Iterator[str]:
    if findings.subject.origin == "library":
        yield "BLAS: yes, NumPy's was faster than the best schedule when this workload was tuned"
        return
    named = findings.subject.schedule_name
    if taken := [stage.name for stage in findings.stages if stage.placement == "library"]:
        yield f"BLAS: yes, for {', '.join(taken)}"
    else:
        yield f"BLAS: no, {'the schedule was asked for' if named else 'the call runs this code'}"
    loops = [loop.name for stage in findings.stages for loop in stage.loops if loop.spills]
    if findings.spills:
        where = f", in {', '.join(loops)}" if loops else ""
        yield f"SPILLS: {counted(findings.spills, 'instruction')}{where}"
    else:
        yield "spills: none in loops"


def _speed(speed: Speed | str) -> Iterator[str]:
    if isinstance(speed, str):
        yield f"time: {speed}"
        return
    limits, threads = speed.limits, counted(speed.threads, "thread")
    unit, steps = ("GFLOPS", "multiply-adds") if is_float(limits.dtype) else ("GOPS", "arithmetic")
    where = f" at {sizes_text(speed.sizes)}" if speed.sizes else ""
    yield f"time: {duration(speed.time_s)} a call{where}"
    yield (
        f"compute: {speed.compute_share:.0%} of the limit, {speed.operations_per_s / 1e9:.1f} of "
        f"{limits.operations_per_s / 1e9:.1f} {unit} ({limits.dtype} {steps}, {threads})"
    )
    yield (
        f"memory: {speed.memory_share:.0%} of the limit, {speed.bytes_per_s / 1e9:.1f} of "
        f"{limits.bytes_per_s / 1e9:.1f} GB/s ({limits.traffic} over "
        f"{byte_size(limits.footprint)}, {threads})"
    )
    if max(speed.compute_share, speed.memory_share) > 1.005:
        yield "  over 100%: the code skips work that the formula spells out, or the machine is busy"
