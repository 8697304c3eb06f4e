"""What a command's shared options select: a kernel, its workloads and its schedules."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from autotune.cli.output import workload_title
from autotune.cli.sizes import parse_sizes
from autotune.compiler.target import machine_key, target_cpu
from autotune.loading import find_kernel
from autotune.log import reader
from autotune.log.rows import Record, WorkloadKey
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.settings import log_path, thread_limit
from autotune.search.written import for_target, written_schedules
from space.cpu import Cpu
from space.errors import InputError, prefixed, suggest
from space.ir.program import Workload
from space.rules.spaces import default_schedule


@dataclass(frozen=True)
class Selection:
    file: KernelFile
    sizes: list[dict[str, int | str]]
    db: Path
    cpu: Cpu

    def workloads(self, threads: int | None) -> list[Workload]:
        limit = 1 if self.cpu.gpu else thread_limit(threads)
        with self.placed():
            return [self.file.workload(sizes, limit, self.cpu) for sizes in self.sizes]

    def workloads_as_tuned(self, threads: int | None) -> list[Workload]:
        """Unless `threads` says otherwise, each has as many as its best record was tuned for."""
        workloads = self.workloads(threads)
        records = [None if threads else self.record(workload) for workload in workloads]
        return [
            replace(workload, threads=record.threads) if record else workload
            for workload, record in zip(workloads, records, strict=True)
        ]

    def record(self, workload: Workload) -> Record | None:
        key = WorkloadKey.of(self.file.definition.identity, workload, machine_key(self.cpu))
        return reader.serving(self.db, key, workload)

    def schedules(self, workload: Workload, wanted: list[str]) -> dict[str, str]:
        """Those that are wanted, or all: tuned (if the log has it), default, and the file's."""
        record = self.record(workload)
        texts = {"tuned": record.schedule} if record else {}
        texts["default"] = default_schedule(workload, self.cpu)
        own = self.file.schedules if wanted else for_target(self.file.schedules, self.cpu)
        for name, text in own.items():
            texts[f"schedules.{name}" if name in ("tuned", "default", "numpy") else name] = text
        for name in wanted:
            if name == "tuned" and not record:
                raise InputError(f"{self.title(workload)} is not tuned yet. Use `autotune run`.")
            if name not in texts:
                raise InputError(f"There is no schedule {name}. {suggest(name, texts)}")
        with self.placed():
            return written_schedules(workload, {name: texts[name] for name in wanted or texts})

    def title(self, workload: Workload) -> str:
        return workload_title(self.file.name, workload.stated_sizes, workload.threads)

    def placed(self) -> AbstractContextManager[None]:
        """Name the file in an error about its contents."""
        return prefixed(f"{self.file.path or self.file.name}, ")


def select(
    kernel: str,
    sizes: list[str] | None,
    db: Path | None,
    cpu: str | None,
    fastmath: bool | None = None,
) -> Selection:
    overrides = parse_sizes(sizes)
    file = find_kernel(kernel, db, overrides, fastmath)
    return Selection(file, file.sizes_with(overrides), log_path(db), target_cpu(cpu))
