import json
import signal
import subprocess
import sys
import time

import psutil

from autotune.log import reader


def schedules(db):
    return [row["schedule"] for row in reader.query(db, "SELECT schedule FROM trials ORDER BY id")]


def stopped_run(command, db, trials, how):
    """Stops a run once the log holds so many trials, and sees that no child outlives it."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tuner:
        while len(schedules(db)) < trials and tuner.poll() is None:
            time.sleep(0.05)
        children = psutil.Process(tuner.pid).children(recursive=True)
        tuner.send_signal(how)
        out, err = tuner.communicate(timeout=10)
    deadline = time.monotonic() + 5
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert children and not any(map(is_alive, children))
    assert b"Traceback" not in err and b"Warning" not in err
    return tuner.returncode, out


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_stopped_run_keeps_its_trials_and_leaves_no_process(configs, tmp_path):
    db = tmp_path / "log.db"
    command = [sys.executable, "-m", "autotune", "run", configs / "gemm.toml", "--json"]
    command += ["--size", "M=32", "--strategy", "random", "--seed", "1", "--workers", "2"]

    status, out = stopped_run(command, db, 10, signal.SIGINT)
    assert status == 130
    assert json.loads(out)[0]["time_s"] > 0
    first = schedules(db)

    stopped_run(command, db, len(first) + 3, signal.SIGKILL)
    both = schedules(db)
    assert both[: len(first)] == first
    assert len(set(both)) == len(both)
