import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune.log import reader
from autotune.measure.samples import samples_of
from autotune.profiler.shapes import MOST_SHAPES, Shapes
from autotune.runtime import observers
from tests.logs import record


def doubling(name="twice"):
    types = {"X": "float32[N]"}, {"Y": "float32[N]"}
    return autotune.define("Y[i] = 2 * X[i]", *types, name=name, threads=1)


def ones(*shape):
    return np.ones(shape, np.float32)


def test_each_variant_has_a_row_with_its_calls_rates_and_code():
    twice, small, large = doubling(), ones(8), ones(1 << 20)
    twice(small)  # from now on it takes the generated entry
    with autotune.profile() as profile:
        for x in [small] * 3 + [large] * 5 + [ones(16)[::2]]:
            twice(x)
    twice(small)
    first, *others = rows = profile.rows
    assert (first["name"], first["sizes"], first["count"]) == ("twice", {"N": 1 << 20}, 5)
    assert {(row["strides"]["X"][0], row["count"], row["compile_s"] > 0) for row in others} == {
        (1, 3, False),
        (2, 1, True),
    }
    assert 0 < first["min_s"] <= first["mean_s"] <= first["max_s"] < first["total_s"]
    assert first["bytes_in_per_s"] == pytest.approx(large.nbytes / first["mean_s"])
    assert first["bytes_out_per_s"] == pytest.approx(4 * first["operations_per_s"])
    assert len({row["file"] for row in rows}) == 3
    assert "autotune_kernel" in Path(first["file"]).read_text()
    assert (first["origin"], first["untuned_hot"]) == ("default", True)
    assert all(part in str(profile) for part in ("9 calls", "X with strides [2]", "default*"))


def test_profiles_resume_nest_and_see_other_threads():
    twice, x, outer = doubling(), ones(8), autotune.profile()
    assert "No kernel was called" in outer.stop().report()
    outer.start().start()
    with autotune.profile() as inner, ThreadPoolExecutor(4) as pool:
        list(pool.map(twice, [x] * 200))
    outer.stop()
    twice(x)
    with outer:
        doubling()(x)
    assert [[row["count"] for row in each.rows] for each in (outer, inner)] == [[201], [200]]
    assert not observers.active


def test_a_fused_function_is_one_row_and_one_file(tmp_path):
    @autotune.fuse
    def weighted(pixels, weights):
        return (pixels.astype(np.float32) * weights[None, :]).sum(axis=1)

    with autotune.profile() as profile:
        for _ in range(3):
            weighted(np.ones((5, 19), np.uint8), ones(19))
    [row] = profile.rows
    assert (row["name"], row["count"]) == ("weighted", 3)
    assert [Path(row["file"])] == list(tmp_path.rglob("*.s"))
    assert row["file"] in str(profile)


def test_reading_a_profile_compiles_nothing(monkeypatch):
    with autotune.profile() as profile:
        doubling()(ones(8))
    monkeypatch.setattr("autotune.profiler.profile.dump", None)
    monkeypatch.setattr("autotune.compiler.compile.compile_object", None)
    assert "1 call took" in str(profile)
    assert json.loads(json.dumps(profile.rows)) == pickle.loads(pickle.dumps(profile.rows))


def test_weights_that_other_arrays_push_out_of_the_cache_are_cold_for_the_tuner(monkeypatch):
    vector = "float32[N]"
    scale = autotune.define("Y[i] = X[i] * W[i]", {"X": vector, "W": vector}, {"Y": vector})
    scale.threads, jobs = 1, []
    x = ones(scale.cpu.l2 // 16)

    def cold_with(layers):
        weights = [ones(len(x)) for _ in range(layers)]
        with autotune.profile() as profile:
            for w in weights * 3:
                scale(scale(x, w) + 1, w) if layers == 1 else scale(x + 1, w)
        return profile

    assert cold_with(1).rows[0]["cold"] == {}
    profile = cold_with(8)
    [(name, distance)] = profile.rows[0]["cold"].items()
    assert name == "W" and distance >= 7 * x.nbytes and "cold: W" in str(profile)
    monkeypatch.setattr("autotune.search.tune.tune", jobs.append)
    profile.tune()
    assert [(job.cold, job.baseline) for job in jobs] == [
        ({"W": distance}, scale.plan(x, x).schedule)
    ]


def test_loops_and_einsum_are_seen():
    @autotune.kernel
    def scale(x):
        for i in range(x.shape[0]):
            x[i] *= 2

    with autotune.profile() as profile:
        for _ in range(3):
            scale(ones(4))
            autotune.einsum("ij->i", ones(3, 4))
    assert [row["count"] for row in profile.rows] == [3, 3]


def test_a_call_that_goes_to_blas_is_seen(configs, monkeypatch):
    monkeypatch.delenv("AUTOTUNE_LIBRARY", raising=False)
    gemm, a = autotune.load(configs / "gemm.toml"), ones(4, 4)
    record(gemm, "", (a, a), library=2)
    with autotune.profile() as profile:
        gemm(gemm(gemm(a, a), a), a)
    [row] = profile.rows
    assert (row["origin"], row["count"], row["file"]) == ("library", 3, None)
    assert "BLAS" in profile.report() and not row["untuned_hot"]


def test_a_hostile_label_stays_text_and_its_file_stays_in_the_cache(tmp_path):
    label = '../../<b>"[red]\x1b[2J\nx'
    with autotune.profile() as profile:
        doubling(label)(ones(8))
    [row] = profile.rows
    assert row["name"] == label
    assert Path(row["file"]).resolve().parent.parent == tmp_path / "cache" / "dumps"
    assert r'../../<b>"[red]\x1b[2J\nx N=8' in profile.report()


def test_tune_tunes_just_what_is_hot_and_was_never_tuned(tmp_path):
    twice, x = doubling(), ones(64)
    manual = twice.with_schedule("")
    with autotune.profile() as profile:
        for kernel, array, seconds in ((twice, x, 1), (twice, x[:8], 0.01), (manual, x[:9], 1)):
            profile.called(kernel, kernel.variant(array), seconds, kernel.plan(array).sizes)
    with pytest.raises(autotune.InputError, match="Did you mean trials"):
        profile.tune(trails=1)
    assert len(profile.tune(trials=1, workers=1)) == 1
    assert [record.sizes for record in reader.best(tmp_path / "log.db")] == [{"N": 64}]
    assert twice.plan(x).origin == "tuned"
    assert profile.tune() == [] and not any(row["untuned_hot"] for row in profile.rows)


def test_a_size_class_is_one_row_and_is_tuned_at_the_sizes_that_took_the_time(monkeypatch):
    twice, timed = doubling(), []
    twice(ones(8))
    with autotune.profile() as profile:
        for size, seconds in ((20, 1), (20, 1), (33, 0.01), (57, 3)):
            profile.called(twice, twice.variant(ones(size)), seconds, {"N": size})
    [row] = profile.rows
    assert (row["sizes"], row["ranges"], row["count"]) == ({"N": "20..57"}, {"N": "17..64"}, 4)
    assert row["operations_per_s"] == pytest.approx((20 + 20 + 33 + 57) / 5.01)
    assert "code for N=17..64: 1 call at N=57, 2 calls at N=20, 1 call at N=33" in str(profile)

    def samples(definition, workload, sizes):
        timed.extend(sizes)
        return samples_of(definition, workload, sizes)

    monkeypatch.setattr("autotune.search.run.samples_of", samples)
    assert len(profile.tune(trials=1, workers=1)) == 1 and timed == [{"N": 20}, {"N": 57}]
    assert twice.plan(ones(64)).origin == "tuned" and profile.tune() == []


def test_ever_new_shapes_take_bounded_memory_and_keep_their_ends():
    shapes = Shapes()
    for size in range(5000):
        shapes.add({"N": size}, 1)
    assert len(shapes.by_time()) <= MOST_SHAPES and shapes.stated == {"N": "0..4999"}
