"""Constants are packed and folded once, shared, and freed; and results never show any of that."""

import gc
import weakref

import numpy as np
import pytest

import autotune
from autotune.runtime import prepared
from autotune.runtime.jit import Loaded

RNG = np.random.default_rng(0)
GEMM = "Y[m, n] = sum(X[m, k] * W[k, n] for k in range(K))"
TYPES = {"X": "float32[M, K]", "W": "float32[K, N]"}, {"Y": "float32[M, N]"}


def whole(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return RNG.integers(-3, 4, shape).astype(np.float32)


def gemm(**options):
    return autotune.define(GEMM, *TYPES, threads=1, **options)


@pytest.fixture(autouse=True)
def no_earlier_buffers(monkeypatch):
    monkeypatch.setattr(prepared, "_shared", weakref.WeakValueDictionary())


def prepared_bytes():
    return sum(each.memory.nbytes for each in prepared._shared.values() if each.memory is not None)


@pytest.fixture
def runs(monkeypatch):
    """The code that Python has called. The entry point's calls are not among them."""
    called, run = [], Loaded.run
    monkeypatch.setattr(Loaded, "run", lambda code, *a: called.append(code) or run(code, *a))
    return called


def test_a_constant_is_a_snapshot_that_cannot_be_written():
    source = whole(3, 4)
    w, before = autotune.constant(source), source.copy()
    source += 1
    assert type(w) is np.ndarray and (w == before).all() and autotune.constant(w) is w
    for view in (w, w.T, w.base):
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True
    assert autotune.constant(np.asfortranarray(source)).flags.f_contiguous
    assert autotune.constant(source.astype(">f4")).dtype == np.float32
    assert autotune.constant([1, 2]).tolist() == [1, 2]
    assert autotune.constant(np.zeros((0, 3))).shape == (0, 3)
    assert autotune.constant(np.float32(2)).shape == ()


@pytest.mark.parametrize("bad", ["text", None, [[1], [1, 2]], {"a": 1}, np.ma.array([1.0])])
def test_what_holds_no_plain_numbers_is_refused(bad):
    with pytest.raises(autotune.InputError, match="Pass a"):
        autotune.constant(bad)


def test_a_container_gets_constants_and_keeps_the_rest():
    tied = whole(2)
    made = autotune.constant({"layers": [(tied, tied)], "heads": 2})
    one, other = made["layers"][0]
    assert one is other and not one.flags.writeable and type(made["heads"]) is int


def test_size_classes_share_one_packed_copy_which_goes_with_the_array(runs):
    kernel, w = gemm(), autotune.constant(whole(100, 150))
    for rows in (1, 7, 9, 30, 8, 31):
        x = whole(rows, 100)
        assert (kernel(x, w) == x @ w).all()
    assert len([code for code in runs if not code.buffers]) == 1
    assert w.nbytes <= prepared_bytes() < 1.4 * w.nbytes
    calls, gone = len(runs), weakref.ref(w.base)
    assert (kernel(x[:20], w) == x[:20] @ w).all() and len(runs) == calls
    del w
    assert gone() is None and prepared_bytes() == 0


def test_each_constant_has_its_own_copy_even_at_a_reused_address():
    kernel, x = gemm(), whole(3, 40)
    kept = autotune.constant(whole(40, 20))
    for _ in range(6):
        plain = whole(40, 20)
        w = autotune.constant(plain)
        for each in (w, kept, plain, w):
            assert (kernel(x, each) == x @ each).all()
        del w, each


def test_a_read_only_view_of_a_plain_array_is_no_constant():
    kernel, x, w = gemm(), whole(3, 40), whole(40, 20)
    view = w.view()
    view.flags.writeable = False
    for _ in range(3):
        w += 1
        assert (kernel(x, view) == x @ w).all()


def test_views_are_constants_until_there_are_too_many_shapes_of_them():
    kernel, x, stack = gemm(), whole(3, 40), autotune.constant(whole(2, 20, 40))
    for layer in (0, 1, 0, 1):
        assert (kernel(x, stack[layer].T) == x @ stack[layer].T).all()
    assert len(kernel.variants()) == 1 and "def prepare" in kernel.show(x, stack[0].T)
    double = autotune.define("Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"})
    table = autotune.constant(whole(16))
    for n in range(5, 16):
        assert (double(table[:n]) == 2 * table[:n]).all()
    assert len(double.variants()) <= 6


def test_work_on_constants_alone_is_folded():
    @autotune.fuse(threads=1)
    def f(x, a, b, gate):
        return x @ (a @ b) * np.exp(gate)

    x, rest = whole(4, 8), autotune.constant((whole(8, 5), whole(5, 16), whole(4, 16)))
    np.testing.assert_allclose(f(x, *rest), f.function(x, *rest), rtol=1e-5)
    *once, kernel = f.show(x, *rest).split("def ")
    assert "exp(" in "".join(once) and "exp(" not in kernel and "a[" not in kernel
    assert "once" in str(f.explain(x, *rest, measure=False))


def test_narrow_weights_stay_narrow_for_few_rows():
    @autotune.fuse(threads=1)
    def f(x, q, scale):
        return x @ (q.astype(np.float32) * scale).T

    q, scale = autotune.constant((whole(256, 300).astype(np.int8), whole(256, 1)))
    x = whole(3, 300)
    assert (f(x, q, scale) == f.function(x, q, scale)).all()
    assert prepared_bytes() < 2 * q.nbytes


def test_an_index_from_a_constant_is_still_checked():
    f = autotune.fuse(lambda x, table, ids: x * np.exp(table[ids]))
    with pytest.raises(IndexError):
        f(whole(2), *autotune.constant((whole(4), np.array([1, 1 << 40]))))


def test_equal_layers_share_their_code_and_not_their_weights():
    @autotune.fuse(threads=2)
    def model(x, layers):
        for w, b in layers:
            x = np.clip(x @ w.T + b, -3, 3)
        return x

    layers = autotune.constant([(whole(144, 144), whole(144)) for _ in range(4)])
    for rows in (6, 11, 16):
        x = whole(rows, 144)
        assert (model(x, layers) == model.function(x, layers)).all()
    assert model.plan(x, layers).schedule.count("like=") >= 2


def test_the_layers_of_a_stack_share_their_code_too(tmp_path):
    @autotune.fuse(threads=1, dynamic=["x"], db=tmp_path / "log.db")
    def model(x, w, b):
        for layer in range(len(w)):
            x = np.clip(x @ w[layer] + b[layer], -3, 3)
        return x

    w, b = autotune.constant((whole(4, 144, 144), whole(4, 144)))
    x = whole(6, 144)
    assert (model(x, w[::-1], b) == model.function(x, w[::-1], b)).all()
    assert model.plan(x, w[::-1], b).schedule.count("like=") >= 2


def test_a_file_names_its_constants_and_its_records_serve_calls_with_them(tmp_path):
    path = tmp_path / "dense.toml"
    tables = '[inputs]\nX = "float32[M, K]"\nW = "float32[K, N]"\n[outputs]\nY = "float32[M, N]"'
    path.write_text(f'compute = "{GEMM}"\nconstants = ["W"]\n{tables}')
    kernel = autotune.load(path, threads=1, db=tmp_path / "log.db")
    x, w = whole(4, 24), whole(24, 32)
    kernel.tune(x, autotune.constant(w), trials=3, workers=1)
    again = autotune.load("dense", threads=1, db=tmp_path / "log.db")
    assert again.plan(*autotune.constant((x, w))).origin == "tuned"
    assert (again(x, autotune.constant(w)) == x @ w).all() and (again(x, w) == x @ w).all()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"constants": ["V"]}, "V, which is no input"),
        ({"constants": ["Y"]}, "Y is written"),
        ({"constants": "W"}, "must be a list"),
    ],
)
def test_bad_names_of_constants_are_refused(options, problem):
    with pytest.raises(autotune.InputError, match=problem):
        gemm(**options)


def test_a_constant_has_no_range_of_shapes():
    with pytest.raises(autotune.InputError, match="W is prepared for one shape"):
        gemm().tune(whole(2, 8), autotune.constant(whole(8, 8)), sizes={"N": "1..64"})


@pytest.mark.parametrize("type", ["float16", "int8"])
def test_narrow_weights_are_packed_with_no_padding(type):
    w = autotune.constant(np.ones((256, 384), type))
    product = autotune.fuse(lambda x, w: x @ w.astype(np.float32))
    assert (product(np.ones(256, np.float32), w) == 256).all()
    assert prepared_bytes() <= w.nbytes


def test_the_regions_of_a_whole_program_prepare_constants_too(runs):
    @autotune.kernel(threads=1, strict=True)
    def iterate(x, w):
        steps = 0
        while x[0, 0] < 100 and steps < 3:
            x = np.clip(x @ w.T, -2, 2)
            steps += 1
        return x

    x = whole(8, 160)
    for _ in range(3):  # a new one may take the last one's address
        w = autotune.constant(plain := whole(160, 160))
        assert (iterate(x, w) == iterate(x, w)).all()
        assert (iterate(x, w) == iterate.function(x, plain)).all()
        assert prepared_bytes() >= w.nbytes
        del w
        gc.collect()  # a refused translation leaves cycles
        assert prepared_bytes() == 0
    assert len(runs) == 3
    assert "def prepare" in iterate.show(x, autotune.constant(plain))
    assert (iterate(x, plain) == iterate.function(x, plain)).all()
