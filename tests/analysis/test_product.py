import pytest

from space.analysis.product import find_product
from tests.kernels import formula

SQUARE = "float32[N, N]"
SUM = "sum(A[m, k] * B[k, n] for k in range(N))"


def subscripts(compute, c=SQUARE):
    inputs = {"A": SQUARE, "B": SQUARE} | ({"C": c} if "+ C[" in compute else {})
    if product := find_product(formula(compute, inputs, {"C": c}, N=3).program):
        return f"{','.join(term.letters for term in product.factors)}->{product.result.letters}"


@pytest.mark.parametrize(
    "compute",
    [
        f"C[m, n] = {SUM}",
        f"C[m, n] = 0 + 1 * {SUM}",
        f"T[m, n] = {SUM}\nC[i, j] = T[i, j]",
        "T[m, k, n] = A[m, k] * B[k, n]\nC[m, n] = sum(T[m, k, n] for k in range(N))",
        "T[n, k] = B[k, n]\nC[m, n] = sum(A[m, k] * T[n, k] for k in range(N))",
    ],
)
def test_a_product_is_found_however_it_was_written(compute):
    assert subscripts(compute) == "ac,cb->ab"


def test_a_transposed_result_is_followed():
    assert subscripts(f"T[m, n] = {SUM}\nC[i, j] = T[j, i]") == "ac,cb->ba"


@pytest.mark.parametrize(
    "compute",
    [
        f"C[m, n] = 2 * {SUM}",
        f"C[m, n] = {SUM} + C[m, n]",
        f"C[m, n] = {SUM} * A[m, n]",
        f"T[m, n] = {SUM}\nC[i, j] = T[i, i]",
        f"T[m, n] = {SUM}\nC[i, j] = T[i, N - 1 - j]",
        "C[m, n] = sum(A[m, k] * B[k, m] for k in range(N))",
        "C[m, n] = sum(A[m, k] * pad(B, 0)[k + 1, n] for k in range(N))",
        "C[m, n] = sum(A[m, k] * B[0, n] for k in range(N))",
        "C[m, n] = sum(A[m, k] * float32(int32(B[k, n])) for k in range(N))",
    ],
)
def test_anything_more_or_less_is_no_product(compute):
    assert subscripts(compute) is None
