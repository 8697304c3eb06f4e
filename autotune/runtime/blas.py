"""Runs a matrix product with NumPy's BLAS in place of generated code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from autotune.runtime.arguments import Array
from autotune.runtime.gemm import thread_count_lock
from autotune.system.boundary import boundary
from autotune.system.forks import fork_guard
from autotune.system.resources import visible_cores
from space.analysis.product import LabelledTensor, Product, find_product
from space.errors import Error
from space.ir.program import Program, Workload
from space.ir.types import is_float


@dataclass(frozen=True)
class MatrixStack:
    """An argument as a stack of matrices."""

    place: int  # among the program's arguments
    order: tuple[int, ...]
    shape: tuple[int, ...]  # differs from the transposed one only by axes of one element

    def of(self, arrays: Sequence[Array]) -> Array:
        return np.asarray(arrays[self.place]).transpose(self.order).reshape(self.shape)


def matmul_views(program: Program, product: Product) -> list[MatrixStack] | None:
    """The two operands and the result as `matmul` takes them, if it can take this product."""
    result, summed = product.result.letters, product.summed
    if len(product.factors) != 2 or len(summed) != 1:
        return None
    # The result's last axis becomes the columns, so that it is written in order.
    left, right = sorted(product.factors, key=lambda term: result[-1:] in term.letters)
    (depth,) = summed
    if any(depth not in t.letters or len(set(t.letters)) < len(t.letters) for t in (left, right)):
        return None
    # A vector is a matrix with one row or one column, whose letter is one that nothing has.
    row = next((a for a in reversed(result) if a not in right.letters), "1")
    column = next((a for a in reversed(result) if a not in left.letters), "1")
    stack = "".join(a for a in result if a not in (row, column))
    return [
        _view(program, left, stack + row + depth),
        _view(program, right, stack + depth + column),
        _view(program, product.result, stack + row + column),
    ]


def blas_views(workload: Workload) -> list[MatrixStack] | None:
    """The same, only where `matmul` would use BLAS: on one float type, with no reversed axis."""
    program = workload.program
    if not (product := find_product(program)):
        return None
    tensors = [program.tensors[term.tensor] for term in (*product.factors, product.result)]
    alike = all(is_float(each.type) and each.type == tensors[0].type for each in tensors)
    forwards = all(stride >= 0 for each in tensors for stride in workload.strides_of(each))
    return matmul_views(program, product) if alike and forwards else None


class BlasProduct:
    """Stands in for a variant's machine code."""

    def __init__(self, workload: Workload) -> None:
        program = workload.program
        if not (views := blas_views(workload)):
            raise Error("BLAS cannot take this kernel, which is no plain matrix product.")
        self._left, self._right, self._result = views
        self._output = program.tensors[program.outputs[0]]
        self._threads = workload.threads if workload.threads < visible_cores() else None

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        """A whole call, once the entry point has checked its arguments."""
        (out,) = out if isinstance(out, tuple) else (out,)
        if self._result.place < len(arrays):  # the result is an input too
            self.run(arrays)
            return arrays[self._result.place]
        result = np.empty(self._output.shape, self._output.type) if out is None else out
        self.run((*arrays, result))
        return result[()] if out is None and not result.ndim else result

    def run(self, arrays: Sequence[Array], values: Sequence[int] = ()) -> float:
        """Call it on one array for each of the program's arguments. Returns the seconds."""
        start = perf_counter()
        views = self._left.of(arrays), self._right.of(arrays), self._result.of(arrays)
        if self._threads and _blas_threads() > self._threads:
            _limited_matmul(self._threads, views)
        else:
            _matmul(*views)
        return perf_counter() - start


@fork_guard  # a child would keep the limit
def _limited_matmul(threads: int, views: tuple[Array, Array, Array]) -> None:
    if (set_lock := thread_count_lock())(True):
        return _matmul(*views)
    try:
        with _blas().limit(limits=threads):
            _matmul(*views)
    finally:
        set_lock(False)


@np.errstate(all="ignore")  # generated code overflows in silence too
def _matmul(left: Array, right: Array, result: Array) -> None:
    np.matmul(left, right, result)


def _view(program: Program, term: LabelledTensor, wanted: str) -> MatrixStack:
    shape = program.tensors[term.tensor].shape
    axes = dict(zip(term.letters, [a for a, n in enumerate(shape) if n != 1], strict=True))
    order = [axes[letter] for letter in wanted if letter in axes]
    return MatrixStack(
        program.arguments.index(term.tensor),
        (*order, *[axis for axis in range(len(shape)) if axis not in order]),
        tuple(shape[axes[letter]] if letter in axes else 1 for letter in wanted),
    )


def _blas_threads() -> int:
    return max((library.num_threads or 1 for library in _blas().lib_controllers), default=1)


@cache
@boundary
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
