"""What the log knows of a program's parts, each of which is a kernel with records of its own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from autotune.log import reader
from autotune.log.rows import Neighbour, Record, WorkloadKey
from autotune.runtime.neighbours import adapted, reach_of
from autotune.runtime.size_classes import contains
from space.analysis.gemm import find_gemm
from space.cpu import Cpu
from space.errors import InputError
from space.frontend.formula.definition import Definition
from space.frontend.formula.of_stages import as_kernel
from space.ir.parts import Slicer, form_of
from space.ir.program import Workload
from space.rules.cuts import LONG_RUN, cut
from space.schedule.parts import Part, distinct_parts, is_in_parts, joined, parts_of


@dataclass(frozen=True)
class PartKernel:
    """A part under the names that it has in the log."""

    definition: Definition
    workload: Workload
    key: WorkloadKey


@dataclass(frozen=True)
class PartChoice:
    """A part, and the record that its steps come from, if there is one."""

    span: range
    kernel: PartKernel | None
    source: Record | Neighbour | None

    @property
    def recipe(self) -> object:
        """All that decides its steps."""
        match self.source:
            case Record(schedule=schedule):
                return self.span, schedule
            case Neighbour(key=key, records=records, speedup=speedup):
                return self.span, key, records[0].schedule, speedup
        return self.span


class PartRecords:
    def __init__(self, workload: Workload, cpu: Cpu, db: Path, machine: str) -> None:
        self.workload, self.cpu, self.db, self.machine = workload, cpu, db, machine
        self._slicer = Slicer(workload)
        self._forms: dict[str, PartKernel | None] = {}
        self._spans: dict[range, PartKernel | None] = {}

    @cached_property
    def guess(self) -> list[range]:
        return cut(self.workload, self.cpu)

    def kernel(self, span: range) -> PartKernel | None:
        """Equal parts get the same object. None if no formula can state the part."""
        if span not in self._spans:
            part = self._slicer.part(span)
            if (form := form_of(part)) not in self._forms:
                found = as_kernel(part)
                key = found and WorkloadKey.of(found[0].identity, found[1], self.machine)
                self._forms[form] = PartKernel(*found, key) if found and key else None
            self._spans[span] = self._forms[form]
        return self._spans[span]

    def pair(self, first: range, second: range) -> PartKernel | None:
        """Two neighbours as one kernel, if the second reads the first, and they could fuse."""
        stages = self.workload.program.stages
        made = {stages[n].tensor for n in first}
        is_linked = any(not made.isdisjoint(stages[n].reads) for n in second)
        both = range(first.start, second.stop)
        return self.kernel(both) if is_linked and len(both) <= LONG_RUN else None

    def spans(self, patience_s: float = reader.CALL_PATIENCE_S) -> list[range]:
        """The rules' parts, with the pairs joined that have been measured as faster so."""
        spans, fuses, is_single = list[range](), dict[WorkloadKey, bool](), False
        for span in self.guess:
            pair = self.pair(spans[-1], span) if is_single else None
            if pair and pair.key not in fuses:
                record = self.record(pair, patience_s)
                fuses[pair.key] = record is not None and not is_in_parts(record.schedule)
            is_single = not (pair and fuses[pair.key])
            spans.append(span if is_single else range(spans.pop().start, span.stop))
        return spans

    def record(
        self, kernel: PartKernel, patience_s: float = reader.CALL_PATIENCE_S
    ) -> Record | None:
        """Only one for as many threads will do, since the other parts use them all."""
        key = kernel.key
        records = reader.lookup(self.db, key, patience_s=patience_s)
        records += reader.covering(self.db, key, kernel.workload, patience_s=patience_s)
        return next((each for each in records if each.threads == key.threads), None)

    def choices(self, patience_s: float = reader.CALL_PATIENCE_S) -> list[PartChoice]:
        sources: dict[WorkloadKey, Record | Neighbour | None] = {}
        found = []
        for span in self.spans(patience_s):
            if (kernel := self.kernel(span)) and kernel.key not in sources:
                sources[kernel.key] = self.record(kernel, patience_s) or self._nearest(
                    kernel, patience_s
                )
            found.append(PartChoice(span, kernel, sources[kernel.key] if kernel else None))
        return found

    def schedule(self, choices: Sequence[PartChoice]) -> str:
        """One text for the program. A part with no record that fits gets the rules' guess."""
        outer = distinct_parts(self.workload, [choice.span for choice in choices])
        inner: list[list[Part]] = []
        for part, choice in zip(outer, choices, strict=True):
            inner.append(self._steps(part, choice) if part.like is None else inner[part.like])
        pieces = [
            (part.span.start, each) for part, own in zip(outer, inner, strict=True) for each in own
        ]
        spans = [range(at + each.span.start, at + each.span.stop) for at, each in pieces]
        parts = zip(distinct_parts(self.workload, spans), pieces, strict=True)
        return joined(
            [replace(p, schedule=own.schedule, library=own.library) for p, (_, own) in parts]
        )

    def _nearest(self, kernel: PartKernel, patience_s: float) -> Neighbour | None:
        key, workload = kernel.key, kernel.workload
        for neighbour in reader.nearest(self.db, key, workload.operations, patience_s=patience_s):
            if neighbour.key.strides == key.strides and contains(
                reach_of(neighbour), workload.sizes
            ):
                return neighbour
        return None

    def _steps(self, part: Part, choice: PartChoice) -> list[Part]:
        """The part with its steps, or the smaller ones into which its record cuts it."""
        from space.lower.apply import apply_schedule
        from space.rules.spaces import fused_guess
        from space.schedule.renaming import renamed_schedule

        kernel = choice.kernel
        with suppress(InputError):  # the record may be illegal here, or in this version
            if kernel and (schedule := self._logged(kernel, choice.source)) is not None:
                logged = parts_of(kernel.workload, schedule)
                slicer, found = Slicer(part.workload), list[Part]()
                for each in logged:
                    model = each if each.like is None else logged[each.like]
                    own = slicer.part(each.span)
                    steps = renamed_schedule(model.schedule, model.workload, own)
                    apply_schedule(own, steps)
                    library = each.library and find_gemm(own) is not None
                    found.append(Part(each.span, own, steps, library=library))
                return found
        guess = fused_guess(part.workload, self.cpu)
        return [replace(part, span=range(len(part.span)), schedule=guess)]

    def _logged(self, kernel: PartKernel, source: Record | Neighbour | None) -> str | None:
        if isinstance(source, Neighbour):
            here = source.key.machine == self.machine
            return adapted(kernel.definition, kernel.workload, source, self.cpu, here)
        return source.schedule if source else None
