"""Chooses the schedule for a workload, and gets its machine code from the cache or the compiler."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from autotune.compiler.target import machine_key
from autotune.log import reader
from autotune.log.rows import Neighbour, Record, WorkloadKey, box_of
from autotune.runtime import code_cache
from autotune.runtime.blas import blas_views
from autotune.runtime.neighbours import adapted, reach_of
from autotune.runtime.outlines import is_long, ranged_of
from autotune.runtime.size_classes import Box, contains, narrowed, point, ranges_in
from autotune.runtime.variant import Origin, Variant, compiling
from autotune.runtime.warn import warn_once
from autotune.system.forks import fork_guard
from space.cpu import Cpu
from space.errors import Error
from space.frontend.formula.definition import Definition
from space.ir.program import Workload

RECORDS_TRIED = 3  # of each workload, should its best ones be illegal in this version
# A smaller lead is within the noise of one benchmark, and generated code costs less for each call.
LIBRARY_LEAD = 1.02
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

    @fork_guard
    def variant(
        self, exact: Workload, box: Box | None = None, facts: Sequence[str] = ()
    ) -> Variant:
        """The manual schedule, else the log's best, its parts' best, its nearest, or the default.

        The code serves the sizes in `box`, or as many of them as have the same choice. With no box
        it is made for `exact` as it is, even if that has ranges. With `library`, BLAS takes over
        from a record that it has beaten.
        """
        sizes, may_vary, box = exact.sizes, box is not None, box or point(exact.sizes)

        def maker(box: Box) -> _Maker:
            workload = ranged_of(self.definition, exact, ranges_in(box), self.cpu, facts)
            return _Maker(self.definition, workload, self.cpu)

        if self.manual is not None:
            return maker(box).written(self.manual, "manual")
        key = WorkloadKey.of(self.definition.identity, exact, machine_key(self.cpu))
        records, of_ranges, neighbours = list[Record](), list[Record](), list[Neighbour]()
        has_parts = False
        with self._reading() as patience_s:
            records = reader.lookup(self.db, key, RECORDS_TRIED, patience_s)
            if not records:
                of_ranges = reader.covering(self.db, key, exact, RECORDS_TRIED, patience_s)
                neighbours = reader.nearest(self.db, key, exact.operations, patience_s=patience_s)
                may_be_cut = is_long(self.definition.compute) or len(exact.program.stages) > 1
                if may_be_cut and not self.cpu.gpu:
                    has_parts = reader.has_parts(self.db, patience_s)
        for record in records:
            with self._passing_over(record):
                return maker(point(sizes)).tuned(record, self.library)
        for record in of_ranges:
            with self._passing_over(record):
                return maker(box_of(record.sizes) if may_vary else box).tuned(record, library=False)
        if has_parts and (variant := self._from_parts(maker(box))):
            return variant
        for neighbour in [each for each in neighbours if each.key.strides == key.strides]:
            reach = reach_of(neighbour)
            box = narrowed(box, reach, sizes)
            if contains(reach, sizes):
                with self._passing_over(neighbour.records[0]):
                    return maker(box).nearest(neighbour, here=neighbour.key.machine == key.machine)
        return maker(box).default()

    def tuned_sizes(self) -> list[Box]:
        """The shapes and the ranges that this machine has records for."""
        boxes = list[Box]()
        if self.manual is None:
            with self._reading() as patience_s:
                identity, machine = self.definition.identity, machine_key(self.cpu)
                boxes = reader.tuned_sizes(self.db, identity, machine, patience_s)
        return [box for box in boxes if box.keys() == {*self.definition.size_names}]

    def _from_parts(self, maker: "_Maker") -> Variant | None:
        """From the records of its parts, if any of them has one.

        Cutting a long program takes long, so the choice is cached under what the log holds.
        """
        if (note := self._note_of(maker)) and (known := code_cache.read(note)) is not None:
            if not known:
                return None
            if variant := maker.found(known.decode()):
                return variant
        from autotune.runtime.part_records import PartRecords

        records, choices = PartRecords(maker.workload, self.cpu, self.db, machine_key(self.cpu)), []
        with self._reading() as patience_s:
            choices = records.choices(patience_s)
        is_tuned = any(each.source for each in choices)
        recipe = repr([choice.recipe for choice in choices]) if is_tuned else ""
        if note and choices and note == self._note_of(maker):  # a search may be writing
            code_cache.write(note, recipe.encode())
        return maker.joined(recipe, lambda: records.schedule(choices)) if is_tuned else None

    def _note_of(self, maker: "_Maker") -> str | None:
        if is_long(self.definition.compute):
            with self._reading() as patience_s:
                state = machine_key(self.cpu), reader.parts_digest(self.db, patience_s)
                return code_cache.key_of(maker.recipe(("parts", state)), self.cpu)
        return None

    @contextmanager
    def _reading(self) -> Iterator[float]:
        """Gives the time to wait for a lock. The log is never an error."""
        try:
            yield RETRY_PATIENCE_S if self.db in _unreadable else reader.CALL_PATIENCE_S
            _unreadable.discard(self.db)
        except Error as error:
            _unreadable.add(self.db)
            warn_once(f"{error} Until then, calls use default schedules.")

    @contextmanager
    def _passing_over(self, record: Record) -> Iterator[None]:
        try:
            yield
        except Error as error:
            warn_once(f"{self.db} has a schedule for {record.kernel} that is passed over: {error}")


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
            schedule = adapted(self.definition, self.workload, neighbour, self.cpu, here)
            return self._guess() if schedule is None else (schedule, "nearest")

        recipe = (record.schedule, record.sizes, record.threads, neighbour.speedup, here)
        return self._cached(recipe, choose)

    def joined(self, recipe: str, schedule: Callable[[], str]) -> Variant:
        return self._cached(recipe, lambda: (schedule(), "nearest"))

    def default(self) -> Variant:
        return self._cached(None, self._guess)

    def _guess(self) -> tuple[str, Origin]:
        from space.rules.spaces import default_schedule

        return default_schedule(self.workload, self.cpu), "default"

    def _cached(self, recipe: object, choose: Callable[[], tuple[str, Origin]]) -> Variant:
        """`recipe` is all that decides the choice, which is cached with its code."""
        workload, cpu = self.workload, self.cpu

        def build() -> bytes:
            from autotune.compiler.compile import compile_object
            from space.schedule.text import canonical

            schedule, origin = choose()
            code = compile_object(workload, schedule, cpu)
            return b"\0".join([origin.encode(), canonical(schedule).encode(), code])

        with compiling:
            return self._variant(code_cache.cached(self.recipe(recipe), cpu, build))

    def found(self, recipe: object) -> Variant | None:
        """If its code is in the cache."""
        entry = code_cache.read(code_cache.key_of(self.recipe(recipe), self.cpu))
        return self._variant(entry) if entry else None

    def recipe(self, own: object) -> object:
        """With all else that decides the code, but for the processor's instructions."""
        compiler = code_cache.compiler_fingerprint(), self.cpu.l1, self.cpu.l2, self.cpu.l3
        return compiler, (self.definition.identity, self.workload.signature), own

    def _variant(self, entry: bytes) -> Variant:
        chosen, text, code = entry.split(b"\0", 2)
        return Variant(self.workload, self.cpu, text.decode(), cast(Origin, chosen.decode()), code)
