"""What the commands print. Results go to standard output, and all else to standard error."""

import json
import sys
from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from autotune.phrases import counted as counted
from autotune.phrases import duration as duration
from autotune.phrases import printable as printable
from autotune.phrases import workload_title as workload_title

Row = Mapping[str, Any]


def say(text: str) -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_heading(text: str) -> None:
    if sys.stdout.isatty():
        Console().print(Text(printable(text), "bold"), soft_wrap=True)
    else:
        say(text)


def print_code(text: str, language: str) -> None:
    """Highlighted on a terminal, in its own colours. No line is wrapped or cut short."""
    if not sys.stdout.isatty():
        say(text)
        return
    from rich.syntax import Syntax

    highlighted = Syntax("", language, theme="ansi_dark").highlight(printable(text))
    Console().print(highlighted, soft_wrap=True, end="")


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


def speed(time_s: float, gflops: float) -> str:
    return f"{duration(time_s)}, {gflops:.4g} GFLOPS"


def steps(schedule: str) -> str:
    return "\n".join(f"    {step}" for step in schedule.splitlines() or ["# the plain loop nest"])


def _json_value(value: Any) -> Any:
    """SQL can give bytes and infinities, which JSON cannot hold."""
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not isfinite(value) else value
