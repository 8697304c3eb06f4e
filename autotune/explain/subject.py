"""One compiled variant of a kernel, with all that it takes to make its code again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from itertools import groupby

from autotune.compiler.listings import Listings
from autotune.phrases import one_line, workload_title
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.variant import Variant
from space.cpu import Cpu
from space.frontend.formula.syntax import parse_lines
from space.ir.program import Workload

LONGEST_LABEL, LONGEST_SIZES = 40, 80  # characters of a folder's name


@dataclass(frozen=True)
class Subject:
    source: KernelFile
    workload: Workload  # with the threads that the code was made for
    schedule: str
    origin: str  # as in a plan
    cpu: Cpu
    schedule_name: str = ""  # if it was asked for by one

    @staticmethod
    def of(source: KernelFile, variant: Variant) -> "Subject":
        source = source.with_constants(variant.workload.program.constants)
        return Subject(source, variant.workload, variant.schedule, variant.origin, variant.cpu)

    @cached_property
    def listings(self) -> Listings:
        return Listings(self.workload, self.schedule, self.cpu, self._parsed(), self.source.spaces)

    @property
    def title(self) -> str:
        name = workload_title(self.source.name, self.workload.stated_sizes, self.workload.threads)
        if self.origin == "library":
            return f"{name}, BLAS in place of the tuned schedule, for {self.cpu.name}"
        return (
            f"{name}, {one_line(self.schedule_name or self.origin)} schedule, for {self.cpu.name}"
        )

    @property
    def file(self) -> str | None:
        """The kernel file, or the one with the Python function."""
        if python := self.source.python:
            return python.file
        return str(self.source.path) if self.source.path else None

    def line(self, number: int) -> int:
        """Where a line of the formula is in `file`."""
        lines = self.source.python.lines if self.source.python else self.source.lines
        return lines[number - 1] if 0 < number <= len(lines) else number

    @property
    def dtypes(self) -> dict[str, str]:
        program = self.workload.program
        return {name: program.tensors[name].type for name in program.arguments}

    @property
    def strides(self) -> dict[str, list[int]]:
        """Of each argument, in elements."""
        tensors = self.workload.program.tensors
        return {name: list(self.workload.strides_of(tensors[name])) for name in self.dtypes}

    @property
    def heading(self) -> list[str]:
        """Lines that no two variants share."""
        lines = [self.title]
        for name in self.dtypes:
            tensor = self.workload.program.tensors[name]
            layout = tensor.dims, self.workload.actual_strides_of(tensor)
            dims, strides = (", ".join(map(str, each)) for each in layout)
            shape = f"[{dims}], strides [{strides}]" if dims else ""
            lines.append(f"  {name}: {tensor.type}{shape}{', constant' * tensor.is_constant}")
        return lines

    @property
    def size_notes(self) -> list[str]:
        """Which sizes are read at run time, and why others are not."""
        workload = self.workload
        ranges = [f"{name} from {low} to {high}" for name, (low, high) in workload.ranges.items()]
        kept = [f"{n} is {workload.sizes[n]}: {why}" for n, why in workload.kept_exact.items()]
        notes = [f"  at run time: {', '.join(ranges)}"] if ranges else []
        return notes + [
            f"  exact: {one_line(why)}" for why in (*self.source.assumptions.exact, *kept)
        ]

    @property
    def folder_name(self) -> str:
        """Letters, digits, `_` and `-` only, whatever the label holds."""
        sizes = "_".join(f"{name}{size}" for name, size in self.workload.stated_sizes.items())
        key = (self.source.definition.identity, self.heading, self.schedule)
        digest = sha256(repr(key).encode()).hexdigest()[:8]
        dtype = next(iter(self.dtypes.values()))
        name = f"{self.source.name[:LONGEST_LABEL]}-{dtype}-{sizes[:LONGEST_SIZES]}-{digest}"
        return "-".join(re.findall(r"\w+", name, re.ASCII))

    def _parsed(self) -> str:
        definition, lines = self.source.definition, []
        if python := self.source.python:
            lines += [f"# {one_line(python.file)}, line {python.first_line}"]
            lines += [python.text.rstrip(), "", "# as a formula"]
        for role, parameters in (
            ("input", definition.inputs),
            ("output", definition.outputs),
            ("intermediate", definition.intermediates),
        ):
            lines += [f"{parameter.name}: {parameter}  # {role}" for parameter in parameters]
        return "\n".join([*lines, "", *_formula(definition.compute)])


def _formula(compute: str) -> Iterator[str]:
    for loop, lines in groupby(parse_lines(compute), lambda line: line.loop):
        if loop:
            yield str(loop)
        for line in lines:
            text = str(replace(line, loop=None)).replace("[] = ", " = ", 1)
            yield f"    {text}" if loop else text
