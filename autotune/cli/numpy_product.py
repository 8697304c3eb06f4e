"""Recognises a program that NumPy has one call for: a sum of products of whole arrays."""

from collections.abc import Callable, Mapping
from functools import partial
from string import ascii_letters

import numpy as np

from autotune.measure.operands import Array
from space.ir.expr import Expr, Load, Op
from space.ir.program import Program


def numpy_product(program: Program, arrays: Mapping[str, Array]) -> Callable[[], object] | None:
    """A call that writes the output as `matmul`, `sum` or `einsum` would, if one of them can."""
    stage = program.stages[0] if len(program.stages) == 1 else None
    if stage is None or stage.reduction != "add" or not (factors := _factors(stage.body)):
        return None
    letters = dict(zip(stage.extents, ascii_letters, strict=False))
    terms = []
    for factor in factors:
        names = [index.name or "" for index in factor.indices]
        if tuple(stage.extents.get(name) for name in names) != arrays[factor.tensor].shape:
            return None
        terms.append("".join(letters[name] for name in names))
    if set("".join(terms)) != set(letters.values()):
        return None

    result = "".join(letters[axis.name] for axis in stage.axes)
    operands, out = [arrays[factor.tensor] for factor in factors], arrays[stage.tensor]
    if len(terms) == 1 and not result and len(set(terms[0])) == len(terms[0]):
        return partial(np.add.reduce, operands[0], None, out.dtype, out)
    if len(terms) == 2 and len(stage.reduced) == 1:
        summed = letters[stage.reduced[0].name]
        for step in (1, -1):
            if views := _matmul_views(terms[::step], operands[::step], result, summed):
                return partial(np.matmul, views[0], views[1], out, dtype=out.dtype)
    subscripts = f"{','.join(terms)}->{result}"
    return lambda: np.einsum(subscripts, *operands, out=out, dtype=out.dtype, casting="unsafe")


def warm_blas() -> None:
    """A fresh OpenBLAS can run small products at half speed until it has done a large one."""
    large = np.ones((768, 768), np.float32)
    np.matmul(large, large)


def _factors(body: Expr) -> list[Load] | None:
    match body:
        case Load():
            return [body]
        case Op("cast", (Load() as load,), type) if np.can_cast(load.type, type):
            return [load]
        case Op("mul", (left, right)):
            first, second = _factors(left), _factors(right)
            return first + second if first and second else None
    return None


def _matmul_views(
    terms: list[str], operands: list[Array], result: str, summed: str
) -> list[Array] | None:
    """The operands with their axes in the order that `matmul` takes, if there is one."""
    batch = result[:-2]
    layouts = [
        (result[:-1] + summed, batch + summed + result[-1:]),  # matrices, or stacks of them
        (result[:-1] + summed, summed + result[-1:]),  # a stack times one matrix
        (result + summed, summed),  # times a vector
    ]
    for layout in layouts:
        if list(map(sorted, layout)) == list(map(sorted, terms)):
            return [
                operand.transpose([term.index(letter) for letter in wanted])
                for operand, term, wanted in zip(operands, terms, layout, strict=True)
            ]
    return None
