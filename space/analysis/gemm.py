"""Recognises a workload that is one call of BLAS's `gemm`."""

from itertools import permutations
from typing import NamedTuple

from space.analysis.product import LabelledTensor, find_product
from space.ir.program import Workload

LARGEST = (1 << 31) - 1  # some builds of BLAS take 32-bit integers


class Matrix(NamedTuple):
    tensor: str
    is_transposed: bool  # whether its columns are contiguous, rather than its rows
    pitch: int  # elements from one of those to the next


class Gemm(NamedTuple):
    """`result[rows, columns] = left[rows, depth] @ right[depth, columns]`."""

    type: str
    rows: int
    columns: int
    depth: int
    left: Matrix
    right: Matrix
    result: Matrix  # never transposed


def find_gemm(workload: Workload) -> Gemm | None:
    program = workload.program
    product = None if workload.dynamic or program.checks else find_product(program)
    if product is None or len(product.factors) != 2 or len(product.summed) != 1:
        return None
    terms, (depth,) = (*product.factors, product.result), product.summed
    (type, *others) = {program.tensors[term.tensor].type for term in terms}
    if others or type not in ("float32", "float64"):
        return None
    if any(len(term.letters) != 2 or len(set(term.letters)) != 2 for term in terms):
        return None
    if any(stage.body.type != type for stage in program.stages):
        return None
    for row, column in permutations(product.result.letters):
        left, right = sorted(product.factors, key=lambda term: column in term.letters)
        sides = (left, row + depth), (right, depth + column), (product.result, row + column)
        match [_matrix(workload, term, letters) for term, letters in sides]:
            case [(a, rows, inner), (b, _, columns), (c, _, _)] if not c.is_transposed:
                return Gemm(type, rows, columns, inner, a, b, c)
    return None


def _matrix(
    workload: Workload, term: LabelledTensor, letters: str
) -> tuple[Matrix, int, int] | None:
    """With its rows and columns, which run along these two letters."""
    if set(letters) != set(term.letters):
        return None
    tensor = workload.program.tensors[term.tensor]
    axes = [
        axis for axis in zip(tensor.shape, workload.strides_of(tensor), strict=True) if axis[0] != 1
    ]
    (rows, down), (columns, along) = axes if letters == term.letters else axes[::-1]
    if not rows * columns or max(rows, columns, down, along) > LARGEST:
        return None
    if along == 1 and down >= columns:
        return Matrix(tensor.name, False, down), rows, columns
    return (
        (Matrix(tensor.name, True, along), rows, columns) if down == 1 and along >= rows else None
    )
