import json
import subprocess
import sys
import time

import pytest

from benchmarks.search.stopping import RUN, disturbed_run, press_ctrl_c, schedules, wait_for_trials

FLAGS = ["--strategy=random", "--seed=1", "--workers=2"]


def after(db, trials, action):
    """Acts on a run once the log holds so many trials."""

    def disturb(tuner):
        wait_for_trials(db, trials, tuner)
        action(tuner)

    return disturb


def assert_clean(ending):
    assert ending.whole and not ending.survivors
    assert ending.logged >= ending.reported > 0
    assert "Traceback" not in ending.err and "Warning" not in ending.err


def test_a_stopped_run_keeps_its_trials_and_leaves_no_process(tmp_path):
    db = tmp_path / "log.db"
    ending = disturbed_run(db, after(db, 10, press_ctrl_c), *FLAGS)
    assert_clean(ending)
    assert ending.status == 130
    assert json.loads(ending.out)[0]["time_s"] > 0
    first = schedules(db)

    assert_clean(disturbed_run(db, after(db, len(first) + 3, lambda run: run.kill()), *FLAGS))
    assert schedules(db)[: len(first)] == first


@pytest.mark.linux
def test_a_run_that_fills_the_disk_says_so_and_its_log_stays_whole(tmp_path):
    import resource

    db = tmp_path / "log.db"

    def fill_disk(tuner):
        resource.prlimit(tuner.pid, resource.RLIMIT_FSIZE, (db.stat().st_size,) * 2)

    ending = disturbed_run(db, after(db, 2, fill_disk), *FLAGS)
    assert_clean(ending)
    assert ending.status == 1
    assert f"The log {db} cannot be written" in ending.err


def test_four_runs_create_and_fill_one_log_while_it_is_read(tmp_path):
    command = [sys.executable, "-m", "autotune", *RUN, "--trials=5", "--workers=1"]
    runs = [
        subprocess.Popen(
            [*command, f"--size=M={rows}", "--strategy=random"], stdout=subprocess.PIPE
        )
        for rows in (32, 48, 64, 80)
    ]
    counts = []
    while any(run.poll() is None for run in runs):
        counts.append(len(schedules(tmp_path / "log.db")))
        time.sleep(0.05)
    assert [json.loads(run.communicate()[0])[0]["trials"] for run in runs] == [5] * 4
    assert counts == sorted(counts)
    assert len(schedules(tmp_path / "log.db")) == 20
