"""Most calls are made twice: the first goes through Python, the second through the entry point."""

import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryFile
from threading import Barrier

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import autotune
from autotune.runtime import variant as variant_module
from autotune.runtime.jit import Loaded, load_object
from autotune.runtime.linker import assemble

TWICE = range(2)
VECTOR = "float32[N]"


def whole(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def misaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def field(array):
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", "u1")])
    records["value"] = array
    return records["value"]


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


@pytest.fixture
def gemm(configs):
    return autotune.load(configs / "gemm.toml")


@pytest.fixture
def double():
    return autotune.define("Y[i] = 2 * X[i]", {"X": VECTOR}, {"Y": VECTOR}, name="double")


@pytest.fixture
def pair():
    return autotune.define(
        "Y[i] = a * X[i]\nTotal = sum(X[i] for i in range(N))",
        {"a": "float32", "X": VECTOR},
        {"Y": VECTOR, "Total": "float32"},
    )


@pytest.fixture
def python_runs(monkeypatch):
    """The data pointers of each call that went through Python."""
    runs, run = [], Loaded.run

    def spy(self, arrays, values):
        runs.append([array.ctypes.data for array in arrays])
        run(self, arrays, values)

    monkeypatch.setattr(Loaded, "run", spy)
    return runs


def test_repeated_calls_of_several_forms_skip_python(gemm, python_runs):
    a, b, c = whole(3, 4), whole(4, 5), np.empty((3, 5), np.float32)
    for step in range(3):
        a = pickle.loads(pickle.dumps(a + step))
        assert gemm(a, b, out=c) is c
        for result in (c, gemm(a, b), gemm(a, b, out=None), gemm(a, b, out=(c.copy(),))):
            assert_array_equal(result, a @ b)
        assert_array_equal(gemm(a[:2], b), a[:2] @ b)
    assert len(python_runs) == 4


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1],
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.view(np.recarray),
    ],
)
def test_any_strides_are_used_where_they_lie(gemm, view, python_runs):
    a, b = view(whole(9, 13)), view(whole(13, 11))
    for _ in TWICE:
        assert_array_equal(gemm(a, b), a @ b)
    assert [run[:2] for run in python_runs] == [[a.ctypes.data, b.ctypes.data]]


@pytest.mark.parametrize("awkward", [misaligned, field, swapped])
def test_awkward_arrays_work_after_plain_ones(double, awkward):
    x = whole(19)
    double(x, out=np.empty_like(x))
    for _ in TWICE:
        assert_array_equal(double(awkward(x), out=np.empty_like(x)), 2 * x)
        out = awkward(np.zeros_like(x))
        assert double(x, out=out) is out
        assert_array_equal(out, 2 * x)


def test_a_strided_output_leaves_its_gaps_alone(double):
    x = whole(9)
    for _ in TWICE:
        room = np.full(18, 99, np.float32)
        double(x, out=room[::-2])
        assert_array_equal(room[::-2], 2 * x)
        assert_array_equal(room[::2], 99)


def test_an_output_that_is_an_input_acts_as_if_that_were_copied(gemm):
    a, b = whole(9, 9), whole(9, 9).T.copy()
    gemm(a, b, out=np.empty_like(a))
    for _ in TWICE:
        expected = a @ b
        assert_array_equal(gemm(a, b, out=a), expected)


def test_an_output_inside_an_input_acts_as_if_that_were_copied():
    three = autotune.define(
        "Y[i] = X[i] + X[i + 1] + X[i + 2]", {"X": VECTOR}, {"Y": "float32[N - 2]"}
    )
    x = whole(50)
    for _ in TWICE:
        expected = three(x, out=np.empty(48, np.float32))
        assert_array_equal(expected, x[:-2] + x[1:-1] + x[2:])
        three(x, out=x[1:-1])
        assert_array_equal(x[1:-1], expected)


def test_a_read_only_input_works_and_a_read_only_output_is_refused(double):
    x, out = whole(5), np.zeros(5, np.float32)
    double(x, out=out.copy())
    x.flags.writeable = out.flags.writeable = False
    assert_array_equal(double(x, out=out.copy()), 2 * x)
    with pytest.raises(autotune.Error, match="Y is read-only"):
        double(x, out=out)
    assert not out.any()


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (16, 8)])
def test_an_output_that_overlaps_itself_is_refused(gemm, strides):
    out = as_strided(np.zeros(64, np.float32), (2, 3), strides)
    with pytest.raises(autotune.Error, match="share memory"):
        gemm(whole(2, 4), whole(4, 3), out=out)


def test_an_output_whose_axes_only_interleave_is_accepted(gemm):
    a, b = whole(2, 4), whole(4, 3)
    assert_array_equal(gemm(a, b, out=as_strided(np.zeros(64, np.float32), (2, 3), (12, 8))), a @ b)


def test_outputs_that_overlap_each_other_are_refused(pair):
    x, y = whole(4), np.zeros(4, np.float32)
    pair(1.0, x, out=(y, np.zeros((), np.float32)))
    with pytest.raises(autotune.Error, match="Y and Total overlap"):
        pair(1.0, x, out=(y, y[2, ...]))


@pytest.mark.parametrize("number", [int, float, np.float32, np.float64, np.int8, np.array])
def test_scalars_go_in_as_numbers_and_come_out_as_numpy_ones(pair, number, python_runs):
    x = whole(7)
    for a in (3, -1):
        y, total = pair(number(np.float32(a)), x)
        assert_array_equal(y, a * x)
        assert (type(total), total) == (np.float32, x.sum())
    assert len(python_runs) == 1


def test_a_scalar_that_does_not_fit_is_refused():
    shift = autotune.define("Y[i] = X[i] + n", {"X": "int8[N]", "n": "int8"}, {"Y": "int8[N]"})
    x = np.arange(3, dtype=np.int8)
    for n in (5, -128):
        assert_array_equal(shift(x, n), x + n)
    for n in (128, -129, 1 << 70, 1.0, "1", None):
        with pytest.raises(autotune.Error, match=r"n must be .*int8"):
            shift(x, n)


def test_several_outputs_are_a_tuple_in_out_too(pair, python_runs):
    x = whole(7)
    for _ in TWICE:
        out = (np.empty_like(x), np.empty((), np.float32))
        y, total = pair(2.0, x, out=out)
        assert y is out[0] and total is out[1]
        assert_array_equal(y, 2 * x)
        assert total == x.sum()
    assert len(python_runs) == 1
    with pytest.raises(autotune.Error, match=r"a tuple of arrays, \(Y, Total\)"):
        pair(2.0, x, out=out[0])


def test_an_argument_is_updated_in_place_unless_out_takes_the_result():
    add = autotune.define("Y[i] = Y[i] + X[N - 1 - i]", {"X": VECTOR, "Y": VECTOR}, {"Y": VECTOR})
    x, y = whole(33), np.arange(33, dtype=np.float32)
    for _ in TWICE:
        old = y.copy()
        assert_array_equal(add(x, y, out=np.empty_like(y)), old + x[::-1])
        assert_array_equal(y, old)
        assert add(x, y) is y
        assert_array_equal(y, old + x[::-1])
        expected = y + y[::-1]
        assert_array_equal(add(y, y), expected)


def test_sizes_of_zero(gemm):
    for _ in TWICE:
        assert_array_equal(gemm(whole(3, 0), whole(0, 5), out=np.full((3, 5), np.nan, "f4")), 0)
        assert gemm(whole(0, 4), whole(4, 5)).shape == (0, 5)


def test_elements_may_lie_over_four_gigabytes_apart(double, tmp_path):
    with TemporaryFile(dir=tmp_path) as file:
        sparse = np.memmap(file, np.float32, "w+", shape=5 * 2**28)
    x, out = sparse[:: 2**26], sparse[:: -(2**26)]
    x[:] = whole(20)
    for _ in TWICE:
        assert_array_equal(double(x, out=out), 2 * whole(20))


def test_an_output_too_large_for_memory_is_an_error(double):
    with pytest.raises(autotune.Error, match=r"no memory|limit"):
        double(np.broadcast_to(np.float32(1), 2**50))


def test_a_size_that_no_input_shows_comes_from_sizes():
    formula = ("Y[i] = X[S * i]", {"X": VECTOR}, {"Y": "float32[N // S]"})
    x = whole(12)
    assert_array_equal(autotune.define(*formula, sizes={"S": 3})(x), x[::3])
    with pytest.raises(autotune.Error, match="size S has no value"):
        autotune.define(*formula)(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k, x: k(x.astype("i4")), r"double: X must be float32\[N\], but is int32\[4\]"),
        (lambda k, x: k(x[None]), r"X has shape \(1, 4\).*float32\[N\]"),
        (lambda k, x: k(list(x)), "X must be a NumPy array.*list"),
        (lambda k, x: k(np.ma.array(x)), "X is a masked array"),
        (lambda k, x: k(x, out=np.ma.array(x + 1)), "Y is a masked array"),
        (lambda k, x: k(x, x), r"got 2.*out="),
        (lambda k, x: k(), r"\(X\), got 0"),
        (lambda k, x: k(x, output=x), "output= is not accepted"),
        (lambda k, x: k(x, out=()), "out must be one array"),
        (lambda k, x: k(x, out=[0] * 4), "Y must be an array"),
        (lambda k, x: k(x, out=whole(5)), r"Y must be float32\[4\], but is float32\[5\]"),
        (lambda k, x: k(x, out=np.zeros(4)), r"Y must be float32\[4\], but is float64\[4\]"),
    ],
)
def test_a_bad_call_names_the_argument_even_after_good_ones(double, call, message):
    x = whole(4)
    double(x, out=double(x))
    with pytest.raises(autotune.Error, match=message):
        call(double, x)


def test_threads_share_a_kernel_with_a_packing_buffer_from_its_first_call(gemm):
    packed = gemm.with_schedule(
        "no, ni = split(n, 16)\nreorder(no, m, k, ni)\ncache_read(B, at=no)\n"
        "vectorize(ni)\nparallel(no)"
    )
    start = Barrier(4)

    def is_right(seed):
        a, b = whole(60, 70) + seed, whole(70, 80) - seed
        expected = a @ b
        start.wait()
        return all(np.array_equal(packed(a, b), expected) for _ in range(50))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(is_right, range(4)))


def test_calls_leak_no_references(pair):
    x, out = whole(7), (whole(7), np.empty((), np.float32))
    watched = (x, *out, out, x.dtype)

    def counts_after(calls):
        for _ in range(calls):
            pair(2.0, x)
            pair(2.0, x, out=out)
        gc.collect()
        return [sys.getrefcount(value) for value in watched]

    assert counts_after(2) == counts_after(100)
    dropped = weakref.ref(pair(2.0, x)[0])
    assert dropped() is None


def test_a_kernel_that_runs_out_of_memory_raises_an_error(double, monkeypatch):
    fails_on_ones = """define i32 @autotune_kernel(ptr %args) {
      %x = load ptr, ptr %args
      %first = load float, ptr %x
      %status = fptosi float %first to i32
      ret i32 %status }"""
    monkeypatch.setattr(
        variant_module, "load_object", lambda _: load_object(assemble(fails_on_ones))
    )
    for _ in TWICE:
        with pytest.raises(autotune.Error, match="no memory"):
            double(np.ones(1, np.float32))
        double(np.zeros(1, np.float32))


def test_old_variants_are_unloaded_with_one_warning_and_all_go_with_the_kernel(monkeypatch):
    loaded = weakref.WeakSet()

    def load_and_note(code):
        loaded.add(result := load_object(code))
        return result

    monkeypatch.setattr(variant_module, "load_object", load_and_note)
    monkeypatch.setattr("autotune.runtime.variants.MOST_VARIANTS", 2)
    copy = autotune.define("Y[i] = X[i]", {"X": VECTOR}, {"Y": VECTOR}, dynamic=False)
    with pytest.warns(RuntimeWarning, match="over 2 variants") as given:
        for size in (1, 2, 3, 4, 1):
            assert_array_equal(copy(whole(size)), whole(size))
    assert (len(loaded), len(given)) == (2, 1)
    assert [variant.plan.sizes for variant in copy.variants()] == [{"N": 4}, {"N": 1}]
    del copy
    gc.collect()
    assert len(loaded) == 0


@pytest.mark.parametrize(
    "option", [{"name": ""}, {"sizes": 3}, {"sizes": {"N": -1}}, {"threads": 0}]
)
def test_a_bad_option_is_refused_when_the_kernel_is_made(option):
    with pytest.raises(autotune.Error, match="must"):
        autotune.define("Y[i] = X[i]", {"X": VECTOR}, {"Y": VECTOR}, **option)


def test_a_kernel_can_be_pickled(double):
    assert_array_equal(pickle.loads(pickle.dumps(double))(whole(3)), 2 * whole(3))


def test_views_that_interleave_skip_python_until_they_overlap(double, python_runs):
    matrix, records = whole(6, 4), np.zeros(6, [("x", "f4"), ("y", "f4")])
    records["x"] = whole(6)
    for _ in TWICE:
        assert_array_equal(double(matrix[:, 0], out=matrix[:, 3]), 2 * whole(6, 4)[:, 0])
        assert_array_equal(double(records["x"], out=records["y"]), 2 * whole(6))
    assert len(python_runs) == 2
    longer = whole(7, 4)
    assert_array_equal(double(longer[:6, 0], out=longer[1:, 0]), 2 * whole(7, 4)[:6, 0])
