"""What a command's shared options select from the log."""

from dataclasses import dataclass
from pathlib import Path

from autotune.cli.sizes import parse_sizes
from autotune.compiler.target import machine_key, target_cpu
from autotune.loading import find_kernel
from autotune.log.rows import box_of
from autotune.runtime.kernel_file import Stated, checked_sizes
from autotune.runtime.settings import log_path
from space.errors import InputError


@dataclass(frozen=True)
class LogFilter:
    """None stands for any."""

    log: Path
    identity: str | None
    sizes: Stated
    threads: int | None
    machine: str | None

    def admits(self, sizes: Stated, threads: int, machine: str) -> bool:
        """A size and a range match if they have a value in common."""
        box, wanted = box_of(sizes), box_of(self.sizes).items()
        return (
            all(n in box and low <= box[n][1] and box[n][0] <= high for n, (low, high) in wanted)
            and self.threads in (None, threads)
            and self.machine in (None, machine)
        )


def log_filter(
    kernel: str | None,
    size_options: list[str] | None,
    threads: int | None,
    db: Path | None,
    cpu: str | None,
    fastmath: bool | None = None,
) -> LogFilter:
    sizes, identity = parse_sizes(size_options), None
    if kernel is not None:
        definition = find_kernel(kernel, db, None, fastmath).definition
        sizes, identity = checked_sizes(definition, sizes), definition.identity
    elif fastmath is not None:
        raise InputError("--fastmath and --no-fastmath choose a kernel's form. Name the kernel.")
    machine = machine_key(target_cpu(cpu)) if cpu else None
    return LogFilter(log_path(db), identity, sizes, threads, machine)
