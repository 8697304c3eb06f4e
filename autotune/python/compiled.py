"""A function that is compiled whole: serial code, which calls the kernels of its regions."""

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from types import FunctionType
from typing import Any, Literal

import numpy as np

from autotune.compiler.llvm.backend import assembly, optimize
from autotune.compiler.serial.module import SerialModule, emit_program
from autotune.compiler.target import host_cpu
from autotune.library import Kernel
from autotune.python.guards import CHANGES_TO_HIDE, Arguments, Guards, Place, can_be_hidden, same
from autotune.python.regions import RegionKernel, Regions, copies
from autotune.python.signature import constant_signature
from autotune.python.translation import TranslatedKernel
from autotune.runtime import observers
from autotune.runtime.entry.table import TORCH
from autotune.runtime.kernel_file import KernelFile, PythonSource
from autotune.runtime.program import LoadedProgram
from autotune.runtime.pytorch import mark_written
from autotune.runtime.settings import PathLike, thread_limit
from autotune.runtime.variant import compiling
from autotune.runtime.warn import warn_once
from autotune.system.boundary import boundary
from space.errors import Error, InputError, suggest
from space.frontend.loops.captures import hidden_name
from space.frontend.loops.statements import FindSource, Source
from space.frontend.programs import code
from space.frontend.programs.failures import BadValue
from space.frontend.programs.inputs import LONGEST_LIST, is_passed, layout_of
from space.frontend.programs.liveness import parameters_of
from space.frontend.programs.printer import listing
from space.frontend.programs.translate import Refused, SerialProgram, translate

__all__ = ["Compiled", "Placement", "Refused", "Version"]

MOST_ASSUMING = 16  # versions for one signature. The next assumes nothing about sizes
MOST_VERSIONS = 64
STAGES = ("serial", "llvm", "llvm_optimized", "asm")


@dataclass(frozen=True)
class Placement:
    line: int
    place: Literal["region", "serial"]
    reason: str


class Version:
    """The code for arguments of one signature, whose sizes relate as it assumes."""

    def __init__(
        self, owner: "Compiled", program: SerialProgram, guards: Guards, signature: Hashable
    ) -> None:
        self.program, self.guards, self.signature, self._owner = program, guards, signature, owner
        self.check = guards.compile()
        # Then it may have been made for sizes that do not fit, and be slow for those that do.
        self.has_only_failed = False
        # Written out, as the guards are, since it is on the path of every call.
        picks = "".join(
            f"captured[{n}].example, " if each.path is None else f"{_spelled(each.path)}, "
            for n, each in enumerate(program.inputs)
        )
        self.inputs: Callable[[Arguments], Arguments] = eval(
            f"lambda args: ({picks})", {"captured": program.inputs}
        )
        self._written = [n for n, each in enumerate(program.inputs) if each in program.written]

    def mark_tensors(self, values: Arguments) -> None:
        """Raise the version of each PyTorch tensor that a call has written."""
        inputs = self.inputs(values)
        for n in self._written:
            mark_written(inputs[n])

    @cached_property
    def module(self) -> SerialModule:
        return emit_program(self.program, host_cpu(), thread_limit(self._owner.threads))

    @cached_property
    def regions(self) -> Regions:
        owner = self._owner
        return Regions(self.module.regions, owner.origin, owner.name, owner.kernel)

    @cached_property
    def loaded(self) -> LoadedProgram:
        loaded = LoadedProgram(self.program, self.module, self.regions.resolve)
        observers.tables.add(loaded)
        return loaded

    def refresh(self) -> None:
        self.regions.forget()
        self.loaded.clear()

    def listing(self, stage: str = "serial") -> str:
        if stage not in STAGES:
            raise InputError(f"Serial code has no stage {stage}. {suggest(stage, STAGES)}")
        if stage in STAGES[:2]:
            return listing(self.program.body) if stage == "serial" else self.module.text
        module = optimize(self.module.text, host_cpu(), scalar_loops=True)
        return assembly(module, host_cpu()) if stage == "asm" else str(module)

    def places(self) -> list[Placement]:
        """As far as its calls so far have shown."""
        found = {n: Placement(n, "serial", "It runs in order.") for n in self.program.lines}
        outcomes = {site: made for (site, _), made in self.regions.made.items()}
        ranked = sorted(enumerate(self.regions.sites), key=lambda x: x[0] in outcomes)
        for site, region in ranked:
            made = outcomes.get(site, "It has had too little work to be worth a kernel.")
            for line in _lines(region.nests, self._owner.source) & found.keys():
                if isinstance(made, RegionKernel):
                    found[line] = Placement(line, "region", f"It is part of {made.kernel.name}.")
                elif found[line].place != "region":
                    found[line] = Placement(line, "serial", made)
        for task in self.loaded.shared:
            for line in _lines([self.module.tasks[task].loop], self._owner.source) & found.keys():
                if found[line].place != "region":
                    found[line] = Placement(line, "serial", "Threads share its loop's iterations.")
        return list(found.values())


class Compiled:
    """Called with a value for each parameter, in order. It raises `Refused` before it runs."""

    def __init__(
        self,
        function: FunctionType,
        find: FindSource,
        source: Source | None = None,
        widen: bool = False,
        db: PathLike | None = None,
        threads: int | None = None,
        fastmath: bool = False,
    ) -> None:
        self.function, self.find, self._source = function, find, source
        self.widen, self.db, self.threads, self.fastmath = widen, db, threads, fastmath
        self.versions: list[Version] = []  # that are loaded, the latest first
        self._kernels: dict[Hashable, Kernel] = {}
        self._refusals: dict[Hashable, tuple[Callable[[Arguments], object], Refused]] = {}
        self._changes = Counter[Place]()

    @property
    def source(self) -> Source:
        return self._source or self.find(self.function)

    @property
    def name(self) -> str:
        return getattr(self.source.node, "name", "lambda")

    @property
    def origin(self) -> PythonSource:
        source = self.source
        text = "".join(source.lines[source.node.lineno - 1 : source.node.end_lineno])
        return PythonSource(source.file, source.node.lineno, text, ())

    def __call__(self, *arguments: Any) -> Any:
        for version in self.versions:
            if (values := version.check(arguments)) is not None:
                loaded = version.loaded
                if outcome := loaded.enter(*version.inputs(values)):
                    if TORCH.mark_written:
                        version.mark_tensors(values)
                    result = loaded.finishers[outcome[0]](*outcome[1:])
                    if version.has_only_failed:
                        self._drop(version)
                    return result
        version = self.prepare(arguments)
        version.mark_tensors(values := version.check(arguments) or ())
        if not (outcome := version.loaded.enter(*version.inputs(values))):
            self._drop(version)
            raise Error(f"Something that {self.name} reads has changed while it was compiled.")
        version.has_only_failed = outcome[0] > 0 and bool(version.module.exits[outcome[0]].fails)
        self.versions = sorted(self.versions, key=lambda each: each.has_only_failed)
        return version.loaded.finishers[outcome[0]](*outcome[1:])

    def _drop(self, version: Version) -> None:
        self.versions = [each for each in self.versions if each is not version]

    def prepare(self, arguments: Arguments) -> Version:
        """The version for these arguments, compiled. Nothing runs."""
        with boundary, compiling:
            version = self.translate(arguments)
            for known in self.versions:
                is_alike = (
                    known.signature == version.signature and known.check(arguments) is not None
                )
                if is_alike and known.module.text == version.module.text:
                    return known
            _ = version.loaded
            self.versions = [version, *self.versions[: MOST_VERSIONS - 1]]
            return version

    def translate(self, arguments: Arguments) -> Version:
        """The same without LLVM."""
        with boundary, compiling:
            signature = _signature(arguments)
            check, refusal = self._refusals.get(signature, (None, None))
            if check and refusal and check(arguments) is not None:
                raise Refused(refusal.causes)
            hidden = self._drop_stale(signature, arguments)
            alike = sum(each.signature == signature for each in self.versions)
            named = dict(zip(parameters_of(self.source.node), arguments, strict=True))
            named |= {hidden_name(at.name, at.owner, at.key): x for at, x in hidden.items()}
            try:
                program = translate(
                    self.function, self.source, named, self.find, self.widen, alike < MOST_ASSUMING
                )
            except Refused as error:
                if hidden:  # one of them has to be a constant
                    self._changes.subtract(dict.fromkeys(hidden, 1 << 30))
                    return self.translate(arguments)
                if len(self._refusals) < MOST_VERSIONS:
                    self._refusals[signature] = self._guards(error.captured, {}).compile(), error
                raise
            for each in program.written:
                if not each.example.flags.writeable:
                    raise BadValue(f"{self.name} writes {each.name}, which is read-only.")
            if program.warning:
                warn_once(program.warning)
            guards = self._guards(program.captured, hidden)
            program.captured.release()
            return Version(self, program, guards, signature)

    def _drop_stale(self, signature: Hashable, arguments: Arguments) -> dict[Place, Any]:
        """The captured values that have varied, which are passed in from now on."""
        for version in [each for each in self.versions if each.signature == signature]:
            broken = version.guards.broken(arguments) if version.check(arguments) is None else []
            if not all(str(each).startswith("args[") for each in broken):
                self._changes.update({each for each in broken if isinstance(each, Place)})
                self._drop(version)
        hidden = {}
        for place, count in self._changes.items():
            with suppress(Exception):  # the translation will say what is missing
                if count >= CHANGES_TO_HIDE and can_be_hidden(value := place.read()):
                    hidden[place] = value
        return hidden

    def _guards(self, captured: Any, hidden: dict[Place, Any]) -> Guards:
        guards = Guards(hidden)
        guards.require("its code", "{}.__code__ is {}", self.function, self.function.__code__)
        for path, value in captured.containers.items():
            at = _spelled(path)
            guards.require(at, f"type({at}) is {{}} and len({at}) == {len(value)}", type(value))
        for path, value in captured.constants.items():
            at = _spelled(path)
            guards.require(at, f"{at} is {{0}} or {{1}}({at}, {{0}})", value, same)
        guards.reads(captured.reads.values(), hidden)
        return guards

    def kernel(self, source: KernelFile) -> Kernel:
        """Equal regions share one."""
        key = source.name, source.definition.identity, source.assumptions
        if key not in self._kernels:
            source = replace(source, definition=source.definition.with_fastmath(self.fastmath))
            self._kernels[key] = TranslatedKernel(source, self.db, self.threads)
        return self._kernels[key]

    def regions(self, arguments: Arguments | None = None) -> list[RegionKernel]:
        """Those that a run on copies of these arguments meets, or else all that calls have met."""
        versions = self.versions if arguments is None else [self.rehearse(arguments)]
        made = [each for version in versions for each in version.regions.made.values()]
        return [each for each in made if isinstance(each, RegionKernel)]

    def places(self, arguments: Arguments | None = None) -> list[Placement]:
        if arguments is None:
            return self.versions[0].places() if self.versions else []
        return self.rehearse(arguments).places()

    def refresh(self) -> None:
        """Look in the log again for each region's schedule."""
        for kernel in self._kernels.values():
            kernel.refresh()
        for version in self.versions:
            version.refresh()

    def rehearse(self, arguments: Arguments) -> Version:
        """Run on copies, and time each region."""
        version = self.prepare(arguments)
        inputs = list(version.inputs(version.check(arguments) or ()))
        version.refresh()
        version.regions.is_rehearsal = True
        try:
            outcome = version.loaded.enter(*copies(inputs))
        finally:
            version.regions.is_rehearsal = False
            version.loaded.clear()
        version.loaded.finishers[outcome[0]](*outcome[1:])
        return version


def _spelled(path: Sequence[int]) -> str:
    return "args" + "".join(f"[{n}]" for n in path)


def _signature(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        elements = value.dtype, value.dtype.type  # long and long long are equal, but two classes
        return type(value), elements, value.ndim, layout_of(value), value.flags.aligned
    if isinstance(value, tuple | list):
        return type(value), *map(_signature, value[: LONGEST_LIST + 1])
    return type(value) if is_passed(value) else constant_signature(value)


def _lines(body: code.Body, source: Source) -> set[int]:
    """Of its loops, and of the statements in those that are the function's own."""
    starts = {x.place.kernel_line for x in code.statements(body) if isinstance(x, code.For)}
    loops = [x for x in ast.walk(source.node) if isinstance(x, ast.For) and x.lineno in starts]
    return starts.union(*[range(x.lineno, (x.end_lineno or 0) + 1) for x in loops])
