"""A workload and a schedule, taken to an object file."""

from importlib import import_module
from typing import Any

from autotune.compiler.llvm.backend import object_code, optimize
from autotune.compiler.llvm.module import emit_module
from autotune.compiler.passes.pipeline import PASSES
from space.cpu import Cpu
from space.ir.loops import Function, has_loop
from space.ir.program import Workload
from space.schedule.apply import place_schedule
from space.schedule.lower import lower

COMPILER_VERSION = 1  # raise it when a schedule's time changes, so that old times are not compared
PASS_NAMES = ("lower", *[each.__name__ for each in PASSES])


def compile_object(workload: Workload, schedule: str, cpu: Cpu) -> bytes:
    function = loop_nests(workload, schedule, cpu)[-1]
    return object_code(optimize(emit_module(function, cpu), cpu, left_to_llvm(function)), cpu)


def loop_nests(workload: Workload, schedule: str, cpu: Cpu) -> list[Function]:
    """The loop nest as lowered, and after each pass."""
    functions = [lower(*place_schedule(workload, schedule, cpu.vector_bytes))]
    for run in PASSES:
        functions.append(run(functions[-1], cpu))
    return functions


def left_to_llvm(function: Function) -> bool:
    """Whether LLVM's own vectorizer and unroller get the loops."""
    return not has_loop(function.body, "vector")


def __getattr__(name: str) -> Any:
    """Programs may import these two from here, though compiling needs neither."""
    if name not in ("listing", "STAGES"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("autotune.compiler.listings"), name)
