"""A schedule in parts gives the results of the formula, and equal parts share their code."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune.compiler.listings import Listings
from autotune.compiler.target import target_cpu
from autotune.runtime.gemm import has_gemm
from space.errors import ScheduleError
from space.lower.scratch import shared_scratch
from space.reference.evaluate import evaluate
from space.schedule.holes import Space
from space.schedule.parts import distinct_parts, parts_of
from tests.kernels import formula, run, whole_numbers

LAYERS = """
H[i, j] = sum(X[i, k] * U[k, j] for k in range(N))
G[i, j] = sum(H[i, k] * V[k, j] for k in range(N))
Y[i, j] = G[i, j] + H[i, j]
"""
TYPES = {"X": "float32[M, N]", "U": "float32[N, N]", "V": "float32[N, N]"}, {"Y": "float32[M, N]"}
SHARED = "part(H)\nreorder(k, j)\nvectorize(j)\npart(G, like=H)\npart(Y)\nvectorize(j)"


def assert_right(workload, schedule):
    inputs = whole_numbers(workload)
    expected = evaluate(workload.program, dict(zip(workload.program.inputs, inputs, strict=True)))
    assert_array_equal(run(workload, schedule, *inputs), expected["Y"])


def test_a_part_that_is_like_another_runs_its_code_on_its_own_tensors():
    workload = formula(LAYERS, *TYPES, M=5, N=19)
    assert_right(workload, SHARED)
    listings = Listings(workload, SHARED, target_cpu())
    assert "# part(G) runs the code of part(H)" in listings.text("loops")
    assert listings.text("llvm_optimized").count("define internal i32 @part") == 3  # and `parts`


def test_parts_serve_every_size_of_a_range_and_any_strides():
    inputs, outputs = TYPES
    kernel = autotune.define(LAYERS, inputs=inputs, outputs=outputs, dynamic=["M"])
    kernel, rng = kernel.with_schedule(SHARED), np.random.default_rng(0)
    for rows in (17, 40):
        x, u, v = (rng.integers(-3, 4, (n, 9)).astype("float32") for n in (rows, 9, 9))
        assert_array_equal(kernel(x, u, v), x @ u @ v + x @ u)
        assert kernel.plan(x, u, v).dynamic == ("M",)
    with pytest.raises(autotune.Error, match="differs from the part at H"):
        kernel(x, u, v.T)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("vectorize(Y.j)\npart(H, Y)", "line 1: .*\n.*every step stands under a `part`"),
        ("part(G, Y)", "runs from H on"),
        ("part(H, G)", "from Y on are in no part"),
        ("part(H, Y)\npart(Y)", "already in a part"),
        ("part(H, Z)", "There is no stage Z"),
        ("part()", r"Write part\(first, last\)"),
        ("part(H)\npart(G, like=Y)\npart(Y)", "No earlier part starts at Y"),
        ("part(H)\npart(G)\npart(Y, like=H)", "differs from the part at H"),
        ("part(H)\npart(G, like=H)\nunroll(j)\npart(Y)", "nothing more of its own"),
        ("part(H)\npart(G, Y, library=True)", "BLAS takes only"),
        ("part(H)\n\npart(G, Y)\nunroll(Y.j)\nunroll(H.j)", r"line 5: unroll\(H.j\)\nThere is no"),
        ("part(H)\npart(G)\ninline(G)\npart(Y)", "line 3: .*\nG is an output"),
    ],
)
def test_a_fault_in_parts_is_told_with_its_line(schedule, message):
    with pytest.raises(ScheduleError, match=message):
        run(formula(LAYERS, *TYPES, M=3, N=4), schedule)


def test_the_time_loop_lies_in_one_part():
    compute = "for t in range(3):\n    T[i] = Y[i] + 1\n    Y[i] = 2 * T[i]"
    workload = formula(compute, {"Y": "int32[4]"}, {"Y": "int32[4]"})
    with pytest.raises(ScheduleError, match="has to lie in one part"):
        parts_of(workload, "part(T)\npart(Y)")


def test_constants_that_compare_equal_do_not_make_parts_equal():
    compute = "T[i] = X[i] * 0.0\nY[i] = T[i] * -0.0"
    workload = formula(compute, {"X": "float32[4]"}, {"Y": "float32[4]"})
    assert [part.like for part in distinct_parts(workload, [range(1), range(1, 2)])] == [None, None]


def test_a_failed_check_in_a_part_names_its_own_line():
    kernel = autotune.define(
        "A[i] = X[I[i]]\nY[i] = A[i] + X[J[i]]",
        inputs={"X": "int32[N]", "I": "int32[N]", "J": "int32[N]"},
        outputs={"Y": "int32[N]"},
    ).with_schedule("part(A.check)\npart(Y.check)\npart(A, Y)")
    x = np.arange(4, dtype="int32")
    assert_array_equal(kernel(x, x, x), 2 * x)
    with pytest.raises(autotune.BoundsError) as caught:
        kernel(x, x, x + 1)
    assert caught.value.line == 2


def test_a_tensor_that_is_no_longer_read_leaves_its_place_to_the_next():
    lines = "\n".join(f"T{n + 1}[i] = T{n}[i] + 1" for n in range(20))
    workload = formula(lines, {"T0": "int32[1000]"}, {"T20": "int32[1000]"})
    parts = distinct_parts(workload, [range(n, n + 1) for n in range(20)])
    assert shared_scratch(workload, parts)[1].const < 3 * 4000


def test_a_hole_that_a_part_names_ends_with_it():
    space = Space.parse("n = 2\npart(A)\nrows = choice(4, 8)\nf(rows, n)\npart(B)\nf(rows, n)")
    assert space.guess == "part(A)\nf(4, 2)\npart(B)\nf(rows, 2)"


@pytest.mark.parametrize("allowed", ["0", "1"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_goes_to_blas_in_any_layout(monkeypatch, allowed, dtype):
    monkeypatch.setenv("AUTOTUNE_LIBRARY", allowed)
    if allowed == "1" and not has_gemm():
        pytest.skip("NumPy's BLAS cannot be called from machine code")
    compute = "H[j, i] = sum(A[i, k] * B[k, j] for k in range(K))\nY[i, j] = H[j, i] + 1"
    kernel = autotune.define(
        compute,
        inputs={"A": f"{dtype}[M, K]", "B": f"{dtype}[K, N]"},
        outputs={"Y": f"{dtype}[M, N]"},
        dynamic=False,
    ).with_schedule("part(H, library=True)\npart(Y)")
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((5, 11), (7, 3)))
    for left, right in ((a[:, :7], b), (np.asfortranarray(a[:, :7]), np.asfortranarray(b))):
        assert_array_equal(kernel(left, right), left @ right + 1)
    taken = "BLAS: yes, for H" in str(kernel.explain(left, right, measure=False))
    assert taken == (allowed == "1")


def test_blas_takes_no_matrix_without_a_contiguous_axis():
    workload = formula(LAYERS, *TYPES, M=3, N=4)
    workload = replace(workload, strides={**workload.strides, "U": (8, 2)})
    with pytest.raises(ScheduleError, match="BLAS takes only"):
        parts_of(workload, "part(H, library=True)\npart(G, Y)")
