"""The default cuts a program where fusion would cost more than it saves."""

import numpy as np
from numpy.testing import assert_array_equal

from space.rules.cuts import cut
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.parts import parts_of
from tests.kernels import AVX2, config, formula, run

PERCEPTRON = """
H[i, j] = max(sum(X[i, k] * U[k, j] for k in range(N)), 0)
Y[i, j] = sum(H[i, k] * V[k, j] for k in range(N)) + X[i, j]
"""
TYPES = {"X": "float32[M, N]", "U": "float32[N, N]", "V": "float32[N, N]"}, {"Y": "float32[M, N]"}


def lengths(workload):
    return [len(span) for span in cut(workload, AVX2)]


def test_products_with_large_weights_run_alone_with_their_epilogues():
    for rows in (8, 2000):
        assert lengths(formula(PERCEPTRON, *TYPES, M=rows, N=512)) == [2, 2]


def test_a_product_that_needs_blocks_of_terms_leaves_its_epilogue():
    for rows, width in ((1, 512), (2000, 2048)):
        assert lengths(formula(PERCEPTRON, *TYPES, M=rows, N=width)) == [1, 1, 1, 1]


def test_products_whose_weights_stay_in_cache_fuse():
    assert lengths(formula(PERCEPTRON, *TYPES, M=20_000, N=64)) == [4]
    assert len(lengths(config("attention"))) == 1


def test_the_other_choice_is_always_a_space():
    assert "alone" in generate_spaces(formula(PERCEPTRON, *TYPES, M=20_000, N=64), AVX2)
    assert "fused" in generate_spaces(formula(PERCEPTRON, *TYPES, M=2000, N=1024), AVX2)


def test_a_product_waits_for_the_operand_that_all_its_rows_read():
    compute = """
    R[i, j] = sum(X[i, k] * W[k, j] for k in range(N))
    Y[k, j] = sum(X[i, k] * R[i, j] for i in range(M))
    """
    inputs = {"X": "float32[M, N]", "W": "float32[N, 64]"}
    assert lengths(formula(compute, inputs, {"Y": "float32[N, 64]"}, M=4000, N=500)) == [1, 1]


def test_weights_that_are_widened_stay_with_their_product():
    compute = PERCEPTRON.replace("V[k, j]", "W[k, j]").replace("Y[", "W[k, j] = V[k, j] * s\nY[")
    inputs = TYPES[0] | {"V": "int8[N, N]", "s": "float32"}
    assert lengths(formula(compute, inputs, TYPES[1], M=4, N=512)) == [2, 3]


def test_products_that_go_over_one_matrix_share_their_pass():
    compute = """
    T[i] = sum(A[i, j] * X[j] for j in range(N))
    Y[j] = sum(A[i, j] * T[i] for i in range(N))
    """
    inputs = {"A": "float32[N, N]", "X": "float32[N]"}
    assert lengths(formula(compute, inputs, {"Y": "float32[N]"}, N=2000)) == [2]


def test_a_thousand_like_stages_make_a_few_distinct_parts():
    lines = "\n".join(f"T{n + 1}[i] = T{n}[i] + {n % 2}" for n in range(1000))
    workload = formula(lines, {"T0": "int32[9]"}, {"T1000": "int32[9]"})
    schedule = default_schedule(workload, AVX2)
    assert sum(part.like is None for part in parts_of(workload, schedule)) <= 3
    assert_array_equal(run(workload, schedule, np.zeros(9, np.int32)), [500] * 9)


def test_large_products_in_a_time_loop_share_no_loops():
    compute = """
    for t in range(4):
        H[i, j] = sum(X[i, k] * U[k, j] for k in range(N))
        G[i, j] = sum(H[i, k] * V[k, j] for k in range(N))
        X[i, j] = G[i, j] + 1
    """
    workload = formula(compute, TYPES[0], {"X": "float32[M, N]"}, M=256, N=1024)
    schedule = default_schedule(workload, AVX2)
    assert "compute_at(H" not in schedule and "tile_time" not in schedule


def test_the_longest_time_loop_gets_a_part_to_itself():
    compute = "X[i] += 2\nX[i] *= 3\nfor t in range(2):\n" + "    X[i] += 1\n" * 200 + "X[i] *= 2"
    workload = formula(compute, {"X": "int32[9]"}, {"X": "int32[9]"})
    assert lengths(workload)[-2:] == [200, 1]


def test_no_hole_takes_the_name_of_a_tensor_in_another_part():
    compute = "rows[i, j] = sum(X[i, k] * U[k, j] for k in range(N)) + V[i, j]"
    workload = formula(compute, TYPES[0], {"rows": "float32[M, N]"}, M=64, N=1024)
    first, _ = parts_of(workload, default_schedule(workload, AVX2))
    ones = [np.ones(each.shape, "f") for each in map(first.workload.program.tensors.get, "XU")]
    assert_array_equal(run(first.workload, first.schedule, *ones), 1024)
