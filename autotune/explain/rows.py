"""Findings as plain data: a row for each loop, and one for a stage that has none."""

from typing import Any

from autotune.explain.findings import Findings
from autotune.explain.loop_remarks import LoopRemark
from autotune.explain.speed import Speed
from autotune.explain.vectors import Vectors
from space.schedule.rewrites.names import rewrites_in

Row = dict[str, Any]


def rows_of(findings: Findings) -> list[Row]:
    rows = []
    for stage in findings.stages:
        absent = LoopRemark("", 0, Vectors(stage.description), "", False, "it has no loop")
        own = {
            "stage": stage.name,
            "line": findings.subject.line(stage.line),
            "placement": stage.placement,
            "bytes": stage.bytes,
        }
        rows += [
            _variant(findings) | own | _loop(loop) | _speed(findings.speed)
            for loop in stage.loops or [absent]
        ]
    return rows


def _variant(findings: Findings) -> Row:
    subject = findings.subject
    return {
        "kernel": subject.source.name,
        "sizes": subject.workload.stated_sizes,
        "dtypes": subject.dtypes,
        "strides": subject.strides,
        "threads": subject.workload.threads,
        "cpu": subject.cpu.name,
        "origin": subject.origin,
        "file": subject.file,
        "rewrites": list(map(str, rewrites_in(subject.schedule))),
    }


def _loop(loop: LoopRemark) -> Row:
    vectors = loop.vectors
    return {
        "loop": loop.name or None,
        "extent": loop.extent,
        "vectorized": vectors.by is not None,
        "by": vectors.by,
        "lanes": vectors.lanes,
        "reason": vectors.reason,
        "masked": vectors.masked,
        "loads": dict(vectors.loads),
        "stores": dict(vectors.stores),
        "unrolled": bool(loop.unrolled),
        "parallel": loop.parallel,
        "parallel_reason": loop.parallel_reason,
        "spills": loop.spills,
        "details": list(loop.details),
    }


def _speed(speed: Speed | str) -> Row:
    keys = ("time_s", "compute_share", "memory_share")
    return {key: getattr(speed, key) if isinstance(speed, Speed) else None for key in keys}
