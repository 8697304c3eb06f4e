import cmath
import random
from itertools import product

import numpy as np
import pytest

import autotune
from autotune.compiler.compile import listing
from space.reference.evaluate import evaluate
from space.reference.reference import reference
from space.rules.spaces import default_schedule
from tests.kernels import AVX2, formula
from tests.random_schedules import random_schedule

each_type = pytest.mark.parametrize("type", ["complex64", "complex128"])
NUMPY = {name: getattr(np, name) for name in ("conj", "angle", "real", "imag")}
NUMPY |= {name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "complex64")}
# On Windows, NumPy's own are inexact near the ends of the range.
NUMPY["exp"] = lambda z: np.vectorize(cmath.exp, [z.dtype])(z)
NUMPY["sqrt"] = lambda z: np.vectorize(cmath.sqrt, [z.dtype])(z)


def drawn(shape, type="complex128", seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary).astype(type)


def elementwise(text, z, w):
    """The compiled result and NumPy's."""
    with np.errstate(all="ignore"):
        expected = eval(text, NUMPY | {"z": z, "w": w})
    value = text.replace("z", "Z[i]").replace("w", "W[i]")
    inputs, outputs = dict.fromkeys("ZW", f"{z.dtype}[N]"), {"Y": f"{expected.dtype}[N]"}
    return autotune.define(f"Y[i] = {value}", inputs=inputs, outputs=outputs)(z, w), expected


def assert_close(actual, expected, ulps=8):
    """Within a share of the whole number's size, which is all that NumPy keeps to."""
    info = np.finfo(expected.dtype)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, ulps * info.eps, ulps * info.smallest_subnormal)


def corners(type, sizes):
    parts = np.array([sign * size for size in sizes for sign in (1, -1)], np.finfo(type).dtype)
    return np.array(list(product(parts, parts))).view(type)[:, 0]


@pytest.mark.parametrize(
    ("text", "type"),
    [
        ("-z / conj(w) * 2j", "complex64"),
        ("z ** -3 * real(w)", "complex128"),
        ("exp(z) * sqrt(w)", "complex64"),
    ],
)
def test_arithmetic_is_numpys(text, type):
    assert_close(*elementwise(text, drawn([37], type), drawn([37], type, 1)), ulps=16)


@each_type
@pytest.mark.parametrize("text", ["abs(z)", "sqrt(z)", "angle(z)"])
def test_no_size_overflows_or_vanishes_and_zeros_keep_their_signs(text, type):
    info = np.finfo(type)
    tiny = [info.smallest_subnormal * 3, info.tiny, info.tiny**0.5]
    z = corners(type, [0.0, *tiny, 1, 4, info.max**0.5, info.max / 2, np.inf, np.nan])
    actual, expected = elementwise(text, z, z)
    for part in (np.real, np.imag):
        ours, theirs = part(actual), part(expected)
        is_open = np.isnan(z.imag)  # a NaN's sign says nothing
        assert_close(np.where(is_open, abs(ours), ours), np.where(is_open, abs(theirs), theirs), 4)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(z)].all()


@each_type
def test_division_and_products_treat_extremes_as_numpy_does(type):
    values = corners(type, [0.0, 2, np.finfo(type).max / 8, np.inf, np.nan])
    z, w = (grid.ravel() for grid in np.meshgrid(values, values))
    for text in ("z / w", "z * 2"):
        actual, expected = elementwise(text, z, w)
        assert_close(actual.real, expected.real)
        assert_close(actual.imag, expected.imag)


@each_type
def test_exp_is_finite_wherever_its_parts_are(type):
    edge = np.log(np.finfo(type).max)
    z = np.array([edge + 0.2 + 0.8j, complex(np.inf, 0), -np.inf + 1j, 0, 70 + 2j], type)
    assert_close(*elementwise("exp(z)", z, z))


def test_tests_look_at_both_parts():
    z = corners("complex128", [0.0, 1.7e308, np.inf, np.nan])
    for text in ("z == w", "z != w", "isnan(z)", "isinf(z)", "isfinite(z)"):
        np.testing.assert_array_equal(*elementwise(text, z, z.conj()), strict=True)


KERNELS = {
    "product": (
        "Y[i, j] = sum(Z[i, k] * conj(W[j, k]) for k in range(N))",
        lambda z, w: z @ w.conj().T,
    ),
    "dot products": (
        "Y[i, j] = W[i, j] + sum(conj(W[0, k]) * Z[i, k] for k in range(N))",
        lambda z, w: w + (z @ w[0].conj())[:, None],
    ),
    "row sums": (
        "Y[i, j] = Z[i, j] / sum(W[i, k] * W[i, k] + 9 for k in range(N))",
        lambda z, w: z / (w * w + 9).sum(1, keepdims=True),
    ),
    "borders": (
        "Y[i, j] = pad(Z, 1)[i, j + 1] + ((W[i - 1, j] ** 3 + 1) ** 2 if i > 0 else 1j)",
        lambda z, w: (
            np.pad(z[:, 1:], [(0, 0), (0, 1)], constant_values=1)
            + np.pad((w[:-1] ** 3 + 1) ** 2, [(1, 0), (0, 0)], constant_values=1j)
        ),
    ),
    "lines": (
        "T[i, j] = Z[i, j] * W[j, i]\nY[i, j] = T[i, j] if abs(T[i, j]) > 1 else imag(T[j, i])",
        lambda z, w: np.where(abs(t := z * w.T) > 1, t, t.T.imag),
    ),
    "time loop": (
        "Y[i, j] = Z[i, j]\nfor t in range(3):\n  Y[i, j] = Y[j, i] * W[i, j] + t",
        lambda z, w: ((z.T * w).T * w + 1).T * w + 2,
    ),
    "gather": (
        "Y[i, j] = Z[int32(real(W[i, j]) > 0), j] * 1j",
        lambda z, w: np.where(w.real > 0, z[1], z[0]) * 1j,
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_are_right_under_random_steps_and_strides(name):
    compute, function = KERNELS[name]
    declared = {
        "inputs": dict.fromkeys("ZW", "complex64[N, N]"),
        "outputs": {"Y": "complex64[N, N]"},
    }
    kernel = autotune.define(compute, **declared, threads=2)
    z, w = drawn([11, 11], "complex64"), drawn([11, 22], "complex64", 1)[::-1, ::2].T
    workload, rng = kernel.workload(z, w), random.Random(name)
    results = [kernel.with_schedule(random_schedule(workload, rng))(z, w)]
    bounds = reference(workload.program, {"Z": z, "W": w})["Y"]
    for result in [*results, evaluate(workload.program, {"Z": z, "W": w})["Y"]]:
        np.testing.assert_allclose(result, function(z, w), 1e-4, 1e-5)
        assert bounds.mismatch(result) is None
    assert bounds.mismatch(results[0].conj())


@each_type
def test_scalars_come_and_go_and_an_update_is_in_place(type):
    kernel = autotune.define(
        "Z[i] = Z[i] * a + Z[N - 1 - i]\nTotal = sum(Z[i] for i in range(N))",
        inputs={"Z": f"{type}[N]", "a": type},
        outputs={"Z": f"{type}[N]", "Total": type},
    )
    for a in (2j, 1 - 1j, np.dtype(type).type(3j), np.dtype(type).type(1 + 2j), 2, 0.5):
        z = np.arange(9).astype(type) * (1 + 2j)
        expected = z * a + z[::-1]
        _, total = kernel(z, a)
        assert (z == expected).all() and total == expected.sum() and total.dtype == type


def test_elements_that_are_not_whole_elements_apart_are_copied():
    inputs, outputs = {"Z": "complex128[N]"}, {"Y": "complex128[N]"}
    kernel = autotune.define("Y[i] = conj(Z[i])", inputs=inputs, outputs=outputs)
    records, z = np.zeros(9, [("z", complex), ("x", float)]), drawn([9])
    records["z"] = z
    for given in (records["z"], z, records["z"], z.astype(">c16")):
        assert (kernel(given) == z.conj()).all()


def test_one_variant_serves_other_sizes_and_strides():
    type = "complex64"
    declared = {"inputs": {"Z": f"{type}[M, N]"}, "outputs": {"Y": f"{type}[M, N]"}}
    compute = "Y[i, j] = Z[i, j] + N + sum(Z[i, k] * Z[0, k] for k in range(N))"
    kernel = autotune.define(compute, **declared, dynamic=True)
    z, out = drawn([40, 90], type), np.zeros((40, 70), type)
    for m, n, step in [
        (18, 19, 1),
        (21, 33, 1),
        (40, 17, 1),
        (19, 20, 2),
        (20, 21, 3),
        (20, 22, 4),
    ]:
        view = z[:m, : n * step : step]
        expected = view + n + (view @ view[0])[:, None]
        np.testing.assert_allclose(kernel(view, out=out[:m, :n]), expected, 1e-4, 1e-4)
        assert kernel.plan(view).dynamic == ("M", "N")


def test_the_parts_of_a_result_are_stored_in_whole_vectors():
    inputs = dict.fromkeys("ZW", "complex64[N]")
    workload = formula("Y[i] = Z[i] + W[i]", inputs, {"Y": "complex64[N]"}, N=4096)
    code = listing(workload, default_schedule(workload, AVX2), AVX2, "llvm")
    assert "store <8 x float>" in code and "store float" not in code and "gather" not in code


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("Z[i] < 1", "have no <"),
        ("round(Z[i])", "have no round"),
        ("sin(Z[i])", "have no sin"),
        ("max(Z[k] for k in range(N))", "a sum, but no max"),
        ("Z[i] ** 1.5", "only constant powers"),
        ("float32(Z[i])", "cannot hold a complex number"),
    ],
)
def test_refusals(value, message):
    with pytest.raises(autotune.InputError, match=message):
        formula(f"Y[i] = {value}", {"Z": "complex64[N]"}, {"Y": "complex64[N]"}, N=3)
