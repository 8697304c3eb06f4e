"""Weights as people keep them: in containers, in `*args`, and behind objects."""

import gc
import weakref
from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import autotune
from autotune.python.tracing import reach
from autotune.runtime.planner import Planner

RNG = np.random.default_rng(0)
Pair = namedtuple("Pair", "w b")


def whole(*shape):
    return RNG.integers(-3, 4, shape).astype(np.float32)


@dataclass(frozen=True, slots=True)
class Frozen:
    w: np.ndarray
    b: np.ndarray
    scale: float = 2.0

    def apply(self, x):
        return (x @ self.w + self.b) * self.scale


@dataclass
class State:
    w: np.ndarray
    b: np.ndarray


class Dense:
    def __init__(self, w):
        self.w = w

    @autotune.fuse(strict=True)
    def __call__(self, x):
        return x @ self.w.T


X = whole(2, 4)
FORMS = [
    (lambda w, b: (w, b), lambda x, p: x @ p[0] + p[1]),
    (lambda w, b: [w, [b, None, "relu"]], lambda x, p: x @ p[0] + p[1][0]),
    (lambda w, b: {"w": w, 1: b, "n": 2}, lambda x, p: (x @ p["w"] + p[1]).reshape(p["n"], -1)),
    (lambda w, b: OrderedDict(b=b, w=w), lambda x, p: x @ p["w"] + p.get("b", 0)),
    (Pair, lambda x, p: x @ p.w + p.b),
    (Frozen, lambda x, p: p.apply(x)),
]


@pytest.fixture
def no_comparisons(monkeypatch):
    return lambda: monkeypatch.setattr(reach, "_as_array", None)


@pytest.mark.parametrize(("make", "function"), FORMS)
def test_a_container_of_arrays_is_one_kernel_whatever_it_holds(make, function):
    fused = autotune.fuse(function, strict=True)
    for _ in range(3):
        held = make(whole(4, 3), whole(3))
        assert (fused(X, held) == function(X, held)).all()
    assert len(fused._kernels()) == 1 and "sum(" in fused.formula(X, held)


def test_star_arguments_are_arguments():
    @autotune.fuse(strict=True)
    def f(x, *terms, scale=1.0, **more):
        return (x + sum(terms) + more.get("last", 0)) * scale

    for args, options in [((), {}), ((X, 2.0), {"scale": 3.0}), ((X,), {"last": X})] * 2:
        assert (f(X, *args, **options) == f.function(X, *args, **options)).all()


def test_loops_take_containers_too():
    def f(out, pair, named, n):
        for i in range(n):
            out[i] = pair[0][i] * pair[1] + named["b"][i]

    kernel = autotune.kernel(f, strict=True)
    for n in (3, 4, 2):
        ours, theirs, rest = whole(4) * 0, whole(4) * 0, ([whole(4), 2.0], {"b": whole(4)}, n)
        kernel(ours, *rest), f(theirs, *rest)
        assert (ours == theirs).all()
    assert "out[i]" in kernel.formula(ours, *rest)


def test_arrays_in_a_container_are_written_in_place_and_a_record_is_returned():
    @autotune.fuse(strict=True)
    def step(state, rate):
        state.w -= rate * state.b
        return State(state.b + 1, state.w * 2)

    state = State(np.ones(3), np.ones(3))
    for _ in range(2):
        result = step(state, 0.25)
    assert state.w.tolist() == [0.5] * 3 and result.w[0] == 2 and result.b[0] == 1


@pytest.mark.filterwarnings("ignore")
def test_a_change_to_a_container_reaches_the_callers():
    @autotune.fuse
    def remember(cache, x):
        cache.append(cache[-1] + x)
        return cache[-1]

    cache = [X]
    for _ in range(3):
        remember(cache, X)
    assert len(cache) == 4 and (cache[-1] == 4 * X).all()


@pytest.mark.filterwarnings("ignore")
def test_containers_keep_their_identity_and_their_classes_are_guarded(monkeypatch):
    same = autotune.fuse(lambda a, b: a[0] * (2 if a is b else 3))
    one = [X]
    assert (same(one, one) == 2 * X).all() and (same(one, [X]) == 3 * X).all()
    apply, held = autotune.fuse(lambda x, p: p.apply(x)), Frozen(whole(4, 3), whole(3))
    apply(X, held), apply(X, held)
    monkeypatch.setattr(Frozen, "apply", lambda self, x: x + 1)
    assert (apply(X, held) == X + 1).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weight", [np.copy, autotune.constant])
def test_a_change_to_a_container_shows_under_its_other_name(weight):
    def borrow(x, one, other):
        old, one["w"] = one["w"], x
        result = other["w"] * 2
        one["w"] = old
        return result

    def choose(held):
        outside["w"] = outside["spare"]
        return held["w"] * 2

    outside, fused = {"w": weight(X + 1), "spare": weight(X + 2)}, autotune.fuse(borrow)
    assert (fused(X, dict(outside), outside) == 2 * (X + 1)).all()
    assert (fused(X, outside, outside) == 2 * X).all()
    assert (autotune.fuse(lambda x, p: borrow(x, p, outside))(X, outside) == 2 * X).all()
    assert (autotune.fuse(lambda x, p: borrow(x, outside, p))(X, outside) == 2 * X).all()
    in_one_line = autotune.fuse(lambda a, b: (a.append(X), b[-1] * 2, a.pop())[1])
    assert (in_one_line(held := [weight(X + 1)], held) == 2 * X).all()
    assert (autotune.fuse(choose)(outside) == 2 * (X + 2)).all()


def test_a_function_of_containers_may_fill_a_cache():
    cache = {}

    @autotune.fuse(strict=True)
    def f(held):
        return held["w"] * cache.setdefault("scale", 2)

    assert (f({"w": X}) == 2 * X).all()


def test_a_state_that_is_new_in_each_call_stops_being_traced():
    traces = []
    f = autotune.fuse(lambda s: s.w + s.b)
    f.translate = lambda *a, original=f.translate: traces.append(1) or original(*a)
    for n in range(30):
        assert (f(State(X * n, X)) == X * (n + 1)).all()
    assert len(traces) < 20


def test_a_call_keeps_no_constant_alive():
    f, held = autotune.fuse(lambda x, p: x @ p.w), autotune.constant(State(whole(4, 3), X))
    f(X, held), f(X, held)
    gone = weakref.ref(held.w.base)
    del held
    gc.collect()
    assert gone() is None


def test_an_array_behind_self_is_read_where_it_lies(no_comparisons):
    layer, x = Dense(whole(32, 16)), whole(2, 16)
    layer(x)
    assert "constant[" in Dense.__call__.formula(layer, x)  # as logs have it
    no_comparisons()
    for _ in range(2):
        layer.w += 1
        assert (layer(x) == x @ layer.w.T).all()


def test_an_array_behind_self_may_be_replaced():
    layer, x = Dense(whole(32, 16)), whole(2, 16)
    for shape in [(32, 16)] * 4 + [(20, 16)]:
        layer.w = whole(*shape)
        assert (layer(x) == x @ layer.w.T).all()


@pytest.mark.parametrize("keep", [np.copy, autotune.constant])
def test_a_model_of_objects_is_one_kernel(keep, no_comparisons):
    class Model:
        def __init__(self):
            self.table, self.places = keep(whole(50, 16)), keep(whole(20, 16))
            self.layers = [Dense(keep(whole(16, 16))) for _ in range(2)]
            self.last = (Frozen(keep(whole(16, 4)), keep(whole(4))),)

        @autotune.fuse(strict=True)
        def run(self, ids):
            x = self.table[ids] + self.places[: ids.shape[0]]
            for layer in self.layers:
                x = layer(x)
            return self.last[0].apply(x)

        def expected(self, ids):
            x = self.table[ids] + self.places[: len(ids)]
            for layer in self.layers:
                x = x @ layer.w.T
            return self.last[0].apply(x)

    model, ids = Model(), np.array([3, 1, 49])
    no_comparisons()
    assert (model.run(ids) == model.expected(ids)).all()
    model.layers[1] = Dense(keep(whole(16, 16)))
    assert (model.run(ids) == model.expected(ids)).all()
    model.layers[0].w = keep(whole(16, 16))
    assert (model.run(ids) == model.expected(ids)).all()


def test_code_that_looks_at_an_arrays_elements_still_sees_them_change():
    layer = Dense(np.ones((32, 16), np.float32))
    f = autotune.fuse(lambda x: x @ layer.w.T if layer.w[0, 0] > 0 else -x)
    x = whole(2, 16)
    assert f(x).shape == f(x).shape == (2, 32)
    layer.w[0, 0] = -1
    assert (f(x) == -x).all()


@pytest.mark.filterwarnings("ignore")
def test_a_container_that_is_returned_is_the_callers():
    held = [X, X]
    assert autotune.fuse(lambda held: (held[0] + 1, held))(held)[1] is held


def test_a_formula_that_was_tuned_with_a_copy_keeps_its_records(monkeypatch):
    layer, x = Dense(whole(128, 128)), whole(2, 128)

    def formula():
        return autotune.fuse(lambda x: x @ (2 * layer.w)).formula(x)

    assert "2" in formula()
    monkeypatch.setattr(Planner, "tuned_sizes", lambda _: [{"M": (2, 2)}])
    assert "2" not in formula()
