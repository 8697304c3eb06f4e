"""`autotune best`."""

from dataclasses import asdict
from pathlib import Path

from autotune.cli import output
from autotune.cli.sizes import parse_sizes
from autotune.compiler.target import machine_key, target_cpu
from autotune.log import reader
from autotune.log.rows import Record, unusual_strides
from autotune.runtime.kernel_file import checked_sizes, find_kernel
from autotune.runtime.planner import LIBRARY_LEAD
from autotune.runtime.settings import log_path


def print_best(
    kernel: str | None,
    top: int,
    size_options: list[str] | None,
    threads: int | None,
    db: Path | None,
    cpu: str | None,
    json: bool,
) -> None:
    sizes, identity = parse_sizes(size_options), None
    if kernel is not None:
        definition = find_kernel(kernel, db).definition
        sizes, identity = checked_sizes(definition, sizes), definition.identity
    machine = machine_key(target_cpu(cpu)) if cpu else None
    records = [
        record
        for record in reader.best(log_path(db), identity, top)
        if sizes.items() <= record.sizes.items()
        and threads in (None, record.threads)
        and machine in (None, record.machine)
    ]
    if json:
        output.print_json([asdict(record) for record in records])
    elif records:
        output.say("\n\n".join(_described(record, ranked=top > 1) for record in records))
    else:
        output.note(f"The log {log_path(db)} holds no such record. `autotune run` makes them.")


def _described(record: Record, ranked: bool) -> str:
    title = output.workload_title(record.kernel, record.sizes, record.threads)
    layouts = unusual_strides(record.strides)
    lead = record.library_speedup or 0
    return "".join(
        [
            f"{record.rank}. " if ranked else "",
            f"{title}, on {record.machine}",
            f", with strides {layouts}" if layouts else "",
            f": {output.speed(record.time_s, record.gflops)}",
            "" if record.confirmed else " (unconfirmed)",
            f"; BLAS is {lead:.2f}x as fast and takes the calls" if lead > LIBRARY_LEAD else "",
            f"\n{output.steps(record.schedule)}",
        ]
    )
