"""`autotune best`."""

from contextlib import suppress
from dataclasses import asdict

from autotune.cli import output
from autotune.cli.log_filter import LogFilter
from autotune.log import reader
from autotune.log.rows import Record, unusual_strides
from autotune.runtime.planner import LIBRARY_LEAD
from space.errors import ScheduleError
from space.schedule.rewrites.names import rewrites_in


def print_best(wanted: LogFilter, top: int, json: bool) -> None:
    records = [
        record
        for record in reader.best(wanted.log, wanted.identity, top)
        if wanted.admits(record.sizes, record.threads, record.machine)
    ]
    if json:
        output.print_json([asdict(record) for record in records])
    elif records:
        output.say("\n\n".join(_described(record, ranked=top > 1) for record in records))
    else:
        output.note(f"The log {wanted.log} holds no such record. `autotune run` makes them.")


def _rewrites(schedule: str) -> str:
    with suppress(ScheduleError):  # a log may hold any text
        return ", ".join(dict.fromkeys(line.step for line in rewrites_in(schedule)))
    return ""


def _described(record: Record, ranked: bool) -> str:
    title = output.workload_title(record.kernel, record.sizes, record.threads)
    layouts = unusual_strides(record.strides)
    lead = (record.library_speedup or 0) if record.rank == 1 else 0
    return "".join(
        [
            f"{record.rank}. " if ranked else "",
            f"{title}, on {record.machine}",
            f", with strides {layouts}" if layouts else "",
            f": {output.speed(record.time_s, record.gflops)}",
            "" if record.confirmed else " (unconfirmed)",
            f"; BLAS is {lead:.2f}x as fast and takes the calls" if lead > LIBRARY_LEAD else "",
            f"; rewritten by {rewrites}" if (rewrites := _rewrites(record.schedule)) else "",
            f"\n{output.steps(record.schedule)}",
        ]
    )
