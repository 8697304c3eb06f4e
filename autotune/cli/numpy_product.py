"""The one NumPy call, if there is one, that `autotune bench` times beside a kernel."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from autotune.measure.operands import Array
from autotune.runtime.blas import matmul_views
from space.analysis.product import find_product
from space.ir.program import Program


def numpy_product(program: Program, arrays: Mapping[str, Array]) -> Callable[[], object] | None:
    """A call that writes the output as `matmul`, `sum` or `einsum` would, if one of them can."""
    if not (product := find_product(program)):
        return None
    operands = [arrays[factor.tensor].squeeze() for factor in product.factors]
    out = arrays[product.result.tensor].squeeze()
    if views := matmul_views(program, product):
        arguments = [arrays[name] for name in program.arguments]
        return partial(np.matmul, *[view.of(arguments) for view in views], dtype=out.dtype)
    if len(operands) == 1 and len(product.summed) == operands[0].ndim:
        return partial(np.add.reduce, operands[0], None, out.dtype, out)
    subscripts = f"{','.join(term.letters for term in product.factors)}->{product.result.letters}"
    return lambda: np.einsum(subscripts, *operands, out=out, dtype=out.dtype, casting="unsafe")
