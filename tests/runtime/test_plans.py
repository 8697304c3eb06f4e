import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune.log import reader
from autotune.runtime import code_cache
from autotune.runtime.planner import LIBRARY_LEAD
from autotune.runtime.settings import cache_folder, log_path
from space.errors import Error
from tests import logs

A = np.arange(24, dtype=np.float32).reshape(4, 6)
B = np.arange(30, dtype=np.float32).reshape(6, 5)


@pytest.fixture
def gemm(configs):
    return autotune.load(configs / "gemm.toml", threads=2)


def record(kernel, schedule, inputs=(A, B), **options):
    logs.record(kernel, schedule, inputs, **options)


def test_with_no_log_a_call_runs_the_default_and_creates_none(gemm):
    assert_array_equal(gemm(A, B), A @ B)
    assert gemm.plan(A, B).origin == "default"
    assert not log_path().exists()


def test_a_record_serves_its_own_workload_if_its_threads_are_allowed(gemm):
    record(gemm, "unroll(k)")
    record(gemm, "parallel(m)", threads=4, time_s=0.5)
    record(gemm, "unroll(n)", time_s=0.1, machine="another")
    assert gemm.plan(A, B) == autotune.Plan("unroll(k)", "tuned", 1, {"M": 4, "K": 6, "N": 5})
    assert autotune.load("gemm", threads=4).plan(A, B).schedule == "parallel(m)"
    assert gemm.plan(A[:3], B).origin != "tuned"
    assert_array_equal(gemm(A, B), A @ B)


def test_records_go_by_stride_classes(gemm):
    record(gemm, "unroll(k)")
    record(gemm, "unroll(n)", inputs=(A[:1], B))
    wide = np.tile(A, 2)[:, :6]
    assert gemm.plan(wide, B).origin == "tuned"
    assert_array_equal(gemm(wide, B), A @ B)
    assert gemm.plan(A[0][None], B).schedule == "unroll(n)"
    assert gemm.plan(np.asfortranarray(A), B).origin == "default"


@pytest.mark.parametrize("step", ["teleport(m)", "parallel(k)", "__import__('os')._exit(1)"])
def test_a_record_that_is_illegal_is_passed_over_with_a_warning(gemm, step):
    record(gemm, step, time_s=0.5)
    record(gemm, "unroll(k)")
    before = log_path().read_bytes()
    with pytest.warns(RuntimeWarning, match="passed over"):
        assert_array_equal(gemm(A, B), A @ B)
    assert gemm.plan(A, B).schedule == "unroll(k)"
    assert log_path().read_bytes() == before


@pytest.mark.parametrize(
    "spoil", ["PRAGMA user_version = 99", "PRAGMA application_id = 1", "DROP TABLE trials", None]
)
def test_a_bad_log_gives_one_warning_and_right_results(gemm, spoil):
    record(gemm, "unroll(k)")
    if spoil:
        sqlite3.connect(log_path()).execute(spoil).connection.close()
    else:
        log_path().write_bytes(log_path().read_bytes()[:5000])
    before = log_path().read_bytes()
    with pytest.warns(RuntimeWarning, match="default schedules") as given:
        assert_array_equal(gemm(A, B), A @ B)
        gemm.refresh()
        assert gemm.plan(A, B).origin == "default"
    assert len(given) == 1
    assert log_path().read_bytes() == before


def test_a_locked_log_gives_one_warning_and_right_results(gemm, monkeypatch):
    record(gemm, "unroll(k)")
    monkeypatch.setattr(reader, "CALL_PATIENCE_S", 0.01)
    with closing(sqlite3.connect(log_path())) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.warns(RuntimeWarning, match="locked") as given:
            assert_array_equal(gemm(A, B), A @ B)
            assert_array_equal(gemm(A[:3], B), A[:3] @ B)
    assert len(given) == 1
    gemm.refresh()
    assert gemm.plan(A, B).origin == "tuned"


@pytest.mark.filterwarnings("ignore:.*locked")
def test_only_the_first_new_shape_waits_for_a_locked_log(gemm, monkeypatch):
    def connect(*arguments, timeout, **options):
        waits.append(timeout)
        return real(*arguments, timeout=0, **options)

    record(gemm, "unroll(k)")
    waits, real = [], sqlite3.connect
    with closing(real(log_path())) as other:
        other.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr(sqlite3, "connect", connect)
        assert [gemm.plan(A[:rows], B).origin for rows in (1, 2, 3)] == ["default"] * 3
    assert gemm.plan(A, B).origin == "tuned"
    gemm.refresh()
    gemm.plan(A, B)
    assert waits == [1, 0.01, 0.01, 0.01, 1]


def test_an_old_sqlite_is_named_and_a_good_log_is_not_called_damaged(gemm, monkeypatch, autotune):
    record(gemm, "unroll(k)")
    before = log_path().read_bytes()
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 36, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.36.0")
    cause = "needs SQLite 3.37 or later, and this Python has 3.36.0"
    with pytest.warns(RuntimeWarning, match=cause):
        assert_array_equal(gemm(A, B), A @ B)
    with pytest.raises(Error, match=cause):
        gemm.tune(A, B)
    assert cause in autotune("best").err
    assert log_path().read_bytes() == before


def test_a_command_outwaits_a_lock_that_a_call_would_not(gemm, monkeypatch):
    record(gemm, "unroll(k)")
    monkeypatch.setattr(reader, "CALL_PATIENCE_S", 0.01)
    _, key, _ = reader.workloads(gemm.db)[0]
    other = sqlite3.connect(log_path(), check_same_thread=False)
    other.execute("BEGIN EXCLUSIVE")
    Timer(0.2, other.close).start()
    assert reader.lookup(gemm.db, key)[0].schedule == "unroll(k)"


@pytest.mark.filterwarnings("error")
@pytest.mark.unix
def test_a_log_in_a_read_only_folder_serves_calls_and_refuses_trials(configs, monkeypatch):
    with TemporaryDirectory() as name:  # unlike pytest's, a folder that any user can reach
        folder, user = Path(name), os.geteuid()
        monkeypatch.setenv("AUTOTUNE_CACHE", name)
        gemm = autotune.load(configs / "gemm.toml", db=folder / "log.db")
        record(gemm, "unroll(k)")
        gemm(A, B)
        gemm.refresh()
        gemm.db.chmod(0o444)
        folder.chmod(0o555)
        os.seteuid(user or 65534)  # permissions do not bind root
        try:
            assert_array_equal(gemm(A, B), A @ B)
            assert gemm.plan(A, B).origin == "tuned"
            with pytest.raises(autotune.Error, match=r"cannot be written: .*readonly"):
                record(gemm, "unroll(n)")
        finally:
            os.seteuid(user)


@pytest.mark.parametrize(
    "spoil",
    [
        "UPDATE workloads SET sizes = '[1]'",
        "UPDATE workloads SET sizes = json_set(sizes, '$.M', 'x')",
        "UPDATE workloads SET sizes = json_set(sizes, '$.M', 3.5)",
        "UPDATE trials SET library_speedup = 9e999, schedule = '__import__(\"os\")._exit(1)'",
    ],
)
def test_nonsense_in_a_strangers_log_is_only_data(gemm, spoil):
    record(gemm, "unroll(k)")
    with closing(sqlite3.connect(log_path())) as log, log:
        log.execute(spoil)
    with pytest.warns(RuntimeWarning):
        assert_array_equal(gemm(A, B), A @ B)
    assert gemm.plan(A, B).origin == "default"


@pytest.mark.parametrize("make", ["mkdir", pytest.param("mkfifo", marks=pytest.mark.unix)])
def test_a_log_that_is_not_a_file_gives_a_warning(gemm, make):
    getattr(os, make)(log_path())
    with pytest.warns(RuntimeWarning, match="not a file"):
        assert_array_equal(gemm(A, B), A @ B)


@pytest.mark.unix
def test_a_user_with_no_home_folder_gets_a_warning_and_right_results(configs, monkeypatch):
    for name in ("AUTOTUNE_DB", "AUTOTUNE_CACHE", "XDG_DATA_HOME", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with pytest.warns(RuntimeWarning, match="Set AUTOTUNE_CACHE"):
        assert_array_equal(autotune.load(configs / "gemm.toml")(A, B), A @ B)


def test_a_damaged_cache_gives_one_warning_and_right_results(gemm):
    gemm(A, B)
    for path in cache_folder().rglob("*.code"):
        path.write_bytes(path.read_bytes()[:-9])
    gemm.refresh()
    with pytest.warns(RuntimeWarning, match="damaged") as given:
        assert_array_equal(gemm(A, B), A @ B)
    assert len(given) == 1


def test_a_manual_schedule_is_given_as_text_or_by_name(gemm):
    manual = gemm.with_schedule("unroll( k )  # all of it")
    assert (manual.plan(A, B).schedule, manual.plan(A, B).origin) == ("unroll(k)", "manual")
    assert_array_equal(manual(A, B), A @ B)
    assert "split(m, 32)" in gemm.with_schedule("tile32x32").show(A, B, stage="schedule")
    assert gemm.with_schedule("").plan(A, B).schedule == ""
    with pytest.raises(autotune.Error, match=r"gemm, schedule, line 2: parallel\(k\)"):
        gemm.with_schedule("\nparallel(k)")(A, B)


def test_code_for_another_architecture_is_shown_but_not_run(configs, monkeypatch):
    here = autotune.load(configs / "gemm.toml").cpu
    monkeypatch.setenv("AUTOTUNE_CPU", "neoverse-n1" if here.x86 else "haswell")
    foreign = autotune.load(configs / "gemm.toml")
    assert "autotune_kernel" in foreign.show(A, B, stage="asm")
    with pytest.raises(autotune.Error, match="cannot run here"):
        foreign(A, B)


def test_code_from_another_version_of_the_compiler_is_not_reused(gemm, monkeypatch):
    def entries_after_a_call():
        gemm.refresh()
        gemm(A, B)
        return len(list(cache_folder().rglob("*.code")))

    first = entries_after_a_call()
    assert entries_after_a_call() == first
    monkeypatch.setattr(code_cache, "compiler_fingerprint", lambda: "edited")
    assert entries_after_a_call() == first + 1


def test_a_call_imports_no_search_and_with_a_warm_cache_no_compiler(gemm, configs):
    record(gemm, "unroll(k)")
    script = """
import json, sys, numpy as np, autotune
gemm = autotune.load(sys.argv[1])
for m in (4, 3):
    assert (gemm(np.ones((m, 6), "f4"), np.ones((6, 5), "f4")) == 6).all()
print(json.dumps(list(sys.modules)))
"""
    command = [sys.executable, "-c", script, configs / "gemm.toml"]
    cold, warm = (set(json.loads(subprocess.check_output(command))) for _ in range(2))
    search = {"joblib", "skopt", "sklearn", "scipy", "rich", "typer", "sqlite_utils", "psutil"}
    compiler = {"autotune.compiler.compile", "space.rules.spaces", "space.lower.apply"}
    assert not cold & search
    assert compiler <= cold
    assert not warm & compiler


def test_tuning_serves_the_next_call_and_leaves_the_arrays_alone():
    vector = "float32[N]"
    add = autotune.define(
        "Y[i] = Y[i] + X[i]", {"X": vector, "Y": vector}, {"Y": vector}, threads=1
    )
    x, y = np.ones(200, np.float32)[::2], np.zeros(100, np.float32)
    add(x, y)
    result = add.tune(x, y, trials=2, workers=1, strategy="random")
    assert_array_equal(y, 1)
    assert (add.plan(x, y).origin, add.plan(x, y).schedule) == ("tuned", result.schedule)
    assert_array_equal(add(x, y), 2)


def test_a_tuned_product_is_timed_against_blas(configs, monkeypatch):
    monkeypatch.delenv("AUTOTUNE_LIBRARY", raising=False)
    gemm, (a, b) = autotune.load(configs / "gemm.toml"), np.ones((2, 64, 64), np.float32)
    gemm.tune(a, b, trials=2, workers=1, strategy="random")
    beaten = reader.best(log_path())[0].library_speedup > LIBRARY_LEAD
    assert gemm.plan(a, b).origin == ("library" if beaten else "tuned")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda gemm: gemm.tune(A, B, trials="3"), "trials must be a whole number"),
        (lambda gemm: gemm.tune(A, B, seconds="3"), "seconds must be above 0"),
        (lambda gemm: gemm.tune(A, B, strategy=None), "bayes, random"),
        (lambda gemm: gemm.show(A, B, stage=None), "no listing"),
        (lambda gemm: gemm.with_schedule("tile4x61"), "Did you mean tile4x16"),
        (lambda gemm: autotune.load("gemm", db=3), "db must be the path"),
    ],
)
def test_a_wrong_option_is_an_error_that_names_it(gemm, misuse, message):
    with pytest.raises(autotune.InputError, match=message):
        misuse(gemm)
