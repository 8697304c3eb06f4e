import sqlite3
import subprocess
import sys
from dataclasses import replace
from time import sleep

import numpy as np
import pytest

from autotune.log import reader, writer
from autotune.log.format import FORMAT, MIGRATIONS, RANK
from autotune.log.rows import Trial, WorkloadKey
from autotune.log.writer import Writer
from space.errors import Error, InputError

KEY = WorkloadKey("a" * 64, '{"N": 8}', '{"X": ["unit"]}', 1, "cpu")


@pytest.fixture
def path(tmp_path):
    odd = "#%é行" if sys.platform == "win32" else "?#%é行"
    return tmp_path / f"odd {odd} folder" / "log.db"


def fill(path, times, key=KEY, label="double", compiler=1, confirm=None):
    with Writer(path, compiler) as log:
        workload = log.add_workload(label, "{}", key, 2000)
        ids = {s: log.add_trial(workload, Trial(s, "ok", time)) for s, time in times.items()}
        if confirm:
            log.confirm(workload, {ids[schedule]: time for schedule, time in confirm.items()})


def ranking(path):
    schedules = [record.schedule for record in reader.best(path, top=10)]
    assert [row["schedule"] for row in reader.query(path, "SELECT * FROM best")] == schedules[:1]
    return schedules


def test_trials_come_back_as_they_went_in(path):
    made = [
        Trial("'); DROP TABLE trials; --", "ok", np.float32(0.5), point=(np.int64(2), 0)),
        Trial("b", "crash", error="signal 11", origin="named", space="s", space_hash="h"),
    ]
    with Writer(path, 7) as log:
        workload = log.add_workload("k", "{}", KEY, 10)
        ids = [log.add_trial(workload, trial) for trial in made]
        assert log.add_workload("k", "{}", KEY, 10) == workload
        found = reader.trials(path, KEY)  # while the run is still open
    assert [(t.id, t.trial, t.compiler) for t in found] == [
        (ids[0], made[0], 7),
        (ids[1], made[1], 7),
    ]


def test_the_best_view_has_the_documented_columns(path):
    fill(path, {"slow": 4e-6, "fast": 1e-6})
    assert reader.query(
        path, "SELECT kernel, sizes, threads, machine, schedule, time_s, gflops FROM best"
    ) == [
        {
            "kernel": "double",
            "sizes": '{"N": 8}',
            "threads": 1,
            "machine": "cpu",
            "schedule": "fast",
            "time_s": 1e-6,
            "gflops": pytest.approx(2.0),
        }
    ]


def test_a_confirmed_time_ranks_ahead_of_a_luckier_unconfirmed_one(path):
    fill(path, {"lucky": 1.0, "a": 2.0, "b": 3.0}, confirm={"a": 2.5, "b": 2.4})
    assert ranking(path) == ["b", "a", "lucky"]
    assert reader.best(path)[0].time_s == 2.4


def test_the_latest_round_wins_even_on_a_slower_day_with_the_clock_set_back(path, monkeypatch):
    fill(path, {"old": 1.0}, confirm={"old": 1.0})
    monkeypatch.setattr(writer, "time", lambda: 5.0)
    fill(path, {"new": 1.5, "old": 1.8}, confirm={"new": 1.5, "old": 1.8})
    assert ranking(path) == ["new", "old"]


def test_times_from_an_older_compiler_are_not_compared(path):
    fill(path, {"old": 1.0}, compiler=1)
    fill(path, {"new": 2.0}, compiler=2)
    assert ranking(path) == ["new", "old"]


def test_failed_trials_are_never_best(path):
    with Writer(path, 1) as log:
        log.add_trial(log.add_workload("k", "{}", KEY, 1), Trial("a", "wrong", 1e-9))
    assert ranking(path) == []


def test_a_schedule_that_is_later_found_wrong_is_withdrawn(path):
    fill(path, {"a": 1.0, "b": 2.0}, confirm={"a": 1.0, "b": 2.0})
    with Writer(path, 1) as log:
        log.add_trial(log.add_workload("double", "{}", KEY, 1), Trial("a", "wrong"))
    assert ranking(path) == ["b"]


def test_a_lookup_takes_this_machines_fastest_record_within_the_threads(path):
    fill(path, {"one": 3.0})
    fill(path, {"two": 2.0}, replace(KEY, threads=2))
    fill(path, {"eight": 1.0}, replace(KEY, threads=8))
    fill(path, {"elsewhere": 0.1}, replace(KEY, machine="other"))
    found = reader.lookup(path, replace(KEY, threads=4))
    assert [(record.schedule, record.threads) for record in found] == [("two", 2), ("one", 1)]


def test_neighbours_come_nearest_first_and_this_machines_before_anothers(path):
    others = {"far": '{"N": 40}', "near": '{"N": 10}', "untimed": '{"N": 9}'}
    for name, sizes in others.items():
        fill(path, {} if name == "untimed" else {name: 1.0}, replace(KEY, sizes=sizes))
    fill(path, {"own": 1.0})
    fill(path, {"elsewhere": 0.1}, replace(KEY, machine="other"))
    fill(path, {"unrelated": 0.1}, replace(KEY, kernel="b" * 64))
    found = [(each.records[0].schedule, each.factor) for each in reader.nearest(path, KEY, 2000)]
    assert found == [("near", 1.25), ("far", 5), ("elsewhere", 1)]


def test_a_neighbour_knows_its_lead_over_the_default(path):
    with Writer(path, 1) as log:
        workload = log.add_workload("k", "{}", replace(KEY, threads=2), 1)
        trials = [Trial("a", "ok", 9.0, origin="default"), Trial("b", "ok", 1.0)]
        default, best = (log.add_trial(workload, trial) for trial in trials)
        log.confirm(workload, {default: 3.0, best: 2.0})
    assert [each.speedup for each in reader.nearest(path, KEY, 1)] == [1.5]


def test_ranking_reads_an_index_and_sorts_nothing(path):
    fill(path, {"a": 1.0})
    ranked = f"SELECT * FROM passed WHERE workload = 1 ORDER BY {RANK}"
    for sql in (ranked, "SELECT schedule FROM best"):
        steps = [row["detail"] for row in reader.query(path, f"EXPLAIN QUERY PLAN {sql}")]
        assert any("trials_by_rank" in step for step in steps)
        assert not any("SCAN trials" in step or "TEMP B-TREE" in step for step in steps)


def test_a_label_means_the_kernel_last_run_under_it(path):
    fill(path, {"a": 1.0})
    fill(path, {"b": 1.0}, replace(KEY, kernel="b" * 64))
    assert reader.names(path) == {"double": "b" * 64, "double@aaaaaaaa": "a" * 64}
    fill(path, {}, label="twice")
    assert reader.names(path) == {"double": "b" * 64, "twice": "a" * 64}
    assert [record.kernel for record in reader.best(path)] == ["double", "twice"]


def test_a_missing_log_reads_as_empty_and_is_not_created(path):
    assert reader.best(path) == reader.lookup(path, KEY) == reader.trials(path, KEY) == []
    assert reader.query(path, "SELECT count(*) AS n FROM trials") == [{"n": 0}]
    assert not path.parent.exists()


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM trials",
        "DROP VIEW best",
        "PRAGMA user_version = 9",
        "PRAGMA query_only = OFF",
        "ATTACH '{other}' AS other",
        "VACUUM INTO '{other}'",
        "SELECT 1; DELETE FROM trials",
        "SELEKT",
    ],
)
def test_a_query_cannot_write(path, sql):
    fill(path, {"a": 1.0})
    before = path.read_bytes()
    with pytest.raises(InputError, match="query"):
        reader.query(path, sql.format(other=path.with_name("other.db")))
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_query_keeps_columns_of_the_same_name(path):
    assert reader.query(path, "SELECT 1 AS id, 2 AS id") == [{"id": 1, "id:1": 2}]


def make_newer(path):
    fill(path, {"a": 1.0})
    sqlite3.connect(path).execute(f"PRAGMA user_version = {FORMAT + 1}").connection.close()


def make_foreign(path):
    sqlite3.connect(path).execute("CREATE TABLE recipes (name)").connection.close()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (make_newer, "Upgrade"),
        (make_foreign, "not a tuning log"),
        (lambda path: path.write_text("shopping list\n" * 50), "not a tuning log"),
    ],
)
def test_a_file_that_is_not_our_log_is_refused_and_left_alone(tmp_path, make, message):
    path = tmp_path / "log.db"
    make(path)
    before = path.read_bytes()
    for use in (lambda: Writer(path, 1), lambda: reader.best(path)):
        with pytest.raises(InputError, match=message):
            use()
    assert path.read_bytes() == before


@pytest.mark.parametrize("column", ["sizes", "strides"])
def test_a_malformed_row_is_called_damage(path, column):
    fill(path, {"a": 1.0}, replace(KEY, **{column: "[1]"}))
    with pytest.raises(InputError, match="malformed row"):
        reader.best(path)


def test_an_older_log_is_migrated_once_and_keeps_its_trials(path, monkeypatch):
    fill(path, {"a": 1.0})
    monkeypatch.setattr(writer, "MIGRATIONS", (*MIGRATIONS, ("ALTER TABLE trials ADD note TEXT",)))
    monkeypatch.setattr(writer, "FORMAT", FORMAT + 1)
    monkeypatch.setattr("autotune.log.format.FORMAT", FORMAT + 1)
    for _ in range(2):
        Writer(path, 1).close()
    assert reader.query(path, "SELECT schedule, note FROM trials") == [
        {"schedule": "a", "note": None}
    ]


RUN = """
import os, sys
from pathlib import Path
from autotune.log.rows import Trial, WorkloadKey
from autotune.log.writer import Writer
log = Writer(Path(sys.argv[1]), 1)
workload = log.add_workload("k", "{}", WorkloadKey("a", "{}", "{}", 1, "cpu"), 1)
"""


def start(path, script):
    command = [sys.executable, "-c", RUN + script, path]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def count(path):
    return reader.query(path, "SELECT count(*) AS n FROM trials")[0]["n"]


def test_four_writers_create_and_fill_one_log_while_it_is_read(path):
    script = "for n in range(25): log.add_trial(workload, Trial(str(n), 'ok', 1.0 + n))"
    runs = [start(path, script) for _ in range(4)]
    while any(run.poll() is None for run in runs):
        assert len(reader.best(path)) <= 1
        sleep(0.01)
    assert [run.communicate()[1] for run in runs] == [""] * 4
    assert count(path) == 100


@pytest.mark.unix
def test_a_full_disk_is_reported_and_what_was_logged_stays_whole(path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
while True: print(log.add_trial(workload, Trial("x" * 3000, "ok", 1.0)))
"""
    reported, errors = start(path, script).communicate()
    assert f"The log {path} cannot be written" in errors
    assert count(path) == len(reported.split()) > 0
    assert reader.query(path, "PRAGMA integrity_check") == [{"integrity_check": "ok"}]


def test_a_log_is_readable_after_a_run_was_killed_in_mid_write(path):
    script = """
log.add_trial(workload, Trial("kept", "ok", 1.0))
with log.transaction() as db:
    db.execute("UPDATE trials SET schedule = hex(zeroblob(4000000))")
    os._exit(9)  # as sudden as a kill
"""
    start(path, script).communicate()
    assert path.with_name("log.db-journal").exists()
    assert [record.schedule for record in reader.best(path)] == ["kept"]


def test_a_log_that_cannot_be_made_says_so(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Error, match="cannot be written"):
        Writer(tmp_path / "file" / "log.db", 1)


@pytest.mark.windows
def test_a_log_is_read_at_a_path_that_is_spelt_as_on_a_share(path):
    start(path, "log.add_trial(workload, Trial('a', 'ok', 1.0))").communicate()
    assert count(type(path)(rf"\\?\{path}")) == 1
