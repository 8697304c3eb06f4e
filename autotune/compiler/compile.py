"""A workload and a schedule, taken to an object file."""

from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

from llvmlite.binding import ModuleRef

from autotune.compiler.bundle import Bundle, PreparedBuffer
from autotune.compiler.llvm.backend import assembly, object_code, optimize
from autotune.compiler.parts import linked_parts
from autotune.compiler.pipeline import Pipeline, left_to_llvm, through_passes
from space.cpu import Cpu
from space.ir.loops import Function
from space.ir.parts import Slicer
from space.ir.program import Workload
from space.schedule.parts import for_each_part, is_in_parts, parts_of

COMPILER_VERSION = 4  # raise it when a schedule's time changes, so that old times are not compared


@dataclass(frozen=True)
class Optimized:
    """A kernel's module, and what it needs prepared from its constants."""

    module: ModuleRef
    buffers: tuple[PreparedBuffer, ...]
    preparers: dict[str, Function]  # by their keys, so that a model's equal layers share them


def compile_object(workload: Workload, schedule: str, cpu: Cpu) -> bytes:
    """For a GPU it is PTX, which the driver assembles. With constants it may be a `Bundle`."""
    code = optimized(workload, schedule, cpu)
    if cpu.gpu:
        return assembly(code.module, cpu).encode()
    preparers = {key: _preparer(function, cpu) for key, function in code.preparers.items()}
    return Bundle(object_code(code.module, cpu), code.buffers, preparers).encode()


def optimized(workload: Workload, schedule: str, cpu: Cpu) -> Optimized:
    arguments = workload.program.arguments
    if cpu.gpu or not is_in_parts(schedule):
        function = Pipeline.of(cpu).lower(workload, schedule, cpu)
        buffers = [PreparedBuffer.of(each, arguments) for each in function.preparations]
        preparers = {each.key: each.function for each in function.preparations}
        return Optimized(module_of(function, cpu), tuple(buffers), preparers)
    parts = parts_of(workload, schedule)
    codes = for_each_part(parts, partial(optimized, cpu=cpu))
    buffers, preparers, slicer = [], {}, Slicer(workload)
    for part, code in zip(parts, codes, strict=True):
        own, layers = part.workload.program.arguments, slicer.layers(part.span)
        buffers += [each.moved(own, arguments, layers) for each in code.buffers]
        preparers |= code.preparers
    modules, counts = [code.module for code in codes], [len(code.buffers) for code in codes]
    return Optimized(linked_parts(workload, parts, modules, counts, cpu), tuple(buffers), preparers)


def module_of(lowered: Function, cpu: Cpu) -> ModuleRef:
    function = through_passes(lowered, cpu)[-1]
    return optimize(Pipeline.of(cpu).emit(function, cpu), cpu, left_to_llvm(function))


@lru_cache(32)  # most of a search's candidates pack alike
def _preparer(function: Function, cpu: Cpu) -> bytes:
    return object_code(module_of(function, cpu), cpu)


def __getattr__(name: str) -> Any:
    """Programs may import these two from here, though compiling needs neither."""
    if name not in ("listing", "STAGES"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("autotune.compiler.listings"), name)
