"""What a command's shared options select from the log."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from autotune.cli.sizes import parse_sizes
from autotune.compiler.target import machine_key, target_cpu
from autotune.loading import find_kernel
from autotune.runtime.kernel_file import checked_sizes
from autotune.runtime.settings import log_path


@dataclass(frozen=True)
class LogFilter:
    """None stands for any."""

    log: Path
    identity: str | None
    sizes: Mapping[str, int]
    threads: int | None
    machine: str | None

    def admits(self, sizes: Mapping[str, int], threads: int, machine: str) -> bool:
        return (
            self.sizes.items() <= sizes.items()
            and self.threads in (None, threads)
            and self.machine in (None, machine)
        )


def log_filter(
    kernel: str | None,
    size_options: list[str] | None,
    threads: int | None,
    db: Path | None,
    cpu: str | None,
) -> LogFilter:
    sizes, identity = parse_sizes(size_options), None
    if kernel is not None:
        definition = find_kernel(kernel, db).definition
        sizes, identity = checked_sizes(definition, sizes), definition.identity
    machine = machine_key(target_cpu(cpu)) if cpu else None
    return LogFilter(log_path(db), identity, sizes, threads, machine)
