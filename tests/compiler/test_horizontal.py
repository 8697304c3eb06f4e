"""Reductions across lanes, which a tile's rows do together."""

import numpy as np
import pytest

from autotune.compiler.listings import listing
from tests.kernels import config, formula, run, under_linux, whole_numbers

REDUCTIONS = {"sum": np.sum, "max": np.max, "min": np.min}


def by_rows(name, dtype, **sizes):
    text = f"Y[i] = {name}(X[i, j] for j in range(N))"
    return formula(text, {"X": f"{dtype}[M, N]"}, {"Y": f"{dtype}[M]"}, **sizes)


def tile(rows, lanes):
    return f"""io, ii = split(i, {rows})\njo, ji = split(j, {lanes})\nreorder(io, jo, ii, ji)
cache_write(Y, at=io)\nvectorize(ji)\nunroll(ii)"""


@pytest.mark.parametrize(("rows", "lanes"), [(1, 16), (2, 3), (4, 32), (7, 8), (16, 2), (17, 4)])
@pytest.mark.parametrize(
    ("name", "dtype"), [("sum", "float64"), ("max", "float32"), ("min", "int8")]
)
def test_each_row_gets_its_own_result(name, dtype, rows, lanes):
    workload = by_rows(name, dtype, M=37, N=35)
    x = np.random.default_rng(0).integers(-120, 120, (37, 35)).astype(dtype)
    np.testing.assert_array_equal(run(workload, tile(rows, lanes), x), REDUCTIONS[name](x, axis=1))


@pytest.mark.parametrize("name", ["max", "min"])
def test_a_nan_in_any_lane_reaches_its_own_row_alone(name):
    workload = by_rows(name, "float32", M=140, N=70)
    (x,) = whole_numbers(workload)
    x[::2][np.diag_indices(70)] = np.nan
    np.testing.assert_array_equal(run(workload, tile(4, 32), x), REDUCTIONS[name](x, axis=1))


@pytest.mark.parametrize("cpu", ["haswell", "x86-64-v4"])
def test_rows_end_with_no_scalar_addition(cpu):
    text = listing(by_rows("sum", "float32", M=64, N=256), tile(4, 32), under_linux(cpu), "asm")
    assert "vaddps" in text and "vaddss" not in text


@pytest.mark.parametrize(("cpu", "lanes"), [("haswell", 8), ("x86-64-v4", 32)])
def test_a_tile_that_ends_in_half_a_vector_stays_in_registers(cpu, lanes):
    half = 2 if cpu == "haswell" else 4
    workload = config("gemm_f64", M=60, N=2 * lanes - half, K=60)
    schedule = f"""mo, mi = split(m, 6)\nno, ni = split(n, {lanes})\nko, ki = split(k, 2)
reorder(mo, no, ko, ki, mi, ni)\ncache_read(B)\nvectorize(ni)\nunroll(mi)\nunroll(ki)"""
    assert "Spill" not in listing(workload, schedule, under_linux(cpu), "asm")


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize(("rows", "lanes"), [(4, 8), (6, 32), (13, 5)])
def test_a_tile_across_the_result_is_transposed_and_not_stored_lane_by_lane(rows, lanes, resume):
    workload = config("gemm", M=37, N=29, K=10)
    schedule = f"""mo, mi = split(m, {lanes})\nno, ni = split(n, {rows})\nko, ki = split(k, 6)
reorder(ko, mo, no, ki, ni, mi)
cache_write(C, at=no, resume={resume})\nvectorize(mi)\nunroll(ni)"""
    a, b = whole_numbers(workload)
    np.testing.assert_array_equal(run(workload, schedule, a, b), a @ b)
    assert f"for ni in vector({rows})" in listing(
        workload, schedule, under_linux("haswell"), "lower"
    )
