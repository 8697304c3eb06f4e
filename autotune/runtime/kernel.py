"""A kernel as a callable: one variant of machine code for each set of shapes and strides."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from threading import RLock
from typing import Any, Self

from autotune.compiler.target import require_runnable, target_cpu
from autotune.runtime.arguments import Call, Strides, checked_inputs, prepare
from autotune.runtime.entry import Entry
from autotune.runtime.jit import Loaded, load_object
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.planner import Plan, plan_and_code
from autotune.runtime.settings import PathLike, log_path, thread_limit
from space.cpu import Cpu
from space.errors import InputError, ScheduleError, suggest
from space.ir.program import Program, Workload

Shapes = tuple[tuple[int, ...], ...]  # of the inputs

MOST_VARIANTS = 64  # kept loaded for each kernel; the others come back from the code cache

# Threads that meet a new shape together compile it once, and no fork catches LLVM half way.
_compiling = RLock()
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


@dataclass(frozen=True)
class Variant:
    plan: Plan
    object_file: bytes
    cpu: Cpu

    @cached_property
    def code(self) -> Loaded:
        """Loaded on the first call, since code for another CPU can still be planned and shown."""
        require_runnable(self.cpu)
        with _compiling:
            return load_object(self.object_file)


class CallableKernel:
    """Called with its inputs in order, and optionally `out=`, it returns its outputs."""

    # As a slot, `__call__` is each instance's entry function, with no Python frame before it.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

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
        self._program = lru_cache(MOST_VARIANTS)(self._make_program)
        self._variant = lru_cache(MOST_VARIANTS)(self._make_variant)
        with _compiling:
            self._entry = Entry(self._call_in_python)
        self.__call__ = self._entry.function

    @property
    def name(self) -> str:
        return self.source.name

    def __repr__(self) -> str:
        definition = self.source.definition
        inputs = ", ".join(f"{parameter.name}: {parameter}" for parameter in definition.inputs)
        return f"<kernel {self.name}({inputs}) -> {', '.join(map(str, definition.outputs))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, self.db, self.threads, self.cpu.name, self._schedule)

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
        with self._naming_errors():
            shapes, call = self._bind(inputs, out)
            return self._variant(shapes, call.strides).plan

    def show(self, *inputs: object, out: object = None, stage: str = "loops") -> str:
        """The listing, at one stage of compilation, of what a call would run."""
        from autotune.compiler.compile import listing

        plan = self.plan(*inputs, out=out)
        workload = replace(self.workload(*inputs, out=out), threads=plan.threads)
        with _compiling:
            return listing(workload, plan.schedule, self.cpu, str(stage))

    def workload(self, *inputs: object, out: object = None) -> Workload:
        with self._naming_errors():
            shapes, call = self._bind(inputs, out)
            return self._workload(shapes, call.strides)

    def refresh(self) -> None:
        """Look in the log again on the next call with each shape."""
        self._variant.cache_clear()
        self._entry.forget()

    def _call_in_python(self, *inputs: object, out: object = None, **others: object) -> Any:
        with self._naming_errors():
            if others:
                raise InputError(
                    f"{next(iter(others))}= is not accepted. Pass the inputs in order, then out=."
                )
            shapes, call = self._bind(inputs, out)
            code = self._variant(shapes, call.strides).code
        code.run(list(call.arrays.values()))
        self._entry.learn(call, out, code)
        return call.results()

    def _bind(self, values: Sequence[object], out: object) -> tuple[Shapes, Call]:
        inputs = checked_inputs(self.source.definition, values)
        shapes = tuple(array.shape for array in inputs.values())
        _, program = self._program(shapes)
        return shapes, prepare(program, values, inputs, out)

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
        identity, workload = self.source.definition.identity, self._workload(shapes, strides)
        with _compiling:
            plan, code = plan_and_code(identity, workload, self.cpu, self.db, self._schedule)
        return Variant(plan, code, self.cpu)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except ScheduleError as error:
            raise ScheduleError(f"{self.name}, schedule, {error}") from None
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
