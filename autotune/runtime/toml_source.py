"""A kernel file's TOML: its values checked, and each fault placed on its line."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

import msgspec

from space.errors import InputError, suggest
from space.frontend.formula.declarations import python_name

Kind = tuple[Any, str]  # of a value: its type, and how an error describes it

MOST_BYTES = 1 << 20
# The spaces and quotes that word processors and web pages put in place of plain ones.
_LOOKALIKE = re.compile("[\u00a0\u2000-\u200b\u202f\u3000\u2018\u2019\u201c\u201d]")


class TomlSource:
    """A file's text, for checking its values and saying on which line a bad one is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                content = file.read(MOST_BYTES + 1)
        except FileNotFoundError:
            raise no_such_file(path, "*.toml") from None
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        if len(content) > MOST_BYTES:
            raise InputError(f"{path} is over {MOST_BYTES >> 20} MiB, too much for a kernel file.")
        wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))  # as Windows PowerShell writes
        try:
            self.text = re.sub(r"\r\n?", "\n", content.decode("utf-16" if wide else "utf-8-sig"))
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}, line {line}: this is not UTF-8. Save it as that.") from None

    def parse(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            found = re.fullmatch(r"(.*) \(at line (\d+), column \d+\)", str(error))
            if not found:
                raise InputError(f"{self.path} is not valid TOML: {error}.") from None
            row = self.text.split("\n")[int(found[2]) - 1]
            fix = (
                "Give each key and [table] once, and write [[sizes]] for several workloads."
                if re.search("twice|overwrite", found[1])
                else 'Write key = value, with text in quotes, or between """ if it spans lines.'
            )
            if odd := _LOOKALIKE.search(row):
                fix = f"Type the {unicodedata.name(odd[0]).lower()} again as a plain character."
            raise InputError(
                f"{self.path}, line {found[2]}: {row.strip()[:240]}\n"
                f"This is not valid TOML: {found[1]}. {fix}"
            ) from None

    def lines_of(self, compute: str) -> tuple[int, ...]:
        """Where each line of the formula starts. An escape may put several on one line."""
        rows = self.text.split("\n")
        at = next((n for n, row in enumerate(rows) if re.match(r"[\s\"']*compute\b", row)), 0)
        lines = []
        for text in compute.strip().splitlines():
            later = (n for n in range(at, len(rows)) if text.strip()[:12] in rows[n])
            at = next(later, at - 1) + 1
            lines.append(at)
        return tuple(lines)

    def table(
        self, table: str, content: object, kinds: Kind | dict[str, Kind], index: int = 0
    ) -> dict[str, Any]:
        """Check a table whose values are all of one kind, or whose keys each have theirs."""
        if not isinstance(content, dict):
            problem = f"{table} must be a table: [{table}] on a line, then one key = value a line."
            raise self.error("", table, problem)
        checked = {}
        for key, value in content.items():
            name = python_name(key) if isinstance(kinds, dict) else key
            kind = kinds.get(name) if isinstance(kinds, dict) else kinds
            if kind is None:
                problem = f"{key} does not belong in [{table}]. {suggest(key, list(kinds))}"
                raise self.error(table, key, problem, index)
            checked[name] = self.value(table, key, value, kind, index)
        return checked

    def value(self, table: str, key: str, value: object, kind: Kind, index: int = 0) -> Any:
        try:
            return msgspec.convert(value, kind[0])
        except msgspec.ValidationError:
            is_quoted = isinstance(value, str) and re.fullmatch(r"[\d.]+", value)
            problem = f"{key} must be {kind[1]}{', with no quotes' if is_quoted else ''}."
            raise self.error(table, key, problem, index) from None

    def error(self, table: str, key: str, problem: str, index: int = 0) -> InputError:
        """Place `problem` at `key` in the index-th table of that name; "" is the top level."""
        headers = [""]
        for number, line in enumerate(self.text.split("\n"), 1):
            if header := re.fullmatch(r"\s*\[+\s*([\w.-]+)\s*\]+\s*(#.*)?", line):
                headers.append(header[1])
                here = not table and header[1] == key
            else:
                inside = headers[-1] == table and headers.count(table) == index + 1
                here = inside and line.partition("=")[0].strip(" \t\"'") == key
            if here:
                return InputError(f"{self.path}, line {number}: {line.strip()}\n{problem}")
        return InputError(f"{self.path}, {f'{table}.' if table else ''}{key}: {problem}")


def no_such_file(path: Path, pattern: str) -> InputError:
    """It offers the nearest name among the files beside it that match the pattern."""
    near = [str(other) for other in path.parent.glob(pattern)]
    fix = suggest(str(path), near) if near else "Check the path."
    return InputError(f"{path}: there is no such file. {fix}")
