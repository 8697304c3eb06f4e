"""A kernel as a callable: one variant of machine code for each set of shapes and strides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from time import perf_counter
from typing import Any, Self
from weakref import WeakValueDictionary

from autotune.compiler.target import host_cpu, target_cpu
from autotune.runtime import observers
from autotune.runtime.arguments import Call, Strides, checked_inputs, prepare
from autotune.runtime.dlpack import call_on_arrays, flattened, is_tensor, viewed_arguments
from autotune.runtime.entry import Entry
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.planner import make_variant
from autotune.runtime.settings import PathLike, library_allowed, log_path, thread_limit
from autotune.runtime.variant import Plan, Variant, compiling
from autotune.runtime.warn import warn_once
from autotune.system.boundary import boundary
from space.errors import InputError, ScheduleError, suggest
from space.ir.program import Program, Workload

Shapes = tuple[tuple[int, ...], ...]  # of the inputs

MOST_VARIANTS = 64  # kept loaded for each kernel; the others come back from the code cache


class CallableKernel:
    """Called with its inputs in order, and optionally `out=`, it returns its outputs."""

    # As a slot, `__call__` is each instance's entry function, with no Python frame before it.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    @boundary
    def __init__(
        self,
        source: KernelFile,
        db: PathLike | None = None,
        threads: int | None = None,
        cpu: str | None = None,
        schedule: str | None = None,
    ) -> None:
        self.source = source
        self.db = log_path(db)
        self.threads = thread_limit(threads)
        self.cpu = target_cpu(cpu)
        self._schedule = schedule
        self._library = library_allowed()
        self._program = lru_cache(MOST_VARIANTS)(self._make_program)
        self._variant = lru_cache(MOST_VARIANTS)(self._make_variant)
        self._made: WeakValueDictionary[object, Variant] = WeakValueDictionary()
        with compiling:
            self._entry = Entry(self._call_in_python)
            observers.entries.add(self._entry)
        self.__call__ = self._entry.function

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
        return type(self), (self.source, self.db, self.threads, cpu, self._schedule)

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
        return type(self)(self.source, self.db, self.threads, self.cpu.name, text)

    def plan(self, *inputs: object, out: object = None) -> Plan:
        """What a call with these arguments would run."""
        return self.variant(*inputs, out=out).plan

    def variant(self, *inputs: object, out: object = None) -> Variant:
        """The same, with its workload and its code."""
        with self._naming_errors():
            shapes, call = self._bind(inputs, out)
            return self._variant(shapes, call.strides)

    def variants(self) -> list[Variant]:
        """Those that it has made and still holds, the oldest first."""
        with compiling:
            return list(self._made.values())

    def workload(self, *inputs: object, out: object = None) -> Workload:
        with self._naming_errors():
            shapes, call = self._bind(inputs, out)
            return self._workload(shapes, call.strides)

    def refresh(self) -> None:
        """Look in the log again on the next call with each shape."""
        self._variant.cache_clear()
        self._entry.forget()

    def _call_in_python(self, *inputs: object, out: object = None, **others: object) -> Any:
        if others:
            raise InputError(
                f"{self.name}: {next(iter(others))}= is not accepted. "
                "Pass the inputs in order, then out=."
            )
        if any(map(is_tensor, flattened(inputs, out))):
            with self._naming_errors():
                arrays = viewed_arguments(self.source.definition, inputs, out)
            return call_on_arrays(self, (inputs, out), arrays)
        with self._naming_errors():
            shapes, call = self._bind(inputs, out)
            variant = self._variant(shapes, call.strides)
            code = variant.code
        observers.called(self, variant, code.run(list(call.arrays.values())))
        self._learn(call, out, variant)
        return call.results()

    def _learn(self, call: Call, out: object, variant: Variant) -> None:
        watched = bool(observers.active)
        report = partial(observers.called, self, variant) if watched else None
        self._entry.learn(call, out, variant.code, report)
        if watched != bool(observers.active):  # another thread has just started or stopped one
            self._entry.forget()

    def _bind(self, values: Sequence[object], out: object) -> tuple[Shapes, Call]:
        values, out = viewed_arguments(self.source.definition, values, out)
        inputs = checked_inputs(self.source.definition, values)
        shapes = tuple(array.shape for array in inputs.values())
        _, program = self._program(shapes)
        return shapes, prepare(program, values, inputs, out, on_host=not self.cpu.gpu)

    def _make_program(self, shapes: Shapes) -> tuple[Mapping[str, int], Program]:
        definition = self.source.definition
        names = [parameter.name for parameter in definition.inputs]
        sizes = definition.bind(dict(zip(names, shapes, strict=True)), self.source.common_sizes)
        return sizes, definition.program(sizes)

    def _workload(self, shapes: Shapes, strides: tuple[Strides, ...]) -> Workload:
        sizes, program = self._program(shapes)
        by_name = dict(zip(program.arguments, strides, strict=True))
        return Workload(program, sizes, by_name, self.threads)

    def _make_variant(self, shapes: Shapes, strides: tuple[Strides, ...]) -> Variant:
        if len(self._made) >= MOST_VARIANTS:
            warn_once(
                f"{self.name} has been called with over {MOST_VARIANTS} different shapes or "
                "strides, and each new one costs a compile. Pad the arrays to a few sizes, or "
                "call it on blocks of one size."
            )
        start, workload = perf_counter(), self._workload(shapes, strides)
        variant = make_variant(
            self.source.definition, workload, self.cpu, self.db, self._schedule, self._library
        )
        with compiling:
            self._made[shapes, strides] = variant
        observers.compiled(self, variant, perf_counter() - start)
        return variant

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            with boundary:
                yield
        except ScheduleError as error:
            raise ScheduleError(f"{self.name}, schedule, {error}") from None
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
