import numpy as np
import pytest

from autotune.cli.numpy_product import numpy_product
from space.frontend.formula.definition import Definition
from space.reference.evaluate import evaluate


def numpy_call(compute, a, b, c):
    types = [f"float64[{', '.join('N' * rank)}]" if rank else "float64" for rank in (a, b, c)]
    inputs = {"A": types[0], "B": types[1]}
    program = Definition.parse(compute, inputs, {"C": types[2]}).program({"N": 3})
    rng = np.random.default_rng(0)
    arrays = {name: rng.random(program.tensors[name].shape) for name in "ABC"}
    expected = evaluate(program, {name: arrays[name] for name in "AB"})["C"]
    return numpy_product(program, arrays), arrays["C"], expected


@pytest.mark.parametrize(
    ("left", "term", "ranks", "is_matmul"),
    [
        ("C[m, n]", "A[m, k] * B[k, n]", (2, 2, 2), True),
        ("C[m, n]", "A[n, k] * B[k, m]", (2, 2, 2), True),
        ("C[b, m, n]", "A[b, m, k] * B[b, n, k]", (3, 3, 3), True),
        ("C[b, m, n]", "A[b, m, k] * B[k, n]", (3, 2, 3), True),
        ("C[m]", "A[m, k] * B[k]", (2, 1, 1), True),
        ("C", "A[k] * B[k]", (1, 1, 0), True),
        ("C[m]", "A[m, k] * B[m, k]", (2, 2, 1), True),
        ("C[m]", "A[m, k] * B[k] * B[m]", (2, 1, 1), False),
    ],
)
def test_a_sum_of_products_goes_to_matmul_where_it_can(left, term, ranks, is_matmul):
    call, out, expected = numpy_call(f"{left} = sum({term} for k in range(N))", *ranks)
    call()
    np.testing.assert_allclose(out, expected)
    assert (getattr(call, "func", None) is np.matmul) == is_matmul


@pytest.mark.parametrize(
    "right",
    [
        "max(A[m, k] * B[k] for k in range(N))",
        "sum(A[m, k] + B[k] for k in range(N))",
        "sum(A[m, k] * B[k] for k in range(N - 1))",
        "sum(A[m, k] * B[N - 1 - k] for k in range(N))",
    ],
)
def test_anything_else_has_no_numpy_call(right):
    assert numpy_call(f"C[m] = {right}", 2, 1, 1)[0] is None
