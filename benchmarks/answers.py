"""A case's inputs with their right answer, which NumPy computes in 64 bits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.cases import Array, Case
from benchmarks.peers import functions

# Of the largest element. Any order of summing passes; a missing term of a long sum does not.
TOLERANCE_IN_EPSILONS = 1000


@dataclass(frozen=True)
class Answer:
    inputs: list[Array]
    outputs: list[Array]
    nan_count: int  # of outputs that are NaN once `poison` has changed the inputs

    def mismatch(self, results: Sequence[Array]) -> str | None:
        for actual, expected in zip(results, self.outputs, strict=True):
            if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
                return f"gave {actual.dtype}{list(actual.shape)}"
            if not actual.flags.c_contiguous:
                return "gave a view in another order"
            if expected.dtype.kind == "f":
                largest = np.abs(expected).max(where=np.isfinite(expected), initial=0)
                allowed = TOLERANCE_IN_EPSILONS * np.finfo(expected.dtype).eps * largest
                right = np.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)
            else:
                right = actual == expected
            if not right.all():
                return f"{right.size - np.count_nonzero(right)} of {right.size} elements are wrong"
        return None


def poison(inputs: Sequence[Array]) -> None:
    """Put one NaN well inside the first float array, to see whether a contender passes it on."""
    if floats := [array for array in inputs if array.dtype.kind == "f" and array.ndim]:
        floats[0][tuple(extent // 3 for extent in floats[0].shape)] = np.nan


def count_nans(results: Sequence[Array]) -> int:
    return sum(int(np.count_nonzero(np.isnan(result))) for result in results)


def work_out(case: Case) -> Answer:
    reference = functions("numpy", case).get(case.operation)
    if reference is None:
        beside = case.file.with_name("with_numpy.py")
        raise SystemExit(f"{case.file} has no reference: define {case.operation}() in {beside}")
    rng = np.random.default_rng(0)
    inputs = [operand.random(rng) for operand in case.inputs]
    wide_inputs = [array.astype(_wide(array.dtype.name)) for array in inputs]
    wide_outputs = [np.empty(each.shape, _wide(each.dtype)) for each in case.outputs]
    reference(*wide_inputs, *wide_outputs)
    outputs = [
        array.astype(operand.dtype)
        for array, operand in zip(wide_outputs, case.outputs, strict=True)
    ]
    poison(wide_inputs)
    with np.errstate(invalid="ignore"):
        reference(*wide_inputs, *wide_outputs)
    return Answer(inputs, outputs, count_nans(wide_outputs))


def _wide(dtype: str) -> str:
    return "float64" if dtype.startswith("float") else dtype  # integers must wrap as they are
