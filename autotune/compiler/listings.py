"""A kernel as text, at each stage between its source and its assembly."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from inspect import getdoc

from llvmlite.binding import ModuleRef

from autotune.compiler.compile import optimized
from autotune.compiler.llvm.backend import assembly, optimize
from autotune.compiler.pipeline import PASSES, Pipeline, left_to_llvm, loop_nests
from space.cpu import Cpu
from space.errors import InputError, suggest
from space.ir.loops import Function
from space.ir.printer import format_function, format_program
from space.ir.program import Workload
from space.rules.spaces import generate_spaces
from space.schedule.parts import Part, for_each_part, is_in_parts, parts_of
from space.schedule.text import canonical


def _summaries(passes: Sequence[Callable[..., Function]]) -> dict[str, str]:
    return {
        "source": "The declarations and the formula, as parsed.",
        "stages": "What is computed at these sizes, with at most one reduction in a stage.",
        "space": "The schedules that a search draws from.",
        "schedule": "The steps that this code was made with.",
        "lower": "Write the schedule out as loops, with every guard in them.",
        **{each.__name__: (getdoc(each) or "").partition("\n")[0] for each in passes},
        "loops": "The loops just before tiles are written out, where they are easiest to read.",
        "llvm": "Emit the loops as LLVM IR, choosing loads and stores by their lanes' addresses.",
        "llvm_optimized": "Put tiles in registers and tidy up; with no vector loop, run all of O2.",
        "asm": "Select instructions and allocate registers.",
    }


STAGES = (*_summaries(PASSES), "all")  # of a CPU
LLVM_STAGES = ("llvm_optimized", "asm")
LANGUAGES = {"space": "toml", "llvm": "llvm", "llvm_optimized": "llvm", "asm": "gas"}


@dataclass(frozen=True)
class Section:
    stage: str
    summary: str
    text: str
    changed: bool = True  # False for a pass that found nothing to do

    @property
    def author(self) -> str:
        return "LLVM" if self.stage in LLVM_STAGES else "autotune"

    @property
    def language(self) -> str:
        return LANGUAGES.get(self.stage, "python")

    @property
    def heading(self) -> str:
        return f"# ==== {self.stage} ({self.author}): {self.summary}"

    @property
    def body(self) -> str:
        """What follows the heading, where the section before has just been shown."""
        return self.text if self.changed else "no change"


@dataclass(frozen=True)
class Listings:
    """However many are asked for, the kernel is lowered, emitted and optimized once."""

    workload: Workload
    schedule: str
    cpu: Cpu
    source: str = "# The source is not known."
    spaces: Mapping[str, str] = field(default_factory=dict)  # in place of the generated ones

    def text(self, stage: str) -> str:
        if stage == "all":
            return "\n\n".join(f"{each.heading}\n{each.body}" for each in self.walk())
        return self.section(stage).text

    def walk(self) -> list[Section]:
        """Each step in order. `loops` repeats a pass's listing, and is left out."""
        return [self.section(stage) for stage in self.summaries if stage != "loops"]

    def section(self, stage: str) -> Section:
        if (summary := self.summaries.get(stage)) is None:
            known = suggest(stage, [*self.summaries, "all"])
            raise InputError(f"There is no listing called {stage!r}. {known}")
        if self.parts and stage in (*self._passes, "loops", "llvm"):
            return self._of_parts(stage, summary)
        if stage not in self._passes:
            return Section(stage, summary, self._text(stage).rstrip("\n"))
        at, functions = self._passes.index(stage), self.functions
        changed = at == 0 or functions[at] != functions[at - 1]
        return Section(stage, summary, format_function(functions[at]), changed)

    @cached_property
    def parts(self) -> list[tuple[Part, "Listings"]]:
        """Those of a schedule in parts, and otherwise none."""
        if self.cpu.gpu or not is_in_parts(self.schedule):
            return []
        parts = parts_of(self.workload, self.schedule)
        listings = for_each_part(parts, lambda part, steps: Listings(part, steps, self.cpu))
        return list(zip(parts, listings, strict=True))

    def _of_parts(self, stage: str, summary: str) -> Section:
        texts, changed, comment = [], False, ";" if stage == "llvm" else "#"
        for part, listings in self.parts:
            heading = f"{comment} part({part.title})"
            if part.like is not None:
                texts.append(f"{heading} runs the code of part({self.parts[part.like][0].title})")
                continue
            with part.blamed():
                section = listings.section(stage)
            texts.append(f"{heading}{', unless BLAS takes it' * part.library}\n{section.text}")
            changed |= section.changed
        return Section(stage, summary, "\n\n".join(texts), changed)

    @cached_property
    def summaries(self) -> dict[str, str]:
        """Of every stage, in order."""
        return _summaries(Pipeline.of(self.cpu).passes)

    @cached_property
    def _passes(self) -> list[str]:
        return ["lower", *[each.__name__ for each in Pipeline.of(self.cpu).passes]]

    @cached_property
    def functions(self) -> list[Function]:
        return loop_nests(self.workload, self.schedule, self.cpu)

    @property
    def before_unrolling(self) -> Function:
        return self.functions[self._passes.index("unroll") - 1]

    def _text(self, stage: str) -> str:
        match stage:
            case "source":
                return self.source
            case "stages":
                return format_program(self.workload.program)
            case "space":
                return _spaces_table(self.spaces or generate_spaces(self.workload, self.cpu))
            case "schedule":
                return canonical(self.schedule)
            case "loops":
                return format_function(self.before_unrolling)
            case "llvm":
                return self._emitted
        return self._from_llvm[stage]

    @cached_property
    def _emitted(self) -> str:
        return Pipeline.of(self.cpu).emit(self.functions[-1], self.cpu)

    @cached_property
    def _from_llvm(self) -> dict[str, str]:
        """The IR is printed first, because generating code rewrites the module."""
        module = self._optimized()
        return {"llvm_optimized": str(module), "asm": assembly(module, self.cpu)}

    def _optimized(self) -> ModuleRef:
        if self.parts:
            return optimized(self.workload, self.schedule, self.cpu).module
        return optimize(self._emitted, self.cpu, left_to_llvm(self.functions[-1]))


def listing(workload: Workload, schedule: str, cpu: Cpu, stage: str) -> str:
    return Listings(workload, schedule, cpu).text(stage)


def _spaces_table(spaces: Mapping[str, str]) -> str:
    def key(name: str) -> str:
        return name if name.isascii() and name.isidentifier() else json.dumps(name)

    entries = [f'{key(name)} = """\n{text.strip()}\n"""' for name, text in spaces.items()]
    return "\n".join(["[spaces]", *entries])
