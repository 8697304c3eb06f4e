import numpy as np
import pytest

import autotune
from tests.frontend.formula.test_complexes import drawn
from tests.python.undecorated import assert_same, compiled, from_cell
from tests.random_numpy import assert_same as assert_same_arrays
from tests.random_numpy import evaluate_function

Z, W, X = drawn([5, 5], "complex64"), drawn([5, 5], seed=1), drawn([5], "complex64").real


@pytest.mark.parametrize(
    "expression",
    [
        "z * w.conj() / (x + 2j) - c",
        "np.abs(z), np.angle(z), np.angle(w, deg=True), np.angle(x), z.real * w.imag, x.imag",
        "np.exp(1j * x) * np.sqrt(z), z**2, z**-3, z**0.5, np.square(z), np.reciprocal(z)",
        "np.where(z == z.T, c, z), z != 0, np.isfinite(z), z.astype(bool), np.count_nonzero(z)",
        "z @ w, z @ x, np.vdot(z, w), np.vecdot(z, z), np.einsum('ij,kj,k->i', z, z, x), z.trace()",
        "z.sum(0), z.mean(), w.var(1), z.std(ddof=1), np.linalg.norm(z), np.linalg.norm(w[0], 1)",
        "x.astype(complex), w.astype('complex64'), np.zeros_like(z), np.full(x.shape, c)",
        "np.pad(z, 1)[::2].T, np.concatenate([z, z * 2]), np.diff(z), np.triu(z), z[[3, -1]]",
        "z * c.conjugate() + c.imag * abs(c), np.nan_to_num(z / (x > 0)), np.nanmean(z, 0)",
        "np.polyval([1, 2j, 3, -1, 0.5, 2], z), z * np.iscomplexobj(z), z * np.complex128(1j)",
    ],
)
def test_fuse_has_numpys_types_and_values(expression):
    function = from_cell(f"def f(z, w, x, c):\n    return {expression}\n")
    with np.errstate(all="ignore"):
        expected = function(Z, W, X, 1 - 2j)
    assert_same_arrays(evaluate_function(function, Z, W, X, 1 - 2j), expected)


@pytest.mark.parametrize(
    "statement",
    [
        "y[i] = z[i, j] * w[j, i].conjugate() / (x[i] + c) - 1j",
        "y[i] += abs(z[i, j]) * np.conj(z[j, i]) ** 2 + z[i, j].real - w[i, j].imag",
        "y[i] = complex(x[i], j) * cmath.exp(2j * math.pi * i * j / 5) + np.sqrt(z[i, i])",
        "y[i] = np.angle(z[i, j]) + cmath.phase(w[i, j]) + math.atan2(x[i], j) + x[i].imag",
        "if z[i, j] != z[j, i] and not cmath.isnan(c): y[i] -= np.complex64(w[i, j])",
        "total += z[i, j] * c",
        "y[i] = (c if x[i] > 0 else 1) * cmath.sqrt(x[i]) + np.arctan2(x[i], x[j])",
    ],
)
def test_loops_have_pythons_values(statement):
    ends = "5" if "+=" in statement or "-=" in statement else "i, i + 1"
    function = from_cell(
        "import cmath\ndef f(z, w, x, c):\n    y, total = np.zeros(5, np.complex64), 0.0\n"
        f"    for i in range(5):\n        for j in range({ends}):\n"
        f"            {statement}\n    return y, total\n"
    )
    assert_same(function, Z, W, X, 1 - 2j)


def test_a_complex_argument_varies_without_a_new_kernel():
    def scaled(z, c):
        total = 0j
        for i in range(len(z)):
            z[i] *= c
            total += z[i]
        return total

    for decorated in (autotune.kernel(scaled), autotune.fuse(lambda z, c: (z * c).sum())):
        for c in (2j, 1 + 1j, -3j):
            assert np.isclose(decorated(W[0].copy(), c), (W[0] * c).sum())
        assert decorated.formula(W[0], 2j) == decorated.formula(W[0], 1 + 1j)
    assert_same(scaled, Z[0], 2j, run=compiled)


def test_einsum_takes_complex_operands():
    assert_same_arrays(autotune.einsum("ij,jk->ik", Z, W), Z @ W)


def test_a_complex_function_passes_the_comparison_that_comes_before_tuning(recwarn):
    fused = autotune.fuse(lambda z, x: z / z.sum(0) * np.exp(1j * x))
    fused.translate({"z": Z, "x": X}).source.crosscheck()
    assert not recwarn  # of a comparison that was not made


def test_a_write_through_a_part_is_refused():
    def f(z):
        z.real[0] = 1

    with pytest.raises(autotune.InputError, match="cannot be written"):
        evaluate_function(f, Z.copy())
