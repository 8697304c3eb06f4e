"""Chooses the schedule for a workload, and gets its machine code from the cache or the compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from autotune.compiler.target import machine_key
from autotune.log import reader
from autotune.log.rows import WorkloadKey
from autotune.runtime import code_cache
from autotune.runtime.warn import warn_once
from space.cpu import Cpu
from space.errors import Error
from space.ir.program import Workload

Origin = Literal["tuned", "default", "manual"]

RECORDS_TRIED = 3  # of each workload, should its best ones be illegal in this version


@dataclass(frozen=True)
class Plan:
    """How a call runs."""

    schedule: str
    origin: Origin
    threads: int  # what the code was made for; a schedule with no parallel loop uses one
    sizes: Mapping[str, int]


def plan_and_code(
    identity: str, workload: Workload, cpu: Cpu, db: Path, manual: str | None = None
) -> tuple[Plan, bytes]:
    """The manual schedule, else the log's best, else the default. The log is never an error."""
    if manual is not None:
        return _compiled(identity, workload, cpu, manual, "manual")
    try:
        records = reader.lookup(
            db, WorkloadKey.of(identity, workload, machine_key(cpu)), RECORDS_TRIED
        )
    except Error as error:
        warn_once(f"{error} Until then, calls use default schedules.")
        records = []
    for record in records:
        try:
            tuned = replace(workload, threads=record.threads)
            return _compiled(identity, tuned, cpu, record.schedule, "tuned")
        except Error as error:
            warn_once(f"{db} has a schedule for {record.kernel} that is passed over: {error}")
    return _compiled(identity, workload, cpu, None, "default")


def _compiled(
    identity: str, workload: Workload, cpu: Cpu, schedule: str | None, origin: Origin
) -> tuple[Plan, bytes]:
    """A schedule of None is the default, whose text is cached with its code."""
    key = repr(
        (
            code_cache.compiler_fingerprint(),
            (cpu.triple, cpu.name, sorted(cpu.features), cpu.l1, cpu.l2, cpu.l3),
            (identity, sorted(workload.sizes.items()), workload.strides, workload.threads),
            schedule,
        )
    )
    entry = code_cache.read(key)
    if entry is None:
        # Imported here, so that a process whose code is all cached never loads them.
        from autotune.compiler.compile import compile_object
        from space.rules.spaces import default_schedule
        from space.schedule.text import canonical

        text = default_schedule(workload, cpu) if schedule is None else schedule
        entry = canonical(text).encode() + b"\0" + compile_object(workload, text, cpu)
        code_cache.write(key, entry)
    encoded, _, code = entry.partition(b"\0")
    return Plan(encoded.decode(), origin, workload.threads, dict(workload.sizes)), code
