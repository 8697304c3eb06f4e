"""Chooses the schedule for a workload, and gets its machine code from the cache or the compiler."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from autotune.compiler.target import machine_key
from autotune.log import reader
from autotune.log.rows import Neighbour, Record, WorkloadKey
from autotune.runtime import code_cache
from autotune.runtime.blas import blas_views
from autotune.runtime.variant import Origin, Variant, compiling
from autotune.runtime.warn import warn_once
from autotune.system.forks import fork_guard
from space.cpu import Cpu
from space.errors import Error
from space.frontend.formula.definition import Definition
from space.ir.program import Workload, row_major

RECORDS_TRIED = 3  # of each workload, should its best ones be illegal in this version
# A smaller lead is within the noise of one race, and generated code costs less for each call.
LIBRARY_LEAD = 1.02
FARTHEST = 4.0  # a workload that differs by more than this factor in a size says little of another
RETRY_PATIENCE_S = 0.01  # for a log that has failed a call: each new shape looks, and none waits

_unreadable: set[Path] = set()  # the logs whose latest lookup failed


@dataclass(frozen=True)
class Planner:
    """What decides a kernel's variants, apart from a call's arguments."""

    definition: Definition
    cpu: Cpu
    db: Path
    threads: int
    manual: str | None
    library: bool

    def variant(self, workload: Workload) -> Variant:
        return make_variant(self.definition, workload, self.cpu, self.db, self.manual, self.library)


@fork_guard
def make_variant(
    definition: Definition,
    workload: Workload,
    cpu: Cpu,
    db: Path,
    manual: str | None = None,
    library: bool = False,
) -> Variant:
    """The manual schedule, else the log's best, else its nearest, else the default.

    With `library`, BLAS takes over from a record that it has beaten. The log is never an error.
    """
    maker = _Maker(definition, workload, cpu)
    if manual is not None:
        return maker.written(manual, "manual")
    key = WorkloadKey.of(definition.identity, workload, machine_key(cpu))
    work = workload.program.operations
    patience_s = RETRY_PATIENCE_S if db in _unreadable else reader.CALL_PATIENCE_S
    try:
        records = reader.lookup(db, key, RECORDS_TRIED, patience_s)
        neighbours = [] if records else reader.nearest(db, key, work, patience_s=patience_s)
        _unreadable.discard(db)
    except Error as error:
        _unreadable.add(db)
        warn_once(f"{error} Until then, calls use default schedules.")
        return maker.default()
    for record in records:
        try:
            return maker.tuned(record, library)
        except Error as error:
            warn_once(f"{db} has a schedule for {record.kernel} that is passed over: {error}")
    for neighbour in neighbours:
        if neighbour.key.strides == key.strides and neighbour.factor <= FARTHEST:
            try:
                return maker.nearest(neighbour, here=neighbour.key.machine == key.machine)
            except Error as error:
                name = neighbour.records[0].kernel
                warn_once(f"{db} has a schedule for {name} that is passed over: {error}")
    return maker.default()


class _Maker:
    """Imports the rules and the compiler only for code that is not in the cache."""

    def __init__(self, definition: Definition, workload: Workload, cpu: Cpu) -> None:
        self.definition = definition
        self.workload = workload
        self.cpu = cpu

    def written(self, schedule: str, origin: Origin) -> Variant:
        return replace(self._cached(schedule, lambda: (schedule, origin)), origin=origin)

    def tuned(self, record: Record, library: bool) -> Variant:
        workload = replace(self.workload, threads=record.threads)
        beaten = library and (record.library_speedup or 0) > LIBRARY_LEAD and blas_views(workload)
        maker = _Maker(self.definition, workload, self.cpu)
        return maker.written(record.schedule, "library" if beaten else "tuned")

    def nearest(self, neighbour: Neighbour, here: bool) -> Variant:
        record = neighbour.records[0]

        def choose() -> tuple[str, Origin]:
            from space.rules.adapt import Winner, adapt
            from space.rules.spaces import default_schedule

            winner = Winner(self._workload_of(record), record.schedule, neighbour.speedup, here)
            if (schedule := adapt(winner, self.workload, self.cpu)) is None:
                return default_schedule(self.workload, self.cpu), "default"
            return schedule, "nearest"

        recipe = (record.schedule, record.sizes, record.threads, neighbour.speedup, here)
        return self._cached(recipe, choose)

    def default(self) -> Variant:
        def choose() -> tuple[str, Origin]:
            from space.rules.spaces import default_schedule

            return default_schedule(self.workload, self.cpu), "default"

        return self._cached(None, choose)

    def _workload_of(self, record: Record) -> Workload:
        """The log keeps only the classes of strides, so unusual ones are taken from this call."""
        tensors = self.workload.program.tensors
        strides = {
            name: strides
            for name, strides in self.workload.strides.items()
            if strides != row_major(tensors[name].shape)
        }
        program = self.definition.program(record.sizes)
        return Workload(program, record.sizes, strides, record.threads)

    def _cached(self, recipe: object, choose: Callable[[], tuple[str, Origin]]) -> Variant:
        """`recipe` is all that decides the choice, which is cached with its code."""
        workload, cpu = self.workload, self.cpu
        key = repr(
            (
                code_cache.compiler_fingerprint(),
                (cpu.triple, cpu.name, sorted(cpu.features), cpu.l1, cpu.l2, cpu.l3),
                self.definition.identity,
                (sorted(workload.sizes.items()), workload.strides, workload.threads),
                recipe,
            )
        )
        with compiling:
            if (entry := code_cache.read(key)) is None:
                from autotune.compiler.compile import compile_object
                from space.schedule.text import canonical

                schedule, origin = choose()
                code = compile_object(workload, schedule, cpu)
                entry = b"\0".join([origin.encode(), canonical(schedule).encode(), code])
                code_cache.write(key, entry)
        chosen, text, code = entry.split(b"\0", 2)
        return Variant(workload, cpu, text.decode(), cast(Origin, chosen.decode()), code)
