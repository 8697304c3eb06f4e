"""The GPU's lowering and its passes, of which the first four are the CPU's."""

from autotune.compiler.cuda.barriers import insert_barriers
from autotune.compiler.cuda.module import emit_module
from autotune.compiler.cuda.prefetch import prefetch_copies
from autotune.compiler.passes.fuse_multiply_add import fuse_multiply_add
from autotune.compiler.passes.hoist_guards import hoist_guards
from autotune.compiler.passes.simplify import simplify, unroll
from space.lower.gpu.lower import lower_schedule

__all__ = ["PASSES", "emit_module", "lower_schedule"]

PASSES = (fuse_multiply_add, simplify, hoist_guards, unroll, prefetch_copies, insert_barriers)
