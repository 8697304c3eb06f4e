"""Markdown tables. A script that takes long prints the head, and then each row as it comes."""

from collections.abc import Iterable


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def head(*columns: str) -> str:
    return f"{row(*columns)}\n{row('---', *['---:'] * (len(columns) - 1))}"


def table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    return "\n".join([head(*columns), *(row(*cells) for cells in rows)])


def figure(value: float | None, style: str) -> str:
    return "-" if value is None else style.format(value)
