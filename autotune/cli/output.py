"""What the commands print. Results go to standard output, and all else to standard error."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

Row = Mapping[str, Any]

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A label or a logged schedule may come from anyone, and must not drive the terminal."""
    return _CONTROLS.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def say(text: str) -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(rows: Sequence[Row]) -> None:
    plain = [{key: _json_value(value) for key, value in row.items()} for row in rows]
    print(json.dumps(plain, indent=2), flush=True)


def print_table(rows: Sequence[Row], right: Sequence[str] = ()) -> None:
    """A piped table is as wide as it needs to be, and no cell is ever cut short."""
    columns = [
        Column(Text(printable(name)), justify="right" if name in right else "left", overflow="fold")
        for name in rows[0]
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        cells = ("NULL" if value is None else str(value) for value in row.values())
        table.add_row(*(Text(printable(cell)) for cell in cells))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def workload_title(label: str, sizes: Mapping[str, int], threads: int) -> str:
    name = " ".join([label, *(f"{size}={value}" for size, value in sizes.items())])
    return f"{name}, {counted(threads, 'thread')}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.2f} s"


def speed(time_s: float, gflops: float) -> str:
    return f"{duration(time_s)}, {gflops:.4g} GFLOPS"


def steps(schedule: str) -> str:
    return "\n".join(f"    {step}" for step in schedule.splitlines() or ["# the plain loop nest"])


def _json_value(value: Any) -> Any:
    """SQL can give bytes and infinities, which JSON cannot hold."""
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not isfinite(value) else value
