from dataclasses import replace

import pytest

from autotune.compiler.target import host_cpu
from autotune.measure.slices import slice_of
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from space.frontend.formula.definition import Definition

CPU = replace(host_cpu(), l2=1 << 20, l3=32 << 20)


@pytest.fixture
def sliced(configs):
    def cut(name, call_s, strides=None, **sizes):
        definition = read_kernel_file(configs / f"{name}.toml").definition
        whole = row_major_workload(definition, sizes, 2)
        whole = replace(whole, strides={**whole.strides, **(strides or {})})
        return slice_of(definition, whole, CPU, call_s)

    return cut


def test_a_product_keeps_its_reduction_and_loses_rows_and_columns_alike(sliced):
    sizes = sliced("gemm", 0.15, M=3000, N=3000, K=3000).sizes
    assert sizes["K"] == 3000 and 400 < sizes["M"] <= sizes["N"] < 1500
    assert sizes["N"] % 16 == 3000 % 16


def test_rows_that_compete_for_the_same_sets_of_a_cache_still_do(sliced):
    assert sliced("gemm", 0.2, M=4096, N=4096, K=4096).sizes["N"] % 1024 == 0


def test_a_transposed_operand_stays_transposed(sliced):
    part = sliced("gemm", 0.15, {"A": (1, 3000)}, M=3000, N=3000, K=3000)
    assert part.strides["A"] == (1, part.sizes["M"])


def test_a_stream_has_fewer_rows_that_are_as_long_and_stays_beyond_the_cores_caches(sliced):
    sizes = sliced("softmax", 5, M=100_000, N=1000).sizes
    assert sizes["N"] == 1000 and 16 << 20 <= 8 * sizes["M"] * 1000 < 32 << 20


def test_a_lone_reduction_is_cut_since_nothing_else_can_be(sliced):
    assert sliced("total", 0.2, N=1 << 30).sizes["N"] <= (1 << 30) / 3


def test_short_calls_and_arrays_that_fit_a_cache_are_timed_whole(sliced):
    assert sliced("gemm", 0.02, M=3000, N=3000, K=3000) is None
    assert sliced("gemm", 1, M=300, N=300, K=300) is None


def test_a_time_loop_has_fewer_steps_over_the_same_arrays():
    vector = {"U": "float32[N]"}
    compute = "for t in range(T):\n    U[i] = U[i] / 2 + 1"
    definition = Definition.parse(compute, vector, vector)
    whole = row_major_workload(definition, {"N": 1 << 24, "T": 1000}, 1)
    sizes = slice_of(definition, whole, CPU, 0.2).sizes
    assert sizes["N"] == 1 << 24 and sizes["T"] <= 75
