"""A workload and a schedule, taken to an object file."""

from functools import partial
from importlib import import_module
from typing import Any

from llvmlite.binding import ModuleRef

from autotune.compiler.llvm.backend import assembly, object_code, optimize
from autotune.compiler.parts import linked_parts
from autotune.compiler.pipeline import Pipeline, left_to_llvm, loop_nests
from space.cpu import Cpu
from space.ir.program import Workload
from space.schedule.parts import for_each_part, is_in_parts, parts_of

COMPILER_VERSION = 2  # raise it when a schedule's time changes, so that old times are not compared


def compile_object(workload: Workload, schedule: str, cpu: Cpu) -> bytes:
    """For a GPU it is PTX, which the driver assembles."""
    module = optimized_module(workload, schedule, cpu)
    return assembly(module, cpu).encode() if cpu.gpu else object_code(module, cpu)


def optimized_module(workload: Workload, schedule: str, cpu: Cpu) -> ModuleRef:
    if is_in_parts(schedule) and not cpu.gpu:
        parts = parts_of(workload, schedule)
        modules = for_each_part(parts, partial(optimized_module, cpu=cpu))
        return linked_parts(workload, parts, modules, cpu)
    function = loop_nests(workload, schedule, cpu)[-1]
    return optimize(Pipeline.of(cpu).emit(function, cpu), cpu, left_to_llvm(function))


def __getattr__(name: str) -> Any:
    """Programs may import these two from here, though compiling needs neither."""
    if name not in ("listing", "STAGES"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("autotune.compiler.listings"), name)
