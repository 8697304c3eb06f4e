"""The defaults that follow from the caches and from the width of a vector."""

import re
from dataclasses import replace

import numpy as np
import pytest

from autotune.compiler.target import target_cpu
from space.rules.spaces import default_schedule
from tests.kernels import AVX2, config, formula, run, whole_numbers

AVX512 = replace(AVX2, name="skylake-avx512", features=AVX2.features | {"avx512f", "avx512bw"})


@pytest.mark.parametrize(("columns", "copies"), [(1024, True), (1000, False), (8, False)])
def test_a_transpose_copies_a_block_whose_rows_fall_into_few_cache_sets(columns, copies):
    schedule = default_schedule(config("transpose", M=500, N=columns), AVX2)
    assert ("cache_read(X" in schedule) == copies


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("rows", "columns"), [(300, 1024), (301, 130)])
def test_a_scaled_transpose_is_right_in_its_blocks(rows, columns, threads):
    inputs, outputs = {"X": "float32[M, N]", "S": "float32[M]"}, {"Y": "float32[N, M]"}
    workload = formula("Y[i, j] = X[j, i] * S[j]", inputs, outputs, threads, M=rows, N=columns)
    x, scales = whole_numbers(workload)
    actual = run(workload, default_schedule(workload, target_cpu()), x, scales)
    np.testing.assert_array_equal(actual, x.T * scales)


def test_a_row_that_many_rows_share_is_aligned_where_every_load_would_straddle_lines():
    assert "cache_read(X)" in default_schedule(config("gemv"), AVX512)
    assert "cache_read" not in default_schedule(config("gemv"), AVX2)
    assert "cache_read" not in default_schedule(config("gemv", M=8), AVX512)


def test_the_second_pass_over_a_block_of_rows_fetches_the_next_block():
    assert "prefetch(X, at=E_jo, ahead=1, of=Y_ib)" in default_schedule(config("softmax"), AVX2)
    assert "prefetch" not in default_schedule(config("softmax", M=64), AVX2)


def test_a_product_of_some_microseconds_uses_its_threads():
    assert "parallel" in default_schedule(config("gemm", threads=2), AVX512)
    assert "parallel" not in default_schedule(config("gemm", threads=2, M=16, N=16), AVX512)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("finish", ["{}", "max({} + i, 0)"])
def test_dot_products_of_a_few_rows_with_many_share_their_loads(finish, threads):
    text = "C[i, j] = " + finish.format("sum(A[i, k] * B[j, k] for k in range(K))")
    inputs, outputs = {"A": "float32[M, K]", "B": "float32[N, K]"}, {"C": "float32[M, N]"}
    workload = formula(text, inputs, outputs, threads, M=5, N=103, K=601)
    schedule, (a, b) = default_schedule(workload, AVX512), whole_numbers(workload)
    assert "vectorize(ki)" in schedule and schedule.count("unroll") >= 2
    expected = a @ b.T if finish == "{}" else np.maximum(a @ b.T + np.arange(5)[:, None], 0)
    np.testing.assert_array_equal(run(workload, schedule, a, b), expected)


@pytest.mark.parametrize("length", [2, 3, 6, 7])
def test_vectors_run_on_across_the_short_rows_of_a_softmax(length):
    workload = config("softmax", threads=2, M=4099, N=length)
    schedule, (x,) = default_schedule(workload, AVX2), whole_numbers(workload)
    assert re.search(r"fuse\(Y_ii, Y.j\)", schedule)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(run(workload, schedule, x), expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_epilogue_writes_along_the_result_though_the_sums_lie_across_it(dtype):
    text = "C[i, j] = max(sum(A[i, k] * B[j, k] for k in range(K)) + G[j], 0)"
    inputs = {"A": f"{dtype}[M, K]", "B": f"{dtype}[N, K]", "G": f"{dtype}[N]"}
    workload = formula(text, inputs, {"C": f"{dtype}[M, N]"}, M=31, N=301, K=700)
    schedule, (a, b, g) = default_schedule(workload, AVX512), whole_numbers(workload)
    assert "vectorize(C.sum.i)" in schedule and "vectorize(C_ji)" in schedule
    np.testing.assert_array_equal(run(workload, schedule, a, b, g), np.maximum(a @ b.T + g, 0))
