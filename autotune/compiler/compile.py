"""A workload and a schedule, taken to an object file."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from autotune.compiler.llvm.backend import assembly, object_code, optimize
from autotune.compiler.llvm.module import emit_module
from autotune.compiler.passes.pipeline import PASSES
from space.cpu import Cpu
from space.ir.loops import Function, has_loop
from space.ir.program import Workload
from space.lower.apply import place_schedule
from space.lower.lower import lower

COMPILER_VERSION = 2  # raise it when a schedule's time changes, so that old times are not compared
PASS_NAMES = ("lower", *[each.__name__ for each in PASSES])


@dataclass(frozen=True)
class Pipeline:
    """From a schedule to LLVM IR. A CPU and a GPU each have one."""

    lower: Callable[[Workload, str, Cpu], Function]
    passes: tuple[Callable[[Function, Cpu], Function], ...]
    emit: Callable[[Function, Cpu], str]

    @staticmethod
    def of(cpu: Cpu) -> "Pipeline":
        if cpu.gpu:
            from autotune.compiler.cuda import pipeline

            return Pipeline(pipeline.lower_schedule, pipeline.PASSES, pipeline.emit_module)
        return Pipeline(_lower_schedule, PASSES, emit_module)


def compile_object(workload: Workload, schedule: str, cpu: Cpu) -> bytes:
    """For a GPU it is PTX, which the driver assembles."""
    function = loop_nests(workload, schedule, cpu)[-1]
    module = optimize(Pipeline.of(cpu).emit(function, cpu), cpu, left_to_llvm(function))
    return assembly(module, cpu).encode() if cpu.gpu else object_code(module, cpu)


def loop_nests(workload: Workload, schedule: str, cpu: Cpu) -> list[Function]:
    """The loop nest as lowered, and after each pass."""
    pipeline = Pipeline.of(cpu)
    functions = [pipeline.lower(workload, schedule, cpu)]
    for run in pipeline.passes:
        functions.append(run(functions[-1], cpu))
    return functions


def _lower_schedule(workload: Workload, schedule: str, cpu: Cpu) -> Function:
    return lower(*place_schedule(workload, schedule, cpu.vector_bytes))


def left_to_llvm(function: Function) -> bool:
    """Whether LLVM's own vectorizer and unroller get the loops."""
    return not has_loop(function.body, "vector")


def __getattr__(name: str) -> Any:
    """Programs may import these two from here, though compiling needs neither."""
    if name not in ("listing", "STAGES"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("autotune.compiler.listings"), name)
