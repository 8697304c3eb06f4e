"""Sizes that calls vary are read at run time, by one variant for each class of them."""

import json
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import autotune
from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import machine_key
from autotune.log.rows import Trial, WorkloadKey
from autotune.log.writer import Writer
from autotune.runtime.jit import Loaded
from autotune.runtime.size_classes import class_of, contains, narrowed
from tests.logs import record

MATRIX = "float32[M, N]"


def whole(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def doubling(**options):
    return autotune.define("Y[i, j] = 2 * X[i, j]", {"X": MATRIX}, {"Y": MATRIX}, **options)


@pytest.fixture
def in_python(monkeypatch):
    """It grows by one for each call that does not go straight through the entry point."""
    runs, run = [], Loaded.run
    monkeypatch.setattr(Loaded, "run", lambda *given: runs.append(None) or run(*given))
    return runs


def test_the_first_shape_stays_exact_and_a_size_that_varies_is_read_at_run_time(in_python):
    double = doubling()
    for rows in (50, 60, 17, 64, 50, 39):
        assert_array_equal(double(whole(rows, 3)), 2 * whole(rows, 3))
    assert len(in_python) == len(double.variants()) == 2
    plans = [double.plan(whole(rows, 3)) for rows in (50, 60)]
    assert [(plan.dynamic, plan.sizes["M"]) for plan in plans] == [((), 50), (("M",), 60)]
    assert double.plan(whole(60, 5)).dynamic == ("M", "N")
    assert "at run time: M from 17 to 64" in double.explain(whole(60, 4), measure=False)


@pytest.mark.parametrize(
    ("dynamic", "names"), [(True, ("M", "N")), (["N"], ("N",)), (False, ()), ([], ())]
)
def test_the_option_names_the_sizes_from_the_first_call_on(dynamic, names):
    double = pickle.loads(pickle.dumps(doubling(dynamic=dynamic))).with_schedule("")
    for x in (whole(20, 30), whole(21, 31)):
        assert_array_equal(double(x), 2 * x)
        assert double.plan(x).dynamic == names


@pytest.mark.parametrize(("dynamic", "words"), [(["m"], "Did you mean M"), ("M", r'\["M"\]')])
def test_a_wrong_name_is_refused(dynamic, words):
    with pytest.raises(autotune.InputError, match=words):
        doubling(dynamic=dynamic)


def test_random_shapes_of_a_product_need_at_most_twelve_variants(configs, in_python):
    gemm, rng = autotune.load(configs / "gemm.toml").with_schedule(""), random.Random(0)
    for _ in range(200):
        m, k, n = (rng.randint(20, 500) for _ in range(3))
        gemm.plan(*(np.empty(shape, np.float32) for shape in ((m, k), (k, n))))
        if not in_python:
            gemm(whole(m, k), whole(k, n))
    assert len(gemm.variants()) <= 12


def test_every_size_has_one_class_and_tiny_and_huge_ones_have_their_own():
    classes = [class_of({"N": n}, ["N"], [])["N"] for n in (0, 1, 3, 7, 20, 500, 10**7, 2**40)]
    assert len(set(classes)) == len(classes)
    for low, high in classes:
        assert all(class_of({"N": n}, ["N"], [])["N"] == (low, high) for n in (low, high))


def test_a_narrowed_class_is_inside_or_outside_the_other_box():
    box, other = {"M": (1, 9), "N": (1, 9)}, {"M": (4, 20), "N": (3, 5)}
    points = [{"M": m, "N": n} for m in range(1, 10) for n in range(1, 10)]
    for sizes in points:
        part = narrowed(box, other, sizes)
        inside = {contains(other, each) for each in points if contains(part, each)}
        assert contains(part, sizes) and inside == {contains(other, sizes)}


def test_derived_and_tied_dimensions_are_checked_and_made_by_the_entry_point(in_python):
    kernel = autotune.define(
        "Y[i] = X[2 * i] + W[i + 1]",
        {"W": "float32[N // 2 + 1]", "X": "float32[N]"},
        {"Y": "float32[N // 2]"},
        dynamic=True,
    )
    for n in (20, 21, 57):
        w, x = whole(n // 2 + 1), whole(n)
        assert_array_equal(kernel(w, x), x[:-1:2] + w[1:])
    assert len(in_python) == 1
    with pytest.raises(autotune.InputError, match=r"W has shape \(28,\)"):
        kernel(w[1:], x)


def test_a_size_at_which_the_formula_fails_is_an_error_inside_a_class():
    last = autotune.define("Y = X[9] + X[N - 1]", {"X": "float32[N]"}, {"Y": "float32"})
    assert [last(np.arange(n, dtype="f4")) for n in (12, 11, 10)] == [20, 19, 18]
    with pytest.raises(autotune.InputError, match="can fall outside X"):
        last(np.zeros(9, "f4"))


@pytest.mark.parametrize(
    "view",
    [
        lambda m, n: whole(n, m).T,
        lambda m, n: whole(m, n + m)[:, :n],
        lambda m, n: whole(m, n)[::-1],
        lambda m, n: whole(m, 2 * n)[:, ::2],
        lambda m, n: whole(m, n, m)[:, :, 0],
        lambda m, n: np.broadcast_to(whole(n), (m, n)),
    ],
)
def test_views_of_one_kind_share_a_variant_of_their_own(view, in_python):
    double = doubling(dynamic=True).with_schedule("")
    for m, n in ((20, 30), (33, 21), (40, 40)):
        for x in (view(m, n), whole(m, n)):
            assert_array_equal(double(x), 2 * x)
    assert len(in_python) == len(double.variants()) == 2


def test_an_output_with_run_time_strides_may_not_overlap_itself():
    double, room = doubling(dynamic=True), np.zeros((20, 50), np.float32)
    double(whole(20, 30), out=room[:, :30])
    assert_array_equal(double(whole(20, 31), out=room[:, :31]), 2 * whole(20, 31))
    assert not room[:, 31:].any()
    with pytest.raises(autotune.InputError, match="share memory"):
        double(whole(20, 30), out=as_strided(room, (20, 30), (100, 4)))


def test_a_tuned_shape_keeps_exact_code_inside_a_class_that_is_already_running(in_python):
    double = doubling(threads=1)
    record(double, "unroll(j)", [whole(70, 3)])
    for rows in (50, 66, 67, 70, 70):
        assert_array_equal(double(whole(rows, 3)), 2 * whole(rows, 3))
    assert len(in_python) == 3
    plans = [double.plan(whole(rows, 3)) for rows in (70, 67, 280, 281, 17)]
    assert [plan.origin for plan in plans] == ["tuned", "nearest", "nearest", "default", "default"]
    assert [plan.dynamic for plan in plans[:2]] == [(), ("M",)]


def test_a_record_for_a_range_serves_its_sizes_from_the_first_call():
    double = doubling(threads=1)
    definition, workload = double.source.definition, double.workload(whole(50, 3))
    key = WorkloadKey.of(definition.identity, workload, machine_key(double.cpu))
    key = replace(key, sizes=json.dumps({"M": "40..300", "N": 3}))
    with Writer(double.db, COMPILER_VERSION) as log:
        place = log.add_workload("double", definition.to_json(), key, 300)
        log.add_trial(place, Trial("unroll(j)", "ok", 1.0))
    for rows in (50, 39, 40, 300, 301):
        assert_array_equal(double(x := whole(rows, 3)), 2 * x)
        assert (double.plan(x).origin == "tuned") == (40 <= rows <= 300)
    assert double.variant(whole(50, 3)) is double.variant(whole(300, 3))


def test_threads_that_meet_new_shapes_together_all_get_their_own_results():
    double = doubling().with_schedule("")

    def is_right(seed):
        shapes = np.random.default_rng(seed).integers(1, 40, (60, 2))
        return all(np.array_equal(double(x), 2 * x) for x in (whole(*each) for each in shapes))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(is_right, range(4)))


def test_a_later_process_compiles_nothing_for_other_shapes_of_the_same_classes():
    script = """
import sys, numpy as np, autotune
lengths = autotune.fuse(lambda points: np.linalg.norm(points, axis=-1))
for n in (100, *map(int, sys.argv[1:])):
    assert (lengths(np.ones((n, 4))) == 2).all()
print("autotune.compiler.compile" in sys.modules)
"""
    outputs = [
        subprocess.check_output([sys.executable, "-c", script, *sizes]).strip()
        for sizes in (["20", "200"], ["499", "37", "130"])
    ]
    assert outputs == [b"True", b"False"]


def test_a_size_that_adds_little_work_has_one_class_until_it_does():
    compute = "Y[i] = sum(W[i, k] for k in range(K)) + sum(X[n] for n in range(N))"
    kernel = autotune.define(
        compute, {"W": "float32[M, K]", "X": "float32[N]"}, {"Y": "float32[M]"}, dynamic=["N"]
    )
    w, served = whole(8, 1000), []
    for x in map(whole, (6, 40, 500, 5000)):
        assert_array_equal(kernel(w, x), w.sum(1) + x.sum())
        served.append(len(kernel.subjects()))
    assert served == [1, 1, 1, 2]
