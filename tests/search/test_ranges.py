"""One search serves a range of sizes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune.log import reader
from autotune.runtime.kernel import CallableKernel
from tests.logs import record_range

ROWS = {"X": "float32[M, N]"}, {"Y": "float32[M, N]"}


def doubling(**options):
    return autotune.define("Y[i, j] = 2 * X[i, j]", *ROWS, name="twice", threads=1, **options)


def whole(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.fixture
def tuned_for(monkeypatch):
    """The sizes that `tune` asks a search for."""
    monkeypatch.setattr(autotune.Kernel, "tune_workload", lambda _, w, *a, **k: w.stated_sizes)


def test_one_search_gives_one_record_which_a_kernel_loaded_by_name_runs_throughout(tmp_path):
    result = doubling().tune(whole(9, 4), sizes={"M": "0..70"}, trials=2, workers=1)
    [record] = reader.best(tmp_path / "log.db")
    assert (result.failed, record.sizes) == (0, {"M": "0..70", "N": 4})
    assert record.gflops == pytest.approx(result.gflops)
    twice = autotune.load("twice")
    for rows in (70, 1, 2, 33, 0):
        assert_array_equal(twice(x := whole(rows, 4)), 2 * x)
        assert (twice.plan(x).origin, twice.plan(x).schedule) == ("tuned", result.schedule)
    assert twice.variant(whole(1, 4)) is twice.variant(whole(70, 4))


@pytest.mark.parametrize(
    ("options", "sizes", "expected"),
    [
        ({}, None, {"M": 40, "N": 9}),
        ({}, {"M": range(1, 513)}, {"M": "1..512", "N": 9}),
        ({}, {"M": " 8 .. 64", "N": 9}, {"M": "8..64", "N": 9}),
        ({"dynamic": ["M"]}, None, {"M": "17..64", "N": 9}),
        ({"dynamic": True}, None, {"M": "17..64", "N": "5..16"}),
        ({"dynamic": True}, {}, {"M": 40, "N": 9}),
        ({"sizes": {"M": "1..99"}}, None, {"M": "1..99", "N": 9}),
        ({"sizes": {"M": "1..30"}}, None, {"M": 40, "N": 9}),
    ],
)
def test_tune_takes_ranges_from_its_argument_the_file_or_dynamic(
    tuned_for, options, sizes, expected
):
    assert doubling(**options).tune(whole(40, 9), sizes=sizes) == expected


def test_a_functions_range_is_narrowed_to_where_its_translation_holds(tuned_for):
    @autotune.kernel
    def scale(x, y):
        n = x.shape[0]
        for i in range(n):
            x[i] *= y[i]

    with pytest.warns(RuntimeWarning, match="2..512 of n is narrowed"):
        stated = scale.tune(whole(40), whole(99), sizes={"n": "2..512"})["n"]
    assert stated == "2..98"


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"M": "1..30"}, "these arguments have M=40"),
        ({"M": "512..1"}, "least value first: 1..512"),
        ({"M": range(-3, 99)}, "below 0"),
        ({"M": range(1, 99, 2)}, 'as in "1..512"'),
        ({"M": (1, 99)}, 'as in "1..512"'),
        ({"M": f"1..{2**40}"}, "too wide"),
        ({"Q": "1..99"}, "no size Q"),
    ],
)
def test_a_bad_range_is_refused_with_a_fix(sizes, message):
    with pytest.raises(autotune.InputError, match=message):
        doubling().tune(whole(40, 9), sizes=sizes)


def test_a_size_that_has_to_be_exact_is_refused_with_the_reason():
    power = autotune.define("Y[i, j] = X[i, j] ** N", *ROWS)
    with pytest.raises(autotune.InputError, match=r"N cannot be a range.*exponent"):
        power.tune(whole(4, 3), sizes={"N": "1..9"})


def test_an_exact_record_wins_and_then_the_narrowest_range():
    twice = doubling()
    record_range(twice, "", M="1..99", N="1..9")
    record_range(twice, "a, b = split(i, 2)", M="10..20", N=4)
    record_range(twice, "unroll(j)", M=12, N=4)
    shapes = {(12, 4): "unroll(j)", (13, 4): "a, b = split(i, 2)", (21, 4): "", (7, 1): ""}
    for shape, schedule in shapes.items():
        plan = doubling().plan(whole(*shape))
        assert (plan.origin, plan.schedule) == ("tuned", schedule)
    assert doubling().plan(whole(4, 7).T).origin == "default"


def test_a_kernel_with_no_run_time_sizes_compiles_a_ranges_schedule_exactly():
    record_range(twice := doubling(dynamic=False), "a, b = split(i, 2)", M="1..99", N=4)
    for rows in (1, 7):
        assert_array_equal(twice(x := whole(rows, 4)), 2 * x)
        assert (twice.plan(x).origin, twice.plan(x).dynamic) == ("tuned", ())


def test_a_range_of_a_size_that_no_input_shows_serves_native_calls(monkeypatch):
    vector = {"X": "int32[N]"}
    count = autotune.define("for t in range(T):\n X[i] = X[i] + 1", vector, vector, sizes={"T": 5})
    record_range(count, "", N=3, T="1..9")
    count(x := np.zeros(3, np.int32))
    monkeypatch.setattr(CallableKernel, "_bind", None)
    assert list(count(x)) == [10] * 3 and count.variants()[0].origin == "tuned"
