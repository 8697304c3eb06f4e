"""What each rewrite matches, what it refuses, and the values that it gives."""

from fractions import Fraction

import numpy as np
import pytest

from space.errors import ScheduleError
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import ranged
from space.lower.apply import apply_schedule
from space.reference.reference import reference
from space.schedule.rewrites.winograd import MOST_POINTS, matrices
from tests.kernels import config, fastmath, formula, run, whole_numbers

CONV = config("conv_nhwc", H=5, W=7, C=3, O=4)
GEMM = config("gemm", M=5, N=7, K=9)


def square(line, **inputs):
    inputs = {name: f"float32[{dims}]" for name, dims in (inputs or {"A": "9, 9"}).items()}
    return formula(line, inputs, {"Y": "float32[9, 9]"})


def test_winograds_matrices_convolve_exactly():
    for taps in range(2, MOST_POINTS):
        for tile in range(2, MOST_POINTS + 2 - taps):
            result, weights, data = (np.array(m, object) for m in matrices(tile, taps))
            f, x = (
                [Fraction(k + 2) ** n for k in range(m)] for n, m in ((2, taps), (5, len(data)))
            )
            wanted = [sum(x[i + r] * f[r] for r in range(taps)) for i in range(tile)]
            assert list(result @ ((weights @ f) * (data @ x))) == wanted


@pytest.mark.parametrize(
    ("workload", "step"),
    [
        (CONV, "winograd(Y, r, s, tile=2)"),
        (CONV, "factorize(Y, c, s)"),
        (GEMM, "strassen(C, m, n, k)"),
    ],
)
def test_a_rewrite_needs_fastmath_and_is_exact_where_nothing_rounds(workload, step):
    with pytest.raises(ScheduleError, match="fastmath=True"):
        apply_schedule(workload, step)
    inputs = whole_numbers(workload)
    assert (run(fastmath(workload), step, *inputs) == run(workload, "", *inputs)).all()


@pytest.mark.parametrize(
    ("workload", "schedule", "reason"),
    [
        (CONV, "winograd(Y, r, s, tile=5)", "together are at most 7"),
        (CONV, "winograd(Y, c)", "No factor of Y slides along c"),
        (CONV, "winograd(Y, x)", "x is not a reduction loop of Y"),
        (CONV, "unroll(r)\nwinograd(Y, r)", "Y is scheduled already"),
        (CONV, "strassen(Y, y, x, c)", "not a product of an operand"),
        (GEMM, "factorize(C, k)", "Every factor of C uses"),
        (GEMM, "reciprocal(C)", "no divisor"),
        (GEMM, "symmetric(C, m, n)", "not two loops of one length"),
        (GEMM, "triangle(C)", "All of C is stored"),
        (config("gemm", M=5, N=5), "symmetric(C, m, n)", "may change"),
        (config("gemm_int8"), "strassen(C, m, n, k)", "not a sum of floats"),
        (config("gemm", K=0), "strassen(C, m, n, k)", "can be empty"),
        # Row 0 has no terms, and 0 / 0 would be NaN.
        (square("Y[i, j] = sum(A[k, j] / i for k in range(i))"), "factorize(Y, k)", "leaves terms"),
        (
            square("Y[i, j] = sum(A[k, m] * A[k - m, j] for k in range(9) for m in range(k + 1))"),
            "factorize(Y, m)",
            "leaves terms",
        ),
        (
            square("Y[i, j] = sum(A[i, k] * A[k, j] for k in range(9)) if j <= i else 0"),
            "triangle(Y.sum)\nstrassen(Y.sum, Y.sum.i, Y.sum.j, k)",
            "scheduled already",
        ),
        (square("Y[i, j] = floor(A[i, j] / 3)"), "reciprocal(Y)", "no divisor"),
        (square("Y[i, j] = A[i, j] / 1e-40"), "reciprocal(Y)", "no divisor"),
        (square("Y[i, j] = A[i, j] / A[i - 1, 0] if i > 0 else 0"), "reciprocal(Y)", "no divisor"),
        (
            square("T[i, j] = exp(A[i, j])\nY[i, j] = T[i, j] if j <= i else T[i, j] * 2"),
            "triangle(T)",
            "guards all reads",
        ),
    ],
)
def test_a_stage_of_another_form_is_refused_with_the_reason(workload, schedule, reason):
    with pytest.raises(ScheduleError, match=reason):
        apply_schedule(fastmath(workload), schedule)


def test_a_range_that_holds_an_empty_sum_keeps_its_factor_inside():
    parts = "Y = sum(X[k] / N for k in range(N))", {"X": "float32[N]"}, {"Y": "float32"}
    definition, exact = Definition.parse(*parts, fastmath=True), fastmath(formula(*parts, N=9))
    apply_schedule(ranged(definition, exact, {"N": (1, 99)}), "factorize(Y, k)")
    with pytest.raises(ScheduleError, match="can be empty"):
        apply_schedule(ranged(definition, exact, {"N": (0, 99)}), "factorize(Y, k)")


def test_weights_in_a_gram_matrix_are_symmetric_only_with_fastmath():
    line = "Y[i, j] = sum(A[k, i] * W[k] * A[k, j] for k in range(9))"
    workload = square(line, A="9, 9", W="9")
    with pytest.raises(ScheduleError, match="may change"):
        apply_schedule(workload, "symmetric(Y, i, j)")
    a, w = whole_numbers(workload)
    assert (run(fastmath(workload), "symmetric(Y, i, j)", a, w) == (a.T * w) @ a).all()


def test_the_checker_allows_a_rewrites_error_and_not_one_wrong_term():
    workload = fastmath(config("conv_nhwc", H=8, W=8, C=64, O=4))
    image, weights = (np.where(x == 0, 1, x) for x in whole_numbers(workload))
    result = run(workload, "winograd(Y, r, s)", image, weights)
    inputs = {"X": image, "F": weights}
    bounds = reference(workload.program, inputs, exact=True)["Y"]
    assert bounds.mismatch(result) is None
    strict = config("conv_nhwc", H=8, W=8, C=64, O=4).program
    assert reference(strict, inputs, exact=True)["Y"].mismatch(result)
    result[0, 3, 3, 1] += 1
    assert "Y[0, 3, 3, 1]" in bounds.mismatch(result)


def test_a_sum_that_no_rewrite_matches_is_checked_as_strictly_with_fastmath():
    workload = fastmath(config("gemv", M=4, K=999))
    inputs = dict(zip(workload.program.inputs, whole_numbers(workload), strict=True))
    (output,) = reference(workload.program, inputs, exact=True).values()
    assert not output.bounds.loose.any()


def test_operations_count_a_triangle_as_a_triangle():
    product = "sum(A[i, k] * A[k, j] for k in range({}))"
    assert square(f"Y[i, j] = {product.format(9)}").operations == 2 * 9**3
    assert square(f"Y[i, j] = {product.format('i + 1')}").operations == 2 * 45 * 9
    assert square(f"Y[i, j] = {product.format(9)} if j <= i else 0").operations == 2 * 45 * 9 + 81
