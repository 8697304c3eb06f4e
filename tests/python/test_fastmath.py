"""The option `fastmath`, and the rewrites that kernels of each front end get."""

import json
import pickle

import numpy as np
import pytest

import autotune as at
from tests.kernels import ROOT

RNG = np.random.default_rng(0)
CONV = ROOT / "configs" / "conv_nhwc.toml"


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * abs(expected).max())


def windows(x):
    padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(0, 1))


def conv_loops(x, f, y):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            for o in range(f.shape[3]):
                total = np.float32(0)
                for r in range(3):
                    for s in range(3):
                        if 0 <= i + r - 1 < x.shape[0] and 0 <= j + s - 1 < x.shape[1]:
                            for c in range(x.shape[2]):
                                total += x[i + r - 1, j + s - 1, c] * f[r, s, c, o]
                y[i, j, o] = max(total, 0)


def conv_arrays(x, f):
    return np.maximum(np.einsum("ijcrs,rsco->ijo", windows(x), f), 0)


def test_a_convolution_gets_winograd_from_every_front_end_and_only_when_asked():
    x, f, y = normal(18, 15, 32), normal(3, 3, 32, 32), normal(18, 15, 32)
    loops, arrays = at.kernel(conv_loops, fastmath=True), at.fuse(conv_arrays, fastmath=True)
    file = at.load(CONV, fastmath=True)
    loops(x, f, y)
    for result in (y, arrays(x, f), np.maximum(file(x[None], f)[0], 0)):
        assert_close(result, conv_arrays(x, f))
    for plan in (loops.plan(x, f, y), arrays.plan(x, f), file.plan(x[None], f)):
        assert "winograd(" in plan.schedule
    assert "winograd(" not in at.load(CONV).plan(x[None], f).schedule
    explanation = file.explain(x[None], f, measure=False)
    assert "rewrite winograd(Y, r, s, tile=4): Winograd's" in str(explanation)
    assert explanation.rows[0]["rewrites"] == ["winograd(Y, r, s, tile=4)"]


def test_a_constant_filter_is_transformed_once():
    x, f, conv = normal(1, 12, 12, 32), normal(3, 3, 32, 32), at.load(CONV, fastmath=True)
    fixed = at.constant(f)
    assert_close(np.maximum(conv(x, fixed)[0], 0), conv_arrays(x[0], f))
    preparation, _, call = conv.show(x, fixed).partition("def kernel")
    assert "Y.filter_r" in preparation and "Y.filter_r" not in call


def test_factors_leave_a_separable_filter_and_a_divisor_is_inverted():
    def smooth(x, u, v):
        views = np.lib.stride_tricks.sliding_window_view(x, (5, 5))
        return (views * np.outer(u, v)).sum(axis=(2, 3)) / u.sum()

    arguments, fast = (normal(40, 70), 2 + normal(5), normal(5)), at.fuse(smooth, fastmath=True)
    assert_close(fast(*arguments), smooth(*arguments))
    assert "factorize(" in fast.plan(*arguments).schedule
    assert "reciprocal(" in fast.plan(*arguments).schedule


def test_a_quotient_whose_last_bit_decides_a_result_is_divided_in_every_stage():
    def fraction(x, s):
        return (q := x / s) - np.floor(q)

    s = np.arange(1.0, 101)[:, None]
    x = s * RNG.permutation(130)
    for function in (
        lambda x, s: np.argmax(x / s, axis=1),
        lambda x, s: np.argmin(-x / 49),
        lambda x, s: (q := x / s) == q.max(axis=1, keepdims=True),
        fraction,
    ):
        np.testing.assert_array_equal(at.fuse(function, fastmath=True)(x, s), function(x, s))


def test_both_stages_of_an_argmax_take_a_tanh_alike():
    position = at.fuse(lambda x: np.argmax(1 + np.tanh(x), axis=1), fastmath=True, dynamic=False)
    for rows in (8, 11, 14):
        x = normal(rows, 19)
        np.testing.assert_array_equal(position(x), x.argmax(axis=1))


def test_a_value_over_its_rows_greatest_is_at_most_one():
    x = normal(100, 130)
    gap = at.fuse(lambda x: 1 - x / x.max(axis=1, keepdims=True), fastmath=True)
    assert "reciprocal(" in gap.plan(x).schedule and gap(x).min() == 0


def test_gram_matrices_and_triangles_take_half_the_work_without_it():
    x = normal(200, 160)
    for function, step in (
        (lambda x: x.T @ x, "symmetric("),
        (lambda x: np.tril(x.T @ x), "triangle("),
        (lambda x: np.where(np.tril(np.ones((160, 160), bool)), x.T @ x, 0), "triangle("),
    ):
        fused = at.fuse(function)
        assert_close(fused(x), function(x))
        assert step in fused.plan(x).schedule


def test_a_whole_programs_regions_have_it():
    def normalize(x):
        while x[0, 0] > 1:
            for i in range(x.shape[0]):
                for j in range(x.shape[1]):
                    x[i, j] = x[i, j] / 10

    x, function = np.full((300, 300), 50.0), at.kernel(normalize, fastmath=True)
    assert "rewrite reciprocal(" in str(function.explain(x, measure=False))
    function(x)
    assert_close(x, np.full((300, 300), 0.5))


def test_it_is_part_of_the_identity_only_when_on(tmp_path):
    (file := tmp_path / "conv.toml").write_text("fastmath = true\n" + CONV.read_text())
    off = [at.load(CONV), at.load(CONV, fastmath=False), at.load(file, fastmath=False)]
    on = [at.load(file), at.load(CONV, fastmath=True), pickle.loads(pickle.dumps(at.load(file)))]
    identities = [{kernel.source.definition.identity for kernel in each} for each in (off, on)]
    assert list(map(len, identities)) == [1, 1] and identities[0] != identities[1]
    assert "fastmath" not in off[0].source.definition.to_json()


def test_define_and_einsum_take_it():
    x, b = normal(16, 12, 10), normal(12, 16)
    contraction = at.einsum.kernel("ijk,jr->ir", fastmath=True)
    assert contraction.specialize([x, b]).kernel.source.definition.fastmath
    third = at.define("Y[i] = X[i] / 3", {"X": "float32[N]"}, {"Y": "float32[N]"}, fastmath=True)
    assert "reciprocal(Y)" in third.plan(normal(9999)).schedule


def test_a_value_that_is_not_a_flag_is_refused(tmp_path):
    for make in (
        at.kernel,
        at.fuse,
        lambda **k: at.load(CONV, **k),
        lambda **k: at.einsum.kernel("i", **k),
    ):
        with pytest.raises(at.InputError, match="fastmath must be True or False"):
            make(fastmath={"arcp"})
    (file := tmp_path / "conv.toml").write_text(CONV.read_text() + "fastmath = true\n")
    with pytest.raises(at.InputError, match=r"fastmath has become part of \[sizes\]"):
        at.load(file)


def test_commands_tune_it_as_a_kernel_of_its_own_and_best_names_the_rewrite(autotune):
    sizes = [f"--size={each}" for each in ("H=16", "W=16", "C=32", "O=32")]
    autotune("run", CONV, "--fastmath", "--trials=1", "--threads=1", *sizes)
    assert json.loads(autotune("best", CONV, "--json").out) == []
    assert "rewritten by winograd" in autotune("best", CONV, "--fastmath").out
    assert at.load("conv_nhwc").source.definition.fastmath
