"""Reads a kernel file."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from autotune.log.rows import box_of
from autotune.runtime.settings import PathLike
from autotune.runtime.size_ranges import over_ranges, sizes_within, stated_size
from autotune.runtime.toml_source import Kind, TomlSource
from space.cpu import Cpu
from space.errors import BoundsError, InputError, prefixed, suggest
from space.frontend.formula.assumptions import Assumptions
from space.frontend.formula.declarations import python_name
from space.frontend.formula.definition import Definition
from space.frontend.formula.syntax import parse_lines
from space.ir.program import Workload, row_major

Count = Annotated[int, msgspec.Meta(ge=1)]
Whole = Annotated[int, msgspec.Meta(ge=0)]
Stated = Mapping[str, int | str]  # sizes, of which a range is text such as "1..512"

KEYS = (
    "name",
    "compute",
    "fastmath",
    "constants",
    "inputs",
    "outputs",
    "intermediates",
    "sizes",
    "tune",
    "schedules",
    "spaces",
)
NAME: Kind = (Annotated[str, msgspec.Meta(pattern=r"\S")], 'text in quotes, such as "gemm"')
FORMULA: Kind = (str, 'a formula in quotes, such as "Y[i] = 2 * X[i]"')
TYPE: Kind = (str, 'a type and shape in quotes, such as "float32[M, K]"')
STEPS: Kind = (str, 'text with one step a line, between """ and """')
FLAG: Kind = (bool, "true or false, with no quotes")
NAMES: Kind = (list[str], 'a list of inputs, such as ["B"]')
COUNT: Kind = (Count, "a whole number of 1 or more")
WHOLE: Kind = (Whole, "a whole number of 0 or more")
SIZE: Kind = (Whole | Annotated[str, msgspec.Meta(pattern=r"\D")], WHOLE[1])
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

    def line_of(self, formula_line: int) -> tuple[str, str | None]:
        """Where that line came from, and the text there if it is the function's own."""
        number = self.lines[formula_line - 1]
        rows = dict(enumerate(map(str.strip, self.text.splitlines()), self.first_line))
        return f"{self.file}, line {number}", rows.get(number)


class IsProgram(InputError):
    """A function is no single kernel. `report(db, threads)` has a kernel's methods for it."""

    report: Callable[..., Any]


@dataclass(frozen=True)
class KernelFile:
    name: str
    definition: Definition
    sizes: Sequence[Stated] = field(default_factory=list)  # one for each workload
    tune: TuneOptions = TuneOptions()
    schedules: Mapping[str, str] = field(default_factory=dict)
    spaces: Mapping[str, str] = field(default_factory=dict)
    path: Path | None = None  # None for a kernel from the log
    python: PythonSource | None = None
    lines: tuple[int, ...] = ()  # for each line of the formula, its line in `path`
    # Compares the formula with the function that it was made from, and raises if they differ.
    crosscheck: Callable[[], None] | None = field(default=None, compare=False, repr=False)
    assumptions: Assumptions = field(default_factory=Assumptions)  # of a function's translation

    @property
    def common_sizes(self) -> dict[str, int]:
        """The sizes on which all workloads agree. A call uses those that no input shows."""
        first, *rest = self.sizes or [{}]
        exact = {name: size for name, size in first.items() if isinstance(size, int)}
        return {name: n for name, n in exact.items() if all(one.get(name) == n for one in rest)}

    def with_constants(self, names: Collection[str]) -> "KernelFile":
        definition = self.definition.with_constants(names)
        return self if definition is self.definition else replace(self, definition=definition)

    def workload(self, sizes: Stated, threads: int, cpu: Cpu | None = None) -> Workload:
        """On contiguous arrays, with these sizes read at run time where they are ranges."""
        box = box_of(sizes)
        call = sizes_within(self.definition, box, self.common_sizes)
        exact = row_major_workload(self.definition, call, threads)
        return over_ranges(self.definition, exact, box, cpu, self.assumptions.conditions)

    def out_of_bounds(self, line: int) -> BoundsError:
        """The error for a bad index on a line of the formula, at the line that the user wrote."""
        text = next(
            each.text for each in parse_lines(self.definition.compute) if each.number == line
        )
        place = f"formula line {line}"
        if self.python:
            place, own = self.python.line_of(line)
            text = own or text.strip()
        elif self.lines:
            place = f"{self.path}, line {self.lines[line - 1]}"
        return BoundsError(
            f"{self.name}, {place}: {text}\nAn index that comes from data is out of bounds here. "
            "Compare the least and the greatest index with the length of the axis.",
            line,
        )

    def sizes_with(self, overrides: Mapping[str, object]) -> list[dict[str, int | str]]:
        """Each workload's sizes after `overrides`, with no repeats. There is at least one."""
        checked = checked_sizes(self.definition, overrides)
        merged = [{**sizes, **checked} for sizes in self.sizes or [{}]]
        return list({frozenset(sizes.items()): sizes for sizes in merged}.values())


def read_kernel_file(path: PathLike) -> KernelFile:
    source = TomlSource(Path(path))
    top = source.parse()
    for key in top:
        if key not in KEYS:
            raise source.error("", key, f"{key} is not a key of a kernel file. {_home_of(key)}")
    _refuse_stray_keys(source, top)
    for key, example in (("compute", 'compute = "Y[i] = 2 * X[i]"'), ("outputs", "[outputs]")):
        if key not in top:
            raise InputError(f"{source.path}: {key} is missing. Add it, as in {example}.")
    name = source.value("", "name", top.get("name", source.path.stem), NAME)
    compute = source.value("", "compute", top["compute"], FORMULA)
    inputs, outputs, intermediates = (
        source.table(table, top.get(table, {}), TYPE)
        for table in ("inputs", "outputs", "intermediates")
    )
    fastmath = source.value("", "fastmath", top.get("fastmath", False), FLAG)
    constants = source.value("", "constants", top.get("constants", []), NAMES)
    with prefixed(f"{source.path}: "):
        definition = Definition.parse(compute, inputs, outputs, intermediates, fastmath, constants)
    tables = top.get("sizes", [])
    sizes = [
        _read_sizes(source, definition, table, index)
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


def checked_sizes(definition: Definition, sizes: Mapping[str, Any]) -> dict[str, int | str]:
    if not isinstance(sizes, Mapping):
        raise InputError(f'sizes must map names to numbers, as in {{"S": 2}}, not {sizes!r}.')
    sizes = {python_name(str(name)): size for name, size in sizes.items()}
    for name in sizes:
        definition.check_size_name(name)
    return {name: stated_size(name, size) for name, size in sizes.items()}


def _read_sizes(source: TomlSource, definition: Definition, table: object, index: int) -> Stated:
    sizes = source.table("sizes", table, dict.fromkeys(definition.size_names, SIZE), index)
    for name, size in sizes.items():
        try:
            sizes[name] = stated_size(name, size)
        except InputError as error:
            raise source.error("sizes", name, str(error), index) from None
    return sizes


def _refuse_stray_keys(source: TomlSource, top: Mapping[str, Any]) -> None:
    """TOML puts a key that is written below a [table] into that table."""
    for table, content in top.items():
        keys = content if isinstance(content, dict) else {}
        is_stray = {"compute": "compute" in keys, "fastmath": type(keys.get("fastmath")) is bool}
        is_stray["constants"] = type(keys.get("constants")) is list
        for key in is_stray:
            if is_stray[key] and key not in top:
                problem = f"{key} has become part of [{table}]. Move it above the first table."
                raise source.error(table, key, problem)


def _home_of(key: str) -> str:
    return "Put it under [tune]." if key in TUNE_OPTIONS else suggest(key, KEYS)
