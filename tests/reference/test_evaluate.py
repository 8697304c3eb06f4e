import tracemalloc

import numpy as np
import pytest
from numpy import inf, nan

from space.frontend.formula.definition import Definition
from space.reference.evaluate import evaluate

F, I8, U8, I32, I64, U64 = np.float32, np.int8, np.uint8, np.int32, np.int64, np.uint64


def run(compute, output, **arrays):
    inputs = {name: f"{array.dtype}{list(array.shape)}" for name, array in arrays.items()}
    return evaluate(Definition.parse(compute, inputs, {"Y": output}).program({}), arrays)["Y"]


@pytest.mark.parametrize(
    ("value", "a", "b", "expected"),
    [
        ("int16(A + B)", U8(200), U8(200), 144),
        ("A + B", U8(200), I8(100), 300),
        ("A / B", I32(7), I32(2), 3.5),
        ("A // B * 10 + A % B", I32(-7), I32(2), -39),
        ("A // B", I32(5), I32(0), 0),
        ("A // B", I32(-(2**31)), I32(-1), -(2**31)),
        ("A + B", np.True_, np.True_, 1),
        ("(not A) + (not B)", F(0), F(0), 2),
        ("A * 0.1 + B", F(1), F(0), float(F(0.1))),
        ("A or B", I32(0), I32(5), 5),
        ("-1 < A < 300", U8(255), U8(0), 1),
        ("A / 300", U8(150), U8(0), 0.5),
        ("A < B", I64(2**63 - 1), U64(2**63), 1),
        ("A == B", I64(-1), U64(2**64 - 1), 0),
        ("A << B", I32(1), I32(40), 0),
        ("max(A, B)", F(1), F(nan), nan),
        ("1 / (1 + exp(-A))", F(-200), F(0), 0),
        ("A ** -2", F(2.0**70), F(0), 2.0**-140),
        ("sum(A for k in range(3))", U8(200), U8(0), 600),
        ("sum(k for k in range(10, 0, -3) if k != A)", I8(4), I8(0), 18),
    ],
)
def test_a_formula_means_what_numpy_scalars_compute(value, a, b, expected):
    np.testing.assert_equal(run(f"Y = {value}", "float64", A=a, B=b), expected)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("X[(i - 3) % 4]", [2, 3, 4, 1]),
        ("X[abs(i - 1)]", [2, 1, 2, 3]),
        ("X[i - 1] if i > 0 else 0", [0, 1, 2, 3]),
        ("0 if i == 0 or i == 3 else X[i - 1] + X[i + 1]", [0, 4, 6, 0]),
        ("X[i - 1] + X[i + 1] if (i > 0) & (i < 3) else 0", [0, 4, 6, 0]),
        ("i > 0 and X[i - 1] > 1", [0, 0, 1, 1]),
        ("max(X[k] for k in range(i)) if i else -inf", [-inf, 1, 2, 3]),
        ("pad(X, -inf)[i + 2]", [3, 4, -inf, -inf]),
        ("pad(X, X[0])[i + 2]", [3, 4, 1, 1]),
        ("edge(X)[i + 2]", [3, 4, 4, 4]),
        ("prod(X[k] for k in range(i))", [1, 1, 2, 6]),
        ("argmax(X[k] for k in range(i, 4))", [3, 2, 1, 0]),
        ("uint8(X[i]) // (100 * i + 1)", [1, 0, 0, 0]),
    ],
)
def test_indices_borders_and_guards(value, expected):
    np.testing.assert_equal(run(f"Y[i] = {value}", "float32[4]", X=F([1, 2, 3, 4])), expected)


def test_argmin_takes_the_first_winner_and_nan_wins():
    x = F([[[3, 1], [1, 5]], [[0, 2], [nan, nan]]])
    found = run("Y[i] = argmin(X[i, a, b] for a in range(2) for b in range(2))", "int64[2]", X=x)
    assert found.tolist() == [1, 2]


@pytest.mark.parametrize(("m", "n", "k"), [(3, 5, 0), (0, 5, 4), (70, 50, 90)])
def test_matrix_products_of_any_size(m, n, k):
    a, b = (np.random.default_rng(0).integers(-99, 99, shape, I32) for shape in [(m, k), (k, n)])
    compute = f"Y[m, n] = sum(A[m, k] * B[k, n] for k in range({k}))"
    np.testing.assert_array_equal(run(compute, f"int32[{m}, {n}]", A=a, B=b), a @ b, strict=True)


def test_an_update_in_place_reads_old_values_and_leaves_the_argument_alone():
    y = F([1, 2, 3])
    assert run("Y[i] = Y[2 - i]\nY[i] += Y[0]", "float32[3]", Y=y).tolist() == [6, 5, 4]
    assert y.tolist() == [1, 2, 3]


def test_a_long_sum_neither_stalls_nor_fills_memory():
    tracemalloc.start()
    total = run("Y = sum(A for k in range(2 ** 25))", "float32", A=F(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 2**25
    assert peak < 20e6
