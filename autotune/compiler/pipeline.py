"""The lowering, the passes and the emitter that take a schedule to LLVM IR, for each target."""

from collections.abc import Callable
from dataclasses import dataclass

from autotune.compiler.llvm.module import emit_module
from autotune.compiler.passes.align_stores import align_stores
from autotune.compiler.passes.dot_products import dot_products
from autotune.compiler.passes.fuse_multiply_add import fuse_multiply_add
from autotune.compiler.passes.hoist_guards import hoist_guards
from autotune.compiler.passes.hoist_nan_tests import hoist_nan_tests
from autotune.compiler.passes.simplify import simplify, unroll
from space.cpu import Cpu
from space.ir.loops import Function, has_loop
from space.ir.program import Workload
from space.lower.preparation import lower_with_preparations

# In the order in which they run. A pass's docstring is its description in listings.
PASSES: tuple[Callable[[Function, Cpu], Function], ...] = (
    fuse_multiply_add,
    simplify,
    hoist_guards,
    dot_products,
    align_stores,
    unroll,
    hoist_nan_tests,
)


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
        return Pipeline(lower_with_preparations, PASSES, emit_module)


def loop_nests(workload: Workload, schedule: str, cpu: Cpu) -> list[Function]:
    """The loop nest as lowered, and after each pass."""
    return through_passes(Pipeline.of(cpu).lower(workload, schedule, cpu), cpu)


def through_passes(function: Function, cpu: Cpu) -> list[Function]:
    functions = [function]
    for run in Pipeline.of(cpu).passes:
        functions.append(run(functions[-1], cpu))
    return functions


def left_to_llvm(function: Function) -> bool:
    """Whether LLVM's own vectorizer and unroller get the loops."""
    return not has_loop(function.body, "vector")
