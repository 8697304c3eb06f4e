"""The commands, given a range of sizes."""

import json

import pytest

from autotune import load
from tests.logs import record_range

FILE = """
compute = "Y[i] = 2 * X[i]"
inputs = { X = "float32[N]" }
outputs = { Y = "float32[N]" }

[sizes]
N = "1..40"
"""
SCHEDULE = "o, v = split(i, 8)\nvectorize(v)"


@pytest.fixture
def twice(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_THREADS", "1")
    (path := tmp_path / "twice.toml").write_text(FILE)
    return path


def rows(ran):
    assert ran.status == 0, ran.err
    return json.loads(ran.out)


def test_a_run_starts_from_the_winner_of_another_range(autotune, twice):
    record_range(load(twice), "a, b = split(i, 3)", N="30..90")
    ran = autotune("run", twice, "--trials", 4, "--workers", 1, "--json")
    [row] = rows(ran)
    assert (row["sizes"], row["failed"]) == ({"N": "1..40"}, 0)
    assert "geometric means over N=1, " in ran.err and "scaled to N=" in ran.err
    tried = autotune(
        "query", "SELECT count(*) AS n FROM trials WHERE schedule LIKE 'a, b%'", "--json"
    )
    assert rows(tried) == [{"n": 2}]


def test_a_ranges_record_is_listed_shown_explained_and_copied(autotune, twice, tmp_path):
    record_range(load(twice), SCHEDULE, N="1..40")
    assert "twice N=1..40, 1 thread" in autotune("best").out
    for size, count in (("N=7", 1), ("N = 30 .. 99", 1), ("N=41", 0), ("M=7", 0)):
        assert len(rows(autotune("best", "--size", size, "--json"))) == count
    for size, code in (("N=1..40", "1..40"), ("N=7", "1..40"), ("N=3..9", "3..9")):
        [row] = rows(autotune("show", "twice", "--size", size, "--stage", "schedule", "--json"))
        assert (row["sizes"], row["listing"]) == ({"N": code}, SCHEDULE)
    assert "X: float32[N], strides [1]" in autotune("explain", "twice", "--no-measure").out
    assert autotune("log", "prune", "--out", tmp_path / "small.db", "--only", "twice").status == 0
    assert rows(autotune("best", "--db", tmp_path / "small.db", "--json"))[0]["sizes"] == {
        "N": "1..40"
    }


def test_explain_and_the_report_say_which_call_a_time_is_of(autotune, twice, tmp_path, monkeypatch):
    monkeypatch.setattr("autotune.measure.limits._best_once", lambda *_: 1e9)
    monkeypatch.setattr("autotune.measure.limits._best_today", lambda *_: 1e9)
    record_range(load(twice), SCHEDULE, N=f"1..{2**31 - 1}")
    assert "a call at N=11" in autotune("explain", twice).out
    autotune("report", "--out", page := tmp_path / "report.html")
    assert "scaled to N=" in (text := page.read_text()) and "cannot read" not in text


def test_bench_times_each_size(autotune, twice, monkeypatch):
    monkeypatch.setattr("autotune.cli.bench.SECONDS_EACH", 0.001)
    record_range(load(twice), SCHEDULE, N="1..40")
    found = rows(autotune("bench", "twice", "--schedule", "tuned", "--json"))
    assert [row["sizes"]["N"] for row in found if row["name"] == "tuned"] == [1, 5, 11, 23, 40]
    assert "geometric means" in autotune("bench", "twice", "--schedule", "tuned").out


def test_a_function_takes_a_range(autotune, tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "import autotune, numpy as np\n"
        "@autotune.kernel(example=(np.ones(99),))\n"
        "def scale(x):\n"
        "    n = x.shape[0]\n"
        "    for i in range(n):\n"
        "        x[i] *= 2\n"
    )
    [row] = rows(autotune("show", path, "--size", "n=1..40", "--stage", "schedule", "--json"))
    assert row["sizes"] == {"n": "1..40"}


@pytest.mark.parametrize(
    ("size", "fix"),
    [("40..1", "first: 1..40"), ("-1..40", "start at 0"), ("1..", "1..512"), ("1-40", "1..512")],
)
def test_a_bad_range_is_placed_and_explained(autotune, twice, size, fix):
    ran = autotune("run", twice, "--size", f"N={size}")
    assert ran.status == 2 and f"--size N={size}" in ran.err and fix in ran.err
    twice.write_text(FILE.replace("1..40", size))
    ran = autotune("run", twice)
    assert ran.status == 2 and f"{twice}, line 7" in ran.err and fix in ran.err
