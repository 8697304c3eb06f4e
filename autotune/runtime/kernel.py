"""A kernel as a callable. Python checks a call and finds its variant, and the entry point then
takes all calls like it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from time import perf_counter
from typing import Any, Self

import numpy as np

from autotune.compiler.target import host_cpu, target_cpu
from autotune.runtime import observers
from autotune.runtime.arguments import Call, checked_inputs, prepare
from autotune.runtime.constants import is_usable, snapshot_of
from autotune.runtime.dlpack import (
    flattened,
    has_tensor,
    viewed_arguments,
    with_tensors,
)
from autotune.runtime.entry.cases import add_case, pattern_of
from autotune.runtime.entry.table import Table
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.planner import Planner
from autotune.runtime.pytorch import mark_written
from autotune.runtime.settings import (
    Dynamic,
    PathLike,
    checked_dynamic,
    library_allowed,
    log_path,
    thread_limit,
)
from autotune.runtime.size_classes import Sizes
from autotune.runtime.variant import Plan, Variant, compiling
from autotune.runtime.variants import MOST_VARIANTS, Variants
from autotune.system.boundary import boundary
from space.errors import BoundsError, InputError, ScheduleError, suggest
from space.frontend.formula.assumptions import Assumptions
from space.frontend.formula.definition import Definition
from space.frontend.formula.syntax import SizeError
from space.ir.program import Program, Workload

Names = tuple[str, ...]


class CallableKernel:
    """Called with its inputs in order, and optionally `out=`, it returns its outputs."""

    # As a slot, `__call__` is each instance's entry function, with no Python frame before it.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]
    enforces_assumptions = False  # of the translation that its formula came from

    @boundary
    def __init__(
        self,
        source: KernelFile,
        db: PathLike | None = None,
        threads: int | None = None,
        cpu: str | None = None,
        schedule: str | None = None,
        dynamic: Dynamic = None,
    ) -> None:
        self.source = source
        self.db = log_path(db)
        self.threads = thread_limit(threads)
        self.cpu = target_cpu(cpu)
        self._schedule = schedule
        self.dynamic = checked_dynamic(dynamic)
        names = source.definition.size_names
        for name in {*self.dynamic} - {*names} if isinstance(self.dynamic, tuple) else ():
            raise InputError(f"{source.name} has no size {name}. {suggest(name, names)}")
        self._assumptions = source.assumptions if self.enforces_assumptions else Assumptions()
        self._library = library_allowed()
        self._declared = lru_cache(MOST_VARIANTS)(self._declare)
        counts = enumerate(self._assumptions.counts, len(source.definition.inputs))
        self._table = Table(self._call_in_python, [n for n, (_, size) in counts if size in names])
        # By the inputs that come as constants, and those of them that the code treats so.
        self._families: dict[tuple[Names, Names], Variants] = {}
        with compiling:
            observers.tables.add(self._table)
        self.__call__ = self._table.function

    @property
    def name(self) -> str:
        return self.source.name

    def __repr__(self) -> str:
        definition = self.source.definition
        inputs = ", ".join(f"{parameter.name}: {parameter}" for parameter in definition.inputs)
        return f"<kernel {self.name}({inputs}) -> {', '.join(map(str, definition.outputs))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # It may go to another machine.
        cpu = "cuda" if self.cpu.gpu else "native" if self.cpu == host_cpu() else self.cpu.name
        return type(self), (self.source, self.db, self.threads, cpu, self._schedule, self.dynamic)

    @boundary
    def with_schedule(self, schedule: str) -> Self:
        """A kernel that always runs this schedule: its text, or its name in the kernel's file."""
        from space.schedule.text import canonical

        if not isinstance(schedule, str):
            raise InputError(f"{self.name}: a schedule is text, not {type(schedule).__name__}.")
        with self._naming_errors():
            text = self.source.schedules.get(schedule, schedule)
            if text.isidentifier():
                raise InputError(
                    f"there is no schedule {text}. {suggest(text, self.source.schedules)}"
                )
            canonical(text)  # refuses bad syntax now; whether the steps are legal waits for sizes
        return type(self)(self.source, self.db, self.threads, self.cpu.name, text, self.dynamic)

    def plan(self, *inputs: object, out: object = None) -> Plan:
        """What a call with these arguments would run."""
        with self._naming_errors():
            sizes, call = self._bind(inputs, out)
            return replace(self._variant(sizes, call).plan, sizes=dict(sizes))

    def variant(self, *inputs: object, out: object = None) -> Variant:
        """The same, with its workload and its code."""
        with self._naming_errors():
            return self._variant(*self._bind(inputs, out))

    def native(self, *inputs: object) -> tuple[Variant, Sizes, tuple[int, ...]]:
        """For compiled code that calls it: a call's variant, sizes and run-time parameters."""
        with self._naming_errors():
            sizes, call = self._bind(inputs, None)
            variant = self._variant(sizes, call, is_call=True)
            return variant, sizes, variant.parameters(sizes, call) or ()

    def variants(self) -> list[Variant]:
        """Those that it has made and still holds, the oldest first."""
        return [variant for each in list(self._families.values()) for variant in each.all()]

    def workload(self, *inputs: object, out: object = None) -> Workload:
        """For exactly these sizes."""
        with self._naming_errors():
            sizes, call = self._bind(inputs, out)
            return self._family(call).workload(sizes, call, self.threads)

    def check_sizes(self, inputs: Sequence[object]) -> None:
        """Raise a `SizeError` if the formula cannot be had for these inputs' shapes."""
        sizes = self._sizes(inputs)[0]
        if not any(variant.workload.admits(sizes) for variant in self.variants()):
            self._family_of((), ()).check(sizes)

    def refresh(self) -> None:
        """Look in the log again on the next call with each shape."""
        for each in list(self._families.values()):
            each.clear()

    def _call_in_python(self, *inputs: object, out: object = None, **others: object) -> Any:
        if others:
            raise InputError(
                f"{self.name}: {next(iter(others))}= is not accepted. "
                "Pass the inputs in order, then out=."
            )
        if has_tensor(given := flattened(inputs, out)):
            with self._naming_errors():
                arrays = viewed_arguments(self.source.definition, inputs, out)
            return with_tensors(self(*arrays[0], out=arrays[1]), given, flattened(*arrays))
        with self._naming_errors():
            sizes, call = self._bind(inputs, out)
            variant = self._variant(sizes, call, is_call=True)
            code, prepared = variant.code, variant.prepared(call.arrays.values())
        parameters = variant.parameters(sizes, call)
        assert parameters is not None, "a variant serves the call that it was chosen for"
        for name in call.program.outputs:
            mark_written(call.given[name])
        try:
            seconds = code.run([*call.arrays.values(), *prepared], parameters)
        except BoundsError as error:
            raise self.source.out_of_bounds(error.line) from None
        observers.called(self, variant, seconds, sizes, call.arrays)
        if call.direct and not (call.program.updated and out is not None):
            self._learn(inputs, out, sizes, call, variant)
        return call.results()

    def _learn(
        self, inputs: Sequence[object], out: object, sizes: Sizes, call: Call, variant: Variant
    ) -> None:
        workload, counts = variant.workload, inputs[len(call.program.inputs) :]
        family = self._family(call)
        pattern = pattern_of(
            family.definition, self._assumptions, variant, sizes, call, counts, out
        )
        with compiling:  # under which tables are cleared, and variants dropped
            if pattern.is_simple and variant in family.all():
                if workload.dynamic:
                    family.reserve(variant, self._planner(family.definition))
                key = None if workload.dynamic else family.key(workload.sizes)
                report = partial(self._report, variant) if observers.active else None
                add_case(self._table, pattern, variant, key, report, self.source.out_of_bounds)

    def _report(
        self, variant: Variant, inputs: Sequence[object], results: object, seconds: float
    ) -> None:
        program = variant.workload.program
        outputs = results if isinstance(results, tuple) else (results,)
        operands = dict(zip(program.inputs, inputs, strict=False))
        operands |= zip(program.outputs, outputs, strict=False)
        observers.called(self, variant, seconds, self._sizes(inputs)[0], operands)

    def _bind(self, values: Sequence[object], out: object) -> tuple[Sizes, Call]:
        definition = self.source.definition
        values, out = viewed_arguments(definition, values, out)
        given = values[: len(values) - len(self._assumptions.counts)]
        inputs = checked_inputs(definition, given)
        sizes, program = self._sizes(values)
        return sizes, prepare(program, given, inputs, out, on_host=not self.cpu.gpu)

    def _sizes(self, values: Sequence[Any]) -> tuple[Sizes, Program]:
        count = len(self.source.definition.inputs)
        shapes = tuple(x.shape if isinstance(x, np.ndarray) else () for x in values[:count])
        return self._declared(shapes, tuple(map(int, values[count:])))

    def _declare(
        self, shapes: tuple[tuple[int, ...], ...], counts: tuple[int, ...]
    ) -> tuple[Sizes, Program]:
        """A call's sizes, and its arguments as a program that has no stages."""
        definition, assumptions = self.source.definition, self._assumptions
        inputs, outputs = ([p.name for p in ps] for ps in (definition.inputs, definition.outputs))
        given = dict(zip([size for _, size in assumptions.counts], counts, strict=True))
        try:
            sizes = definition.bind(
                dict(zip(inputs, shapes, strict=True)), self.source.common_sizes | given
            )
        except InputError as error:
            raise SizeError(str(error), error.line) from None
        if given | sizes != sizes | given or not assumptions.hold(sizes | given):
            raise SizeError(f"its translation does not hold for the sizes {sizes | given}.")
        tensors = {p.name: p.tensor(sizes) for p in definition.inputs + definition.outputs}
        return sizes, Program(tensors, tuple(inputs), tuple(outputs), ())

    def _variant(self, sizes: Sizes, call: Call, is_call: bool = False) -> Variant:
        start, family = perf_counter(), self._family(call)
        variant, is_new = family.get(sizes, call, self._planner(family.definition), is_call)
        if is_new:
            observers.compiled(self, variant, perf_counter() - start, sizes)
        return variant

    def _family(self, call: Call) -> Variants:
        """A file's own constants stand for any more too, since its records are for those."""
        program, declared = call.program, self.source.definition.constants
        given = tuple([name for name in program.inputs if snapshot_of(call.given[name])])
        usable = tuple([n for n in given if n not in program.outputs and is_usable(call.arrays[n])])
        if self.cpu.gpu or (declared and {*declared} <= {*usable}):
            usable = declared
        return self._family_of(given, usable)

    def _family_of(self, given: Names, constants: Names) -> Variants:
        if (given, constants) not in self._families:
            source = self.source.with_constants(constants)
            family = Variants(source, self._assumptions, self.dynamic, self._table, given)
            self._families.setdefault((given, constants), family)
        return self._families[given, constants]

    def _planner(self, definition: Definition) -> Planner:
        return Planner(definition, self.cpu, self.db, self.threads, self._schedule, self._library)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            with boundary:
                yield
        except ScheduleError as error:
            raise ScheduleError(f"{self.name}, schedule, {error}") from None
        except InputError as error:
            kind = SizeError if isinstance(error, SizeError) else InputError
            raise kind(f"{self.name}: {error}") from None
