"""A stage that is computed in its reader's blocks is computed about once."""

import random
from math import prod

import pytest
from numpy.testing import assert_array_equal

from autotune.runtime.kernel_file import row_major_workload
from space.frontend.formula.definition import Definition
from space.lower.apply import place_schedule
from space.reference.evaluate import evaluate
from space.rules.spaces import default_schedule
from tests.kernels import AVX2, formula, run, whole_numbers
from tests.random_schedules import generated_schedule

CLAMPED = [
    "edge(U)[i - 1, j] + edge(U)[i + 2, j - 1] + U[i, j]",
    "U[max(0, i - 1), j] + U[min(N - 1, i + 1), j]",
]
SCATTERED = [
    "U[(i + 1) % N, j] + U[i, j] + U[i, (j - 1) % N]",
    "sum(U[(i + k) % N, j] for k in range(3))",
    "U[abs(i - 1), j] + U[i, j]",
    "U[i // 2, j // 2] + U[i, j]",
    "pad(U, 0)[i + N // 2, j] + U[i, j]",
    "U[min(i, 7), j] + U[i, j]",
]


def two_stages(reads, size):
    compute = f"U[i, j] = max(X[i, j] * k % 7 for k in range(5))\nY[i, j] = {reads}"
    tensors = [{name: "int32[N, N]"} for name in "XYU"]
    return row_major_workload(Definition.parse(compute, *tensors), {"N": size}, 2)


@pytest.mark.parametrize("reads", CLAMPED + SCATTERED)
def test_by_default_no_block_computes_all_of_its_producer(reads):
    workload = two_stages(reads, 2000)
    producer = place_schedule(workload, default_schedule(workload, AVX2), 32)[1][0]
    assert prod(loop.extent for loop in producer.path) < 3 * prod(
        producer.plan.stage.domain.values()
    )
    assert producer.plan.at or reads in SCATTERED


@pytest.mark.parametrize("reads", CLAMPED)
def test_clamped_reads_find_their_elements_in_the_box(reads):
    workload = two_stages(reads, 37)
    (x,) = whole_numbers(workload)
    tiles = "a, b = split(Y.i, 4)\nc, d = split(Y.j, 8)\nreorder(a, c, b, d)\ncompute_at(U, at=c)"
    for schedule in (tiles, generated_schedule(workload, AVX2, random.Random(0))):
        assert_array_equal(run(workload, schedule, x), evaluate(workload.program, {"X": x})["Y"])


@pytest.mark.parametrize("index", ["abs(i - k)", "min(i // 2 + i // 3 + k, N - 1)"])
@pytest.mark.parametrize("end", ["Y[i] = U30[i]", "Y[i] = sum(U30[k] for k in range(N))"])
def test_indices_do_not_double_along_a_chain_of_stages(index, end):
    lines = [f"U{n + 1}[i] = sum(U{n}[{index}] for k in range(2))" for n in range(30)]
    types = [{name: "float32[N]"} for name in ("U0", "Y")]
    workload = formula("\n".join([*lines, end]), *types, threads=2, N=100_000)
    stages = place_schedule(workload, default_schedule(workload, AVX2), 32)[1]
    assert max(len(str(stage.region.starts)) for stage in stages) < 1000


@pytest.mark.parametrize("value", ["X[j] * 2", "i + j"])
def test_a_copy_computes_a_source_that_is_inlined(value):
    compute = f"U[i, j] = {value}\nY[i, j] = U[j, i] + X[i]"
    workload = formula(compute, {"X": "int32[9]"}, {"Y": "int32[9, 9]"})
    (x,) = whole_numbers(workload)
    expected = evaluate(workload.program, {"X": x})["Y"]
    assert_array_equal(run(workload, "cache_read(U)\ninline(U)", x), expected)


def test_a_copy_of_an_empty_tensor_reads_no_edge():
    compute = "Y[i] = sum(edge(X)[i + k] for k in range(N))"
    workload = formula(compute, {"X": "int32[N]"}, {"Y": "int32[9]"}, N=0)
    assert place_schedule(workload, "Copy = cache_read(X)", 32)[0].tensors["Copy"].shape == (0,)
