"""Reads a kernel file, or finds a kernel by its name in the log."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from autotune.log import reader
from autotune.runtime.settings import PathLike, log_path
from space.errors import InputError, suggest
from space.frontend.declarations import python_name
from space.frontend.definition import Definition
from space.ir.program import Workload, row_major

Count = Annotated[int, msgspec.Meta(ge=1)]
Whole = Annotated[int, msgspec.Meta(ge=0)]

MOST_BYTES = 1 << 20
# The spaces and quotes that word processors and web pages put in place of plain ones.
_LOOKALIKE = re.compile("[\u00a0\u2000-\u200b\u202f\u3000\u2018\u2019\u201c\u201d]")
KEYS = (
    "name",
    "compute",
    "inputs",
    "outputs",
    "intermediates",
    "sizes",
    "tune",
    "schedules",
    "spaces",
)
# For each kind of value: its type, and how an error describes it.
Kind = tuple[Any, str]
NAME: Kind = (Annotated[str, msgspec.Meta(pattern=r"\S")], 'text in quotes, such as "gemm"')
FORMULA: Kind = (str, 'a formula in quotes, such as "Y[i] = 2 * X[i]"')
TYPE: Kind = (str, 'a type and shape in quotes, such as "float32[M, K]"')
STEPS: Kind = (str, 'text with one step a line, between """ and """')
COUNT: Kind = (Count, "a whole number of 1 or more")
WHOLE: Kind = (Whole, "a whole number of 0 or more")
TUNE_OPTIONS: dict[str, Kind] = {
    "trials": COUNT,
    "seconds": (Annotated[float, msgspec.Meta(gt=0)], "a number above 0"),
    "threads": COUNT,
    "workers": COUNT,
    "seed": WHOLE,
    "strategy": (Literal["bayes", "random"], '"bayes" or "random"'),
}


@dataclass(frozen=True)
class TuneOptions:
    """The file's [tune] table. None means that it does not say."""

    trials: int | None = None
    seconds: float | None = None
    threads: int | None = None
    workers: int | None = None
    seed: int | None = None
    strategy: str | None = None


@dataclass(frozen=True)
class PythonSource:
    """The function that a formula was made from."""

    file: str
    first_line: int
    text: str
    lines: tuple[int, ...]  # for each line of the formula, the line of the file that it came from


@dataclass(frozen=True)
class KernelFile:
    name: str
    definition: Definition
    sizes: list[dict[str, int]] = field(default_factory=list)  # one for each workload
    tune: TuneOptions = TuneOptions()
    schedules: Mapping[str, str] = field(default_factory=dict)
    spaces: Mapping[str, str] = field(default_factory=dict)
    path: Path | None = None  # None for a kernel from the log
    python: PythonSource | None = None
    lines: tuple[int, ...] = ()  # for each line of the formula, its line in `path`

    @property
    def common_sizes(self) -> dict[str, int]:
        """The sizes on which all workloads agree. A call uses those that no input shows."""
        first, *rest = self.sizes or [{}]
        return {name: n for name, n in first.items() if all(one.get(name) == n for one in rest)}

    def sizes_with(self, overrides: Mapping[str, int]) -> list[dict[str, int]]:
        """Each workload's sizes after `overrides`, with no repeats. There is at least one."""
        checked = checked_sizes(self.definition, overrides)
        merged = [sizes | checked for sizes in self.sizes or [{}]]
        return list({frozenset(sizes.items()): sizes for sizes in merged}.values())


def find_kernel(
    file_or_name: PathLike, db: PathLike | None = None, sizes: Mapping[str, int] | None = None
) -> KernelFile:
    """A kernel file, `file.py:function`, or else the kernel that was last run under this name.

    A function's formula can depend on its sizes, so it is translated for `sizes`.
    """
    if not isinstance(file_or_name, str | os.PathLike):
        raise InputError(f"Expected a kernel file's path or a name, not {file_or_name!r}.")
    path, name, log = Path(file_or_name), str(file_or_name), log_path(db)
    if function := re.fullmatch(r"(.*\.py)(?::([^/\\]*))?", name, re.IGNORECASE):
        from autotune.python.loader import find_function

        return find_function(Path(function[1]), function[2], sizes)
    if path.suffix.lower() == ".toml" or _is_file(path):
        return read_kernel_file(path)
    known = reader.names(log)
    if name not in known:
        fix = suggest(name, [*known, *map(str, path.parent.glob("*.toml"))])
        raise InputError(f"{name} is neither a kernel file nor a name in the log {log}. {fix}")
    text, logged = reader.definition_and_sizes(log, known[name])
    with _placed(f"{log}, kernel {name}"):
        definition = Definition.from_json(text)
        return KernelFile(name, definition, [checked_sizes(definition, one) for one in logged])


def read_kernel_file(path: PathLike) -> KernelFile:
    source = _Source(Path(path))
    top = source.parse()
    for key in top:
        if key not in KEYS:
            raise source.error("", key, f"{key} is not a key of a kernel file. {_home_of(key)}")
    source.refuse_stray_compute(top)
    for key, example in (("compute", 'compute = "Y[i] = 2 * X[i]"'), ("outputs", "[outputs]")):
        if key not in top:
            raise InputError(f"{source.path}: {key} is missing. Add it, as in {example}.")
    name = source.value("", "name", top.get("name", source.path.stem), NAME)
    compute = source.value("", "compute", top["compute"], FORMULA)
    inputs, outputs, intermediates = (
        source.table(table, top.get(table, {}), TYPE)
        for table in ("inputs", "outputs", "intermediates")
    )
    with _placed(str(source.path)):
        definition = Definition.parse(compute, inputs, outputs, intermediates)
    tables = top.get("sizes", [])
    sizes = [
        source.table("sizes", table, dict.fromkeys(definition.size_names, WHOLE), index)
        for index, table in enumerate(tables if isinstance(tables, list) else [tables])
    ]
    tune = TuneOptions(**source.table("tune", top.get("tune", {}), TUNE_OPTIONS))
    schedules = source.table("schedules", top.get("schedules", {}), STEPS)
    spaces = source.table("spaces", top.get("spaces", {}), STEPS)
    lines = source.lines_of(compute)
    return KernelFile(name, definition, sizes, tune, schedules, spaces, source.path, lines=lines)


def row_major_workload(definition: Definition, sizes: Mapping[str, int], threads: int) -> Workload:
    """The workload on contiguous arrays, which is what a kernel file describes."""
    program = definition.program(sizes)
    strides = {name: row_major(program.tensors[name].shape) for name in program.arguments}
    return Workload(program, dict(sizes), strides, threads)


def checked_sizes(definition: Definition, sizes: Mapping[str, Any]) -> dict[str, int]:
    if not isinstance(sizes, Mapping):
        raise InputError(f'sizes must map names to numbers, as in {{"S": 2}}, not {sizes!r}.')
    sizes = {python_name(str(name)): size for name, size in sizes.items()}
    for name, size in sizes.items():
        if name not in definition.size_names:
            fix = suggest(name, definition.size_names)
            raise InputError(f"The kernel has no size {name}. {fix}")
        if isinstance(size, bool) or not isinstance(size, Integral) or int(size) < 0:
            raise InputError(f"The size {name} must be {WHOLE[1]}, not {size!r}.")
    return {name: int(size) for name, size in sizes.items()}


class _Source:
    """A file's text, for checking its values and saying on which line a bad one is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                content = file.read(MOST_BYTES + 1)
        except FileNotFoundError:
            near = [str(other) for other in path.parent.glob("*.toml")]
            fix = suggest(str(path), near) if near else "Check the path."
            raise InputError(f"{path}: there is no such file. {fix}") from None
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

    def refuse_stray_compute(self, top: Mapping[str, Any]) -> None:
        """TOML puts a key that is written below a [table] into that table."""
        for table, content in top.items():
            if "compute" not in top and isinstance(content, dict) and "compute" in content:
                problem = f"compute has become part of [{table}]. Move it above the first table."
                raise self.error(table, "compute", problem)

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
            raise self.error(
                table, key, f"{key} must be {kind[1]}{_unquoted(value)}.", index
            ) from None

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


def _unquoted(value: object) -> str:
    return ", with no quotes" if isinstance(value, str) and re.fullmatch(r"[\d.]+", value) else ""


def _home_of(key: str) -> str:
    return "Put it under [tune]." if key in TUNE_OPTIONS else suggest(key, KEYS)


def _is_file(path: Path) -> bool:
    try:
        return path.exists() and not path.is_dir()
    except OSError:  # a name that is too long for a file's
        return False


@contextmanager
def _placed(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
