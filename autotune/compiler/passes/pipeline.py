"""The passes, in the order in which they run. A pass's docstring is its description."""

from collections.abc import Callable

from autotune.compiler.passes.dot_products import dot_products
from autotune.compiler.passes.fuse_multiply_add import fuse_multiply_add
from autotune.compiler.passes.hoist_guards import hoist_guards
from autotune.compiler.passes.hoist_nan_tests import hoist_nan_tests
from autotune.compiler.passes.simplify import simplify, unroll
from space.cpu import Cpu
from space.ir.loops import Function

PASSES: tuple[Callable[[Function, Cpu], Function], ...] = (
    fuse_multiply_add,
    simplify,
    hoist_guards,
    dot_products,
    unroll,
    hoist_nan_tests,
)
