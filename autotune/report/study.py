"""All that the log holds about one workload, and what follows from it."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from autotune.compiler.passes.simplify import simplify
from autotune.compiler.pipeline import Pipeline
from autotune.compiler.target import cpu_of_key, host_cpu, machine_key
from autotune.log import reader
from autotune.log.rows import LoggedTrial, Record, WorkloadKey
from autotune.measure.limits import Limits, moved_bytes, workload_limits
from autotune.report.choices import Choice, choices_that_mattered
from autotune.runtime.kernel_file import row_major_workload
from autotune.runtime.size_ranges import over_ranges, sizes_within
from autotune.system.resources import usable_cores
from space.errors import Error
from space.frontend.formula.definition import Definition
from space.ir.printer import format_function
from space.ir.program import Workload


@dataclass(frozen=True)
class Study:
    name: str
    key: WorkloadKey
    operations: int
    trials: list[LoggedTrial]
    winner: Record | None
    definition: Definition | None  # None, like the workload, if this version cannot read it
    workload: Workload | None

    @property
    def statuses(self) -> Counter[str]:
        return Counter(logged.trial.status for logged in self.trials)

    def gflops(self, time_s: float) -> float:
        return self.operations / time_s / 1e9

    @cached_property
    def times(self) -> list[float | None]:
        """Each trial's in the search. None if it failed, or if its schedule later did."""
        failed_at = {
            logged.trial.schedule: logged.id
            for logged in self.trials
            if logged.trial.status in ("wrong", "crash")
        }
        return [
            logged.trial.time_s
            if logged.trial.status == "ok" and failed_at.get(logged.trial.schedule, 0) < logged.id
            else None
            for logged in self.trials
        ]

    @cached_property
    def speedup(self) -> float | None:
        """The winner's over the default: as confirmed if both were, and else as first timed."""
        winner = next((t for t in self.trials if self.winner and t.id == self.winner.trial), None)
        defaults = [t for t in self.trials if t.trial.origin == "default" and t.trial.time_s]
        if not winner or not defaults or defaults[-1].compiler != winner.compiler:
            return None
        default = defaults[-1]
        if default.confirmed_s and winner.confirmed_s:
            return default.confirmed_s / winner.confirmed_s
        return (default.trial.time_s or 0) / (winner.trial.time_s or 1)

    @property
    def choices(self) -> list[Choice]:
        """Among the trials of the winner's compiler, since other times cannot be compared."""
        comparable = [
            (logged.trial.schedule, time_s)
            for logged, time_s in zip(self.trials, self.times, strict=True)
            if time_s and self.winner and logged.compiler == self.winner.compiler
        ]
        return choices_that_mattered([s for s, _ in comparable], [t for _, t in comparable])

    @property
    def loops(self) -> str:
        """Before guards are hoisted, when they are short and quick to make."""
        if not self.winner or not self.workload:
            return "# This version of autotune cannot read the kernel."
        cpu = cpu_of_key(self.key.machine)
        try:
            nest = Pipeline.of(cpu).lower(self.workload, self.winner.schedule, cpu)
        except Error as error:
            return f"# This version of autotune refuses the schedule, at\n{error}"
        return format_function(simplify(nest, cpu))

    @cached_property
    def intensity(self) -> float | None:
        """Operations for each byte that a call has to move."""
        moved = sum(moved_bytes(self.workload.typical)) if self.workload else 0
        return self.operations / moved if moved and self.operations > 0 else None

    @cached_property
    def limits(self) -> Limits | None:
        """They can be measured only for records of this machine."""
        here = self.key.machine.endswith(machine_key(host_cpu()))
        if not (
            here and self.workload and self.intensity and 0 < self.key.threads <= usable_cores()
        ):
            return None
        return workload_limits(self.workload.typical)

    @property
    def share_of_limit(self) -> float | None:
        if not (self.winner and self.limits and self.intensity):
            return None
        most = min(self.limits.operations_per_s, self.intensity * self.limits.bytes_per_s)
        return self.winner.gflops * 1e9 / most


def read_studies(log: Path, identity: str | None = None) -> list[Study]:
    """Of all kernels, or of one."""

    @cache
    def definition_of(kernel: str) -> Definition:
        return Definition.from_json(reader.definition_and_sizes(log, kernel)[0])

    winners = {record.trial: record for record in reader.best(log, identity)}
    studies = []
    for name, key, operations in reader.workloads(log):
        if identity in (None, key.kernel):
            trials = reader.trials(log, key)
            winner = next((winners[each.id] for each in trials if each.id in winners), None)
            definition = workload = None
            with suppress(Error):
                definition = definition_of(key.kernel)
                workload = _workload(definition, key)
            studies.append(Study(name, key, operations, trials, winner, definition, workload))
    return studies


def _workload(definition: Definition, key: WorkloadKey) -> Workload:
    """With the densest strides of the logged classes, which is all that the log knows of them."""
    call = sizes_within(definition, key.box, {})
    workload = row_major_workload(definition, call, key.threads)
    strides = dict(workload.strides)
    for name, classes in json.loads(key.strides).items():
        shape, step, chosen = workload.program.tensors[name].shape, 1, [0] * len(classes)
        for axis in sorted(range(len(classes)), key=lambda axis: (classes[axis] != "unit", -axis)):
            if classes[axis] != "zero":
                chosen[axis], step = step, step * shape[axis]
        strides[name] = tuple(chosen)
    return over_ranges(definition, replace(workload, strides=strides), key.box, None, ())
