"""The GPU's lowering and its passes, of which the first four are the CPU's."""

from autotune.compiler.cuda.barriers import insert_barriers
from autotune.compiler.cuda.module import emit_module
from autotune.compiler.cuda.prefetch import prefetch_copies
from autotune.compiler.passes.fuse_multiply_add import fuse_multiply_add
from autotune.compiler.passes.hoist_guards import hoist_guards
from autotune.compiler.passes.simplify import simplify, unroll
from space.cpu import Cpu
from space.ir.loops import Function
from space.ir.program import Workload
from space.lower.gpu.lower import lower_for_gpu
from space.lower.gpu.placement import place_on_gpu

__all__ = ["PASSES", "emit_module", "lower_schedule"]

PASSES = (fuse_multiply_add, simplify, hoist_guards, unroll, prefetch_copies, insert_barriers)


def lower_schedule(workload: Workload, schedule: str, gpu: Cpu) -> Function:
    return lower_for_gpu(*place_on_gpu(workload, schedule))
