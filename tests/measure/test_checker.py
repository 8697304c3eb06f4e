from dataclasses import replace

import numpy as np
import pytest

from autotune.measure.cases import make_cases, unchecked_cases
from autotune.measure.checker import check
from autotune.measure.operands import Operands
from autotune.measure.outcome import Failure

GEMM = (
    "C[m, n] = sum(A[m, k] * B[k, n] for k in range(K))",
    {"A": "float32[M, K]", "B": "float32[K, N]"},
    {"C": "float32[M, N]"},
)


def faults(workload, kernel, operands=None):
    """The checker's complaints about a Python function that stands in for compiled code."""
    operands = operands or Operands(workload)

    def call():
        kernel(*(operand.array for operand in operands.values()))
        return 1.0

    outcomes = [check(call, operands, case) for case in make_cases(workload)]
    return [outcome.error for outcome in outcomes if isinstance(outcome, Failure)]


def test_an_earlier_output_does_not_hide_skipped_elements(workload_of):
    workload = workload_of(*GEMM, M=5, N=7, K=3)
    operands = Operands(workload)
    assert not faults(workload, np.matmul, operands)
    assert len(faults(workload, lambda a, b, c: np.matmul(a[:-1], b, c[:-1]), operands)) == 2


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_long_sum_passes_in_any_order_but_not_short_of_a_term(workload_of, order):
    def summing(terms):
        def kernel(a, b, c):
            c[...] = 0
            for k in terms:
                c += np.outer(a[:, k], b[k])

        return kernel

    workload = workload_of(*GEMM, M=8, N=8, K=4608)
    assert not faults(workload, summing(range(4608)[order]))
    assert "whole numbers" in faults(workload, summing(range(4608)[order][1:]))[0]


def test_a_write_past_the_end_or_between_elements_is_seen(workload_of):
    def overrunning(a, b, c):
        np.matmul(a, b, c)
        np.lib.stride_tricks.as_strided(c, (7,), (4,))[6] = 0

    dense = workload_of(*GEMM, M=2, N=3, K=2)
    sparse = replace(dense, strides={**dense.strides, "C": (8, 1)})
    assert "outside the array" in faults(dense, overrunning)[0]
    assert "between the elements" in faults(sparse, overrunning)[0]


def test_arrays_have_the_workloads_strides_and_numpys_usual_misalignment(workload_of):
    workload = workload_of(*GEMM, M=4, N=5, K=6)
    workload = replace(workload, strides={"A": (-12, 2), "B": (0, 1), "C": (1, 4)})
    operands = Operands(workload)
    assert [each.array.strides for each in operands.values()] == [(-48, 8), (0, 4), (4, 16)]
    assert operands["C"].array.ctypes.data % 64 == 16
    assert not faults(workload, np.matmul)


def test_an_argument_updated_in_place_is_restored_before_each_check(workload_of):
    vector = {"X": "float32[N]"}
    workload = workload_of("X[i] = X[i] + 1", vector, vector, N=9)
    assert not faults(workload, lambda x: np.add(x, 1, x))
    assert faults(workload, lambda x: None)


def test_inputs_move_to_where_the_formula_is_finite(workload_of):
    workload = workload_of(
        "Y[i] = log(X[i]) + sqrt(X[N - 1 - i])", {"X": "float32[N]"}, {"Y": "float32[N]"}, N=99
    )
    assert all((case.inputs["X"] > 0).all() for case in make_cases(workload))


def test_integers_are_drawn_from_their_whole_range(workload_of):
    workload = workload_of("Y[i] = X[i]", {"X": "int8[N]"}, {"Y": "int8[N]"}, N=5000)
    values = make_cases(workload)[-1].inputs["X"]
    assert (values.min(), values.max()) == (-128, 127)


def test_arrays_start_where_numpys_do_in_a_line_and_large_ones_in_a_page(workload_of):
    operands = Operands(workload_of(*GEMM, M=256, K=128, N=3))
    assert operands["A"].array.ctypes.data % 4096 == 16
    assert operands["B"].array.ctypes.data % 64 == 16
    assert all(len(guard) >= 4096 for each in operands.values() for guard in each.guards)


def test_a_sum_too_long_to_be_exact_on_the_usual_numbers_still_shows_a_dropped_term(workload_of):
    squares = "S = sum(X[i] * X[i] for i in range(N))"
    workload = workload_of(squares, {"X": "float32[N]"}, {"S": "float32"}, N=1 << 22)
    assert not faults(workload, lambda x, s: s.fill(np.sum(x * x)))
    assert faults(workload, lambda x, s: s.fill(np.sum(x[1:] * x[1:])))


def test_a_large_input_that_is_only_timed_is_one_row_and_an_overwrite_still_shows(workload_of):
    inputs = {"T": "float32[V, N]", "I": "int64[M]"}
    workload = workload_of("Y[i, j] = T[I[i], j]", inputs, {"Y": "float32[M, N]"}, V=999, N=64, M=5)
    [case], operands = unchecked_cases(workload, {}), Operands(workload)
    assert case.inputs["T"].shape == (64,) and case.inputs["I"].shape == (5,)
    table, indices, result = (operand.array for operand in operands.values())

    def call(stray):
        result[...] = table[indices]
        table[998, 63] += stray
        return 1.0

    assert check(lambda: call(0), operands, case) == 1.0
    assert "T was overwritten" in check(lambda: call(1), operands, case).error
