"""A script's page of results: how it opens, and where it goes."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from benchmarks.options import absolute
from benchmarks.report import Results, heading


def add_out(parser: argparse.ArgumentParser, default: Path | None = None) -> None:
    parser.add_argument(
        "--out", type=_markdown_file, default=default, metavar="FILE[.md]", help="for the page"
    )


def opening(title: str, command: str) -> str:
    """The title, the machine, and the command, which starts with the script's name."""
    return f"# {title}\n\n{heading(Results.begin())}\n\nMade by `python -m benchmarks.{command}`.\n"


def publish(lines: Iterable[str], out: Path | None) -> None:
    """Print each line as it comes, and save them all once the last has."""
    printed = []
    for line in lines:
        print(line, flush=True)
        printed.append(line)
    save(printed, out)


def save(lines: Iterable[str], out: Path | None) -> None:
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text("\n".join(lines).rstrip() + "\n", encoding="utf-8")


def _markdown_file(text: str) -> Path:
    path = absolute(text)
    return path if path.suffix else path.with_suffix(".md")
