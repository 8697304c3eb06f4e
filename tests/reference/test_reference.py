import pickle

import numpy as np
import pytest

from space.frontend.formula.definition import Definition
from space.reference import sampling
from space.reference.evaluate import evaluate
from space.reference.reference import reference

F = np.float32
rng = np.random.default_rng(0)


def program(compute, output, arrays):
    inputs = {name: f"{array.dtype}{list(array.shape)}" for name, array in arrays.items()}
    return Definition.parse(compute, inputs, {"Y": output}).program({})


def truth(compute, output, exact=False, **arrays):
    return reference(program(compute, output, arrays), arrays, exact=exact)["Y"]


def gemm(a, b, exact):
    compute = f"Y[m, n] = sum(A[m, k] * B[k, n] for k in range({len(b)}))"
    return truth(compute, f"{a.dtype}[{len(a)}, {b.shape[1]}]", exact, A=a, B=b)


@pytest.mark.parametrize("rows", [8, 32])  # the larger is summed by matrix products
@pytest.mark.parametrize("type", ["float32", "float64", "int32"])
def test_one_dropped_term_of_thousands_shows(rows, type):
    a, b = (rng.choice([-2, -1, 1, 3], shape).astype(type) for shape in [(rows, 4608), (4608, 8)])
    bounds = gemm(a, b, exact=True)
    assert bounds.mismatch(a @ b) is None
    assert bounds.mismatch(a[:, 1:] @ b[1:]).startswith("Y[0, 0] is")


@pytest.mark.parametrize("rows", [8, 32])
def test_every_order_of_summing_passes(rows):
    a, b = rng.standard_normal((rows, 4608), F), rng.standard_normal((4608, 8), F)
    bounds, terms = gemm(a, b, exact=False), a[:, :, None] * b
    for ordered in (terms, terms[:, ::-1], np.sort(terms, axis=1)):
        assert bounds.mismatch(np.cumsum(ordered, axis=1)[:, -1]) is None
    assert bounds.mismatch(a @ b * F(1.1))


def test_a_fused_multiply_add_passes_and_so_does_a_plain_one():
    x = rng.standard_normal(100, F)
    bounds = truth("Y[i] = X[i] * X[i] - S[i]", "float32[100]", X=x, S=x * x)
    assert bounds.mismatch(np.zeros(100, F)) is None
    assert bounds.mismatch(F(x.astype(float) ** 2 - x * x)) is None
    assert bounds.mismatch(np.full(100, 1e-5, F))


@pytest.mark.parametrize(("ulps", "passes"), [(4, True), (-4, True), (40, False)])
def test_math_may_be_four_ulps_off(ulps, passes):
    x = rng.standard_normal(100, F)
    off = (F(np.exp(x.astype(float))).view(np.int32) + ulps).view(F)
    assert (truth("Y[i] = exp(X[i])", "float32[100]", X=x).mismatch(off) is None) == passes


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        ("exp(X[0]) < 1", [0, 1], [2]),
        ("exp(X[1]) < 1", [0], [1]),
        ("floor(exp(X[0]))", [0, 1], [2]),
        ("exp(X[0]) * 7", [6, 7], [5, 8]),
        ("argmin(exp(X[k]) for k in range(4))", [0, 2], [3]),
        ("sum(exp(X[k]) >= 1 for k in range(4))", [2, 3, 4], [1, 5]),
    ],
)
def test_an_outcome_that_rounding_could_flip_passes_either_way(value, right, wrong):
    bounds = truth(f"Y = {value}", "int32", X=F([0, 1, 0, 1]))
    assert [n for n in right + wrong if bounds.mismatch(np.int32(n)) is None] == right


@pytest.mark.parametrize("place", range(4))
def test_nan_and_infinities_must_match(place):
    bounds = truth("Y[i] = log(X[i])", "float32[4]", X=F([-1, 0, np.inf, 1]))
    y = F([np.nan, -np.inf, np.inf, 0])
    assert bounds.mismatch(y) is None
    y[place] = [0, np.inf, np.nan, np.nan][place]
    assert bounds.mismatch(y).startswith(f"Y[{place}] is")


def test_a_reference_that_is_mostly_nan_says_so():
    assert truth("Y[i] = sqrt(X[i])", "float32[3]", X=F([1, 2, -1])).informative
    assert not truth("Y[i] = sqrt(X[i])", "float32[3]", X=F([1, -2, -1])).informative


@pytest.mark.parametrize(("type", "poison"), [("float32", np.nan), ("uint8", 0xA5)])
def test_a_sample_has_every_edge_and_poison_shows_outside_it(monkeypatch, type, poison):
    monkeypatch.setattr(sampling, "BUDGET", 2000)
    arrays = {"X": rng.integers(0, 9, (61, 50)).astype(type)}
    stencil = program(
        "T[i, j] = X[i, j]\nY[i, j] = max(T[i, j], T[i + 1, j])", f"{type}[60, 50]", arrays
    )
    rows, _ = reference(stencil, arrays)["Y"].sample
    row = min(set(range(60)) - {*rows, *(rows + 1), *(rows - 1)})
    arrays["X"][row, 7] = poison  # so that the right output has it too
    bounds, y = (
        pickle.loads(pickle.dumps(reference(stencil, arrays)["Y"])),
        evaluate(stencil, arrays)["Y"],
    )
    assert bounds.mismatch(y) is None
    for place, value in [((0, 0), 99), ((59, 49), 99), ((row, 20), poison)]:
        spoiled = y.copy()
        spoiled[place] = value
        assert bounds.mismatch(spoiled).startswith(f"Y{list(place)} is")
