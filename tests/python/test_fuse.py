import itertools
import math
import pickle
import sys
from array import array
from collections import namedtuple
from dataclasses import dataclass
from types import MappingProxyType, ModuleType, SimpleNamespace

import numpy as np
import pytest

import autotune
from tests.python.undecorated import assert_same_or_same_error
from tests.random_numpy import assert_same

X, Y = np.random.default_rng(0).standard_normal((2, 5, 19), np.float32)
WEIGHTS = np.ones(19, np.float32)
SHIFT = 1.0


def shifted(x):
    return x + SHIFT


def test_a_layer_takes_keywords_defaults_and_out():
    @autotune.fuse
    def layer_norm(x, gain, *, eps=1e-5):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * gain

    out = np.empty_like(X)
    assert layer_norm(X, gain=Y[0], out=out) is out
    assert_same(out, layer_norm.function(X, Y[0]))
    assert_same(layer_norm(X, Y[0], eps=2.0), layer_norm.function(X, Y[0], eps=2.0))


def test_results_keep_their_nesting():
    Pair = namedtuple("Pair", "low high")
    result = autotune.fuse(lambda x: {"range": Pair(x.min(), x.max()), "rest": [x * 2, None]})(X)
    assert result["range"].high == X.max() and type(result["range"].low) is np.float32
    assert (result["rest"][0] == X * 2).all() and result["rest"][1] is None


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: x * s - (x * s).max(1, keepdims=True),
        lambda x, s: x * 0.37 - (0.37 * x).max(1, keepdims=True),
        lambda x, s: x * s - x.max(1, keepdims=True) * s,
    ],
)
def test_the_greatest_element_less_the_maximum_is_exactly_zero(function):
    assert (autotune.fuse(function)(X, 0.37).max(1) == 0).all()


def test_new_values_of_scalars_need_no_new_trace(capsys):
    @autotune.fuse
    def discounted(x, rate, years):
        print("traced")
        return x * math.exp(-rate * years) + years / 2

    discounted(X, 0.1, 2)
    assert "traced" in capsys.readouterr().out
    assert_same(discounted(Y, 0.3, 7), Y * math.exp(-2.1) + 3.5)
    assert not capsys.readouterr().out


def test_the_type_of_a_scalar_decides_the_results_on_every_call():
    scaled = autotune.fuse(lambda x, s: x * s)
    for x in (X, X.astype("int8")):
        for s in (2, 2.0, np.float64(2), np.float32(2), np.array(2.0), True):
            for _ in range(3):
                assert_same(scaled(x, s), x * s)


def test_a_scalar_that_the_code_looks_at_is_traced_for_each_value():
    @autotune.fuse
    def total(x, axis, floor):
        return (np.maximum(x, floor) if floor > 0 else x).sum(axis)

    for axis, floor in [(0, 0.5), (1, 0.5), (1, -0.5), (1, 0.25)]:
        assert_same(total(X, axis, floor), total.function(X, axis, floor))


def test_globals_are_never_stale(monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHTS", WEIGHTS.copy())
    fused = autotune.fuse(lambda x: shifted(x) * np.exp(WEIGHTS))
    fused(X)
    WEIGHTS[3] = 2
    assert_same(fused(X), fused.function(X))
    for name, value in [("WEIGHTS", Y[0]), ("SHIFT", 4.0), ("shifted", np.abs)]:
        monkeypatch.setitem(globals(), name, value)
        assert_same(fused(X), fused.function(X))


def test_what_lies_behind_attributes_and_containers_is_never_stale():
    class Layer:
        scale = 2.0

        def __init__(self):
            self.parts = {"bias": [np.zeros(19, np.float32)]}

        def apply(self, x):
            return x * self.scale + np.cos(self.parts["bias"][0])

    model = SimpleNamespace(layer=Layer())
    fused = autotune.fuse(lambda x: model.layer.apply(x))
    changes = [
        lambda: None,
        lambda: model.layer.parts["bias"][0].fill(1),
        lambda: model.layer.parts["bias"].insert(0, Y[0]),
        lambda: setattr(model.layer, "scale", 3.0),
        lambda: setattr(model, "layer", Layer()),
    ]
    for change in changes:
        change()
        assert_same(fused(X), fused.function(X))


def test_what_is_read_with_no_mention_of_its_name_is_never_stale(monkeypatch):
    class Shift:
        def __init__(self):
            self.by = SHIFT

    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.array([next(cell)[0]])

    def imported(x):
        from scaling import FACTOR

        return x * FACTOR

    module, table, buffer = ModuleType("scaling"), {"a": 1.0}, array("f", [1.0])
    options, proxy, get, column = SimpleNamespace(), MappingProxyType(table), table.get, Column()
    cell = itertools.repeat(buffer)  # which hides it
    monkeypatch.setitem(sys.modules, "scaling", module)
    functions = [
        imported,
        lambda x: x * Shift().by,
        lambda x: x * sum(vars(options).values()),
        lambda x: x * proxy["a"],
        lambda x: x * get("a"),
        lambda x: x * np.asarray(buffer),
        lambda x: x * np.asarray(column),
    ]
    fused = list(map(autotune.fuse, functions))
    for value in (1.0, 2.0):
        module.FACTOR = options.hidden = table["a"] = buffer[0] = value
        monkeypatch.setitem(globals(), "SHIFT", value)
        for each in fused:
            assert_same(each(X), each.function(X))


def test_an_object_of_an_installed_package_is_watched_whole():
    from scipy.sparse import csr_array

    matrix = csr_array(np.eye(19))
    fused = autotune.fuse(lambda x: x @ matrix.toarray())
    fused(X)
    matrix.data *= 2
    assert_same(fused(X), fused.function(X))


def test_a_change_outside_the_function_is_made_on_each_call():
    state = SimpleNamespace(steps=0)

    def counts(x):
        state.steps += 1
        return x * (1 if state.steps < 10 else 2)

    def keeps(x):
        state.mask = x > 0
        return x * state.mask

    def caches(x):
        state.table = state.table if hasattr(state, "table") else np.linspace(0, 1, 19)
        return x * state.table

    counted = autotune.fuse(counts)
    counted(X), counted(X), autotune.fuse(keeps)(X)
    assert state.steps == 2
    assert_same(state.mask, X > 0)
    assert_same(autotune.fuse(caches)(X), caches(X))


def test_arguments_that_only_look_alike_are_told_apart():
    @dataclass(frozen=True)
    class Options:
        factor: float

    scaled, counts = autotune.fuse(lambda x, options: x * options.factor), np.arange(3)
    for factor in (2, 2.0):
        assert_same(scaled(counts, Options(factor)), counts * factor)
    squared, square = autotune.fuse(lambda a: a * a), np.eye(2)
    squared(square), squared(square)
    assert squared(np.ones((2, 2)).view(np.matrix)).tolist() == [[2, 2], [2, 2]]


def test_a_method_sees_its_own_instance():
    @dataclass
    class Scale:
        factors: np.ndarray

        @autotune.fuse
        def apply(self, x):
            return x * self.factors

    for factors in Y[:2]:
        assert_same(Scale(factors).apply(X), X * factors)


def test_a_fused_function_and_einsum_are_traced_into_their_caller():
    inner = autotune.fuse(lambda x: np.tanh(x))
    outer = autotune.fuse(lambda x: autotune.einsum("ij,ij->i", inner(x), x))
    assert outer.formula(X) == "result[i] = sum(tanh(x[i, j]) * x[i, j] for j in range(N))"


def test_arguments_are_updated_in_place_even_if_they_overlap():
    @autotune.fuse
    def step(x, v, dt):
        v -= dt * x
        x[:, 1:] += dt * v[:, :-1]
        return x

    ours, theirs = [X.copy(), Y.copy()], [X.copy(), Y.copy()]
    assert step(*ours, 0.5) is ours[0]
    step.function(*theirs, 0.5)
    assert_same(tuple(ours), tuple(theirs))
    step(ours[0], ours[0][::-1], 0.5)
    step.function(theirs[0], theirs[0][::-1], 0.5)
    assert_same(tuple(ours), tuple(theirs))


def test_it_can_be_pickled():
    assert_same(pickle.loads(pickle.dumps(autotune.fuse(lambda x: x * WEIGHTS + 1)))(X), X + 1)


def test_each_line_of_the_formula_knows_its_line_of_python():
    @autotune.fuse
    def centred(x):
        top = x.max()
        return x - top

    python = centred.translate({"x": X}).source.python
    text = python.text.splitlines()
    assert [text[n - python.first_line].strip() for n in python.lines] == [
        "top = x.max()",
        "return x - top",
    ]


def writes_to_a_reshape(x):
    t = x + 1
    t.reshape(-1)[0] = 0
    return t


def adds_to_a_real_array(x):
    total = np.linspace(0, 1, 19)
    total += x[0]
    return total


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branches on an array's value"),
        (lambda x: x.copy().__setitem__([0, 2], 1), "through an array of indices"),
        (lambda x: x[x > 0], "in place of a mask"),
        (lambda x: np.sort(x), "np.sort cannot be traced"),
        (lambda x: np.linalg.inv(x), "np.linalg.inv cannot be traced"),
        (lambda x: np.add.accumulate(x), "np.add.accumulate cannot be traced"),
        (lambda x: x.cumsum(), ".cumsum cannot be traced"),
        (lambda x: x.sum(where=x > 0), "np.sum cannot be traced with where="),
        (lambda x: x.sum(keepdim=True), "Did you mean keepdims="),
        (lambda x: x.sum(2), "axis 2 is out of bounds"),
        (lambda x: math.exp(x.sum()), "cannot become a Python number"),
        (lambda x: x + x.T, r"\(5, 19\) and \(19, 5\) do not broadcast"),
        (lambda x: x @ x, "have lengths 19 and 5"),
        (lambda x: (x * 1j).astype(float), "cannot hold a complex number"),
        (lambda x: x.astype("U3"), "There is no type str"),
        (lambda x: x.astype("int8") + 300, "300 out of bounds for int8"),
        (lambda x: x[:0].max(), "length 0 has no max"),
        (adds_to_a_real_array, r"a = a \+ b in place of a \+= b"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(function, words):
    with pytest.raises(autotune.InputError, match=rf"test_fuse.py, line \d+: .*x.*\n.*{words}"):
        autotune.fuse(function).formula(X)
    assert_same_or_same_error(autotune.fuse, function, X)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x * np.random.rand(19), "changes something outside itself"),
        (lambda x: None, "returns no array"),
        (writes_to_a_reshape, "written after a reshape"),
    ],
)
def test_a_function_with_no_one_meaning_is_no_formula(function, words):
    with pytest.raises(autotune.InputError, match=words):
        autotune.fuse(function).formula(X)


def test_the_functions_own_error_comes_through():
    def checked(x):
        raise KeyError(x.ndim)

    with pytest.raises(KeyError, match="2"):
        autotune.fuse(checked)(X)
