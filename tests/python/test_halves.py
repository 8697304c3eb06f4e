"""Half floats in formulas, under both decorators and in whole programs."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotune
from autotune.python.whole.program import WholeProgram
from space.reference.reference import reference
from tests.halves import HALVES, each_half, needs_bfloat16
from tests.kernels import config, formula
from tests.programs.differential import compiled, floats
from tests.python.undecorated import evaluated
from tests.random_calls import tally
from tests.random_halves import check_halves
from tests.random_numpy import evaluate_function


def wide(x):
    return np.asarray(x, np.float32)


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert_array_equal(wide(ours), wide(theirs))


def in_a_program(function, *arguments):
    return compiled(function)(*arguments)


@each_half
def test_a_formula_computes_in_float32_and_rounds_where_it_casts_or_stores(half):
    lines = f"""
        Kept[i] = X[i] * X[i]
        Stored[i] = X[i] * X[i]
        Y[i] = Kept[i] - Stored[i]
        Z[i] = {half}(Kept[i]) - Stored[i] + (X[i] == 0.1) + s
    """
    inputs, outputs = {"X": f"{half}[N]", "s": half}, {"Y": "float32[N]", "Z": f"{half}[N]"}
    kernel = autotune.define(lines, inputs, outputs, {"Stored": f"{half}[N]"})
    x = floats(37, dtype=half)
    x[0] = 0.1
    for s in (2.0, np.dtype(half).type(3), np.dtype(half).type(4), 5):
        y, z = kernel(x, s)
        assert_array_equal(y, wide(x) * wide(x) - wide(x * x))
        assert_identical(z, ((x == x[0]) + float(s)).astype(half))


@each_half
def test_a_matrix_times_a_vector_is_summed_in_float32_at_any_size(half):
    product = autotune.fuse(lambda w, x: np.dot(w, x), dynamic=True)
    for rows, terms in [(5, 5000), (7, 4999), (6, 4100)]:
        w, x = np.ones((rows, terms), half), np.full(terms, 0.5, half)
        assert_identical(product(w, x), np.full(rows, terms / 2).astype(half))
    assert product.plan(w, x).dynamic


def one_operation(x, s):
    return x * 0.1, x + s, x / 3, np.sqrt(abs(x)), x > 0.3, np.where(x < s, x, 0.7), x * len(x)


@each_half
@pytest.mark.parametrize("run", [lambda f, *args: autotune.fuse(f)(*args), in_a_program])
def test_one_operation_gives_numpys_bits(half, run):
    x = floats(301, dtype=half)
    x[:2] = 0.3, 0.1
    for s in (0.1, x[1]):
        for ours, theirs in zip(run(one_operation, x, s), one_operation(x, s), strict=True):
            assert_identical(ours, theirs)


def of_many_types(x):
    m = x.reshape(4, -1)
    products = m @ m.T, np.dot(m, m.T), m @ m.T.astype(np.float32), np.outer(x, x)
    choices = np.clip(x, 0, 1), np.maximum(x, 0), np.nanmax(m, 1), np.round(x), x.argmax()
    mixed = (
        x + np.ones(1, np.int8),
        x + np.ones(1, np.int16),
        np.sqrt(np.ones(2, np.int8) + x[:2] * 0),
    )
    return *products, *choices, *mixed, x.sum(), m.mean(0), m.var(1), np.exp(x), x**2


@each_half
@pytest.mark.parametrize("run", [evaluate_function, in_a_program])
def test_results_have_numpys_types(half, run):
    x = floats(12, dtype=half)
    x[0] = 1
    pairs = zip(run(of_many_types, x), of_many_types(x), strict=True)
    for n, (ours, theirs) in enumerate(pairs):
        assert ours.dtype == theirs.dtype, n
        assert_allclose(
            wide(ours), wide(theirs), atol=8 * float(np.finfo(half).eps), err_msg=str(n)
        )


def statistics(x):
    return x.mean(), x.var(), x[:3000].sum(), np.sum(x[:6000].reshape(-1, 2), 0)


@each_half
@pytest.mark.parametrize("run", [evaluate_function, in_a_program])
def test_totals_and_counts_may_exceed_the_type(half, run):
    x = np.tile(np.array([1, 3], half), 50_000)
    for ours, wanted in zip(run(statistics, x), (2, 1, 6000, [3000, 9000]), strict=True):
        assert_array_equal(wide(ours), wide(np.array(wanted).astype(half)))


def rounding_errors(x):
    square, stored = x * x, np.empty_like(x)
    stored[:] = square
    exact = x.astype(np.float32) ** 2
    return exact - (x * x).astype(x.dtype), exact - stored, exact - exact.astype(x.dtype)


def rounding_errors_in_loops(x):
    out, stored = np.empty((3, len(x)), np.float32), np.empty_like(x)
    for i in range(len(x)):
        exact = np.float32(x[i]) ** 2
        stored[i] = x[i] * x[i]
        out[0, i] = exact - x.dtype.type(x[i] * x[i])
        out[1, i] = exact - stored[i]
        out[2, i] = exact - x.dtype.type(exact)
    return out


@each_half
def test_a_cast_and_a_store_round(half):
    x = floats(9, dtype=half)
    wanted = np.array(rounding_errors(x))
    assert wanted.any()
    assert_array_equal(evaluate_function(rounding_errors, x), wanted)
    assert_array_equal(evaluated(rounding_errors_in_loops, x), wanted)
    for function in (rounding_errors, rounding_errors_in_loops):
        assert_array_equal(in_a_program(function, x), wanted)


def total(x, scale):
    result = x.dtype.type(0)
    for i in range(len(x)):
        result += x[i] * scale
    return result


@each_half
def test_a_variable_sums_in_float32_in_a_kernel_in_serial_code_and_in_a_region(half):
    one, whole = np.dtype(half).type(1), compiled(total)
    for function, length in [(autotune.kernel(total), 4096), (whole, 4096), (whole, 1 << 17)]:
        assert_identical(function(np.full(length, 0.25, half), one), one * (length // 4))
    assert whole.regions()


def test_a_math_function_of_bytes_is_one_kernel():
    x = np.arange(100, dtype=np.int8)
    root = autotune.fuse(lambda x: np.sqrt(x))
    assert_identical(root(x), np.sqrt(x))
    assert "float16" in root.formula(x)


@needs_bfloat16
def test_bfloat16_can_be_named_and_captured():
    import ml_dtypes

    gain = ml_dtypes.bfloat16(1.5)

    def scaled(x):
        return x.astype(ml_dtypes.bfloat16) * gain + ml_dtypes.bfloat16(0)

    def in_loops(x):
        out = np.empty(len(x), ml_dtypes.bfloat16)
        for i in range(len(x)):
            out[i] = ml_dtypes.bfloat16(x[i]) * gain
        return out

    x = floats(9)
    for decorated in (autotune.fuse(scaled), autotune.kernel(in_loops)):
        assert_identical(decorated(x), scaled(x))
        assert not isinstance(decorated._fallback and decorated.fallback.run, WholeProgram)


@each_half
def test_the_checker_passes_a_sum_in_float32_and_fails_one_in_half_floats(half):
    lines = "Y[i] = sum(A[i, k] for k in range(K))"
    workload = formula(lines, {"A": f"{half}[M, K]"}, {"Y": f"{half}[M]"}, M=20, K=500)
    a = floats(20, 500, dtype=half)
    bounds = reference(workload.program, {"A": a})["Y"]
    assert bounds.informative and bounds.tight
    assert bounds.mismatch(wide(a).sum(1).astype(half)) is None
    assert bounds.mismatch(np.cumsum(a, 1)[:, -1])


def test_a_function_of_half_floats_is_tuned_and_explained():
    function = autotune.fuse(lambda w, x: np.tanh(np.dot(w, x)).astype(HALVES[-1]), threads=1)
    w, x = floats(9, 40, dtype="float16"), floats(40, dtype="float16")
    result = function.tune(w, x, trials=2, strategy="random", workers=1)
    assert result.trials == 2 and not result.failed
    assert function.plan(w, x).origin == "tuned"
    assert "vector" in str(function.explain(w, x, measure=False)).lower()


@needs_bfloat16
def test_ml_dtypes_is_imported_only_for_bfloat16():
    script = """
import pickle, sys, autotune.python.fuse, autotune.python.loops, autotune.python.compiled
assert "ml_dtypes" not in sys.modules
sys.modules["ml_dtypes"] = None
pickle.loads(sys.stdin.buffer.read())
"""
    program = pickle.dumps(config("gemv", dtype="bfloat16").program)
    done = subprocess.run([sys.executable, "-c", script], input=program, capture_output=True)
    assert b"bfloat16 needs another package. Run pip install ml_dtypes." in done.stderr


def test_random_functions_of_half_floats_are_right():
    assert tally(check_halves, range(4))["one kernel"] >= 2
