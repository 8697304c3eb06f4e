"""Stops runs at random moments, and looks at what each leaves behind."""

import argparse
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from autotune.log import reader
from benchmarks.cases import CONFIGS
from benchmarks.tables import head, row

# The command line, but reporting every trial. A shell's background jobs would ignore Ctrl-C.
TUNER = """
import signal, autotune.cli.main, autotune.cli.progress
signal.signal(signal.SIGINT, signal.default_int_handler)
autotune.cli.progress.PIPED_LINE_S = -1
autotune.cli.main.main()
"""
RUN = ["run", str(CONFIGS / "transpose.toml"), "--size=M=96", "--size=N=80", "--json"]
GRACE_S = 5.0
WINDOWS = sys.platform == "win32"
# There Ctrl-C goes to a whole console, so a run gets one of its own, and this program joins it.
APART = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"start_new_session": True}
CTRL_C = """
import ctypes, sys
kernel32 = ctypes.windll.kernel32
kernel32.FreeConsole()
assert kernel32.AttachConsole(int(sys.argv[1]))
kernel32.SetConsoleCtrlHandler(None, True)
assert kernel32.GenerateConsoleCtrlEvent(0, 0)
"""


@dataclass(frozen=True)
class Ending:
    status: int
    seconds: float  # from the signal to the exit
    out: str
    err: str
    reported: int  # trials
    logged: int  # in this run
    whole: bool  # by SQLite's integrity check, and with no schedule tried twice
    survivors: int  # processes


def schedules(db: Path) -> list[str]:
    return [row["schedule"] for row in reader.query(db, "SELECT schedule FROM trials ORDER BY id")]


def disturbed_run(db: Path, disturb: Callable[[subprocess.Popen], None], *flags: str) -> Ending:
    """`disturb` is called once the run has said that it is tuning."""
    before = len(schedules(db))
    command = [sys.executable, "-c", TUNER, *RUN, f"--db={db}", "--trials=100000", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **APART) as tuner:
        try:
            tuner.stderr.readline()
            disturb(tuner)
            start = time.monotonic()
            out, err = tuner.communicate(timeout=60)
        finally:
            tuner.kill()
    seconds = time.monotonic() - start
    while (survivors := _session(tuner.pid)) and time.monotonic() < start + seconds + GRACE_S:
        time.sleep(0.05)
    reported = max(map(int, re.findall(r"^(\d+)/\d+ trials", err, re.MULTILINE)), default=0)
    logged = schedules(db)
    whole = _passes_check(db) and len(set(logged)) == len(logged)
    return Ending(
        tuner.returncode, seconds, out, err, reported, len(logged) - before, whole, survivors
    )


def press_ctrl_c(tuner: subprocess.Popen) -> None:
    if WINDOWS:
        subprocess.run([sys.executable, "-c", CTRL_C, str(tuner.pid)], check=True)
    else:
        os.killpg(tuner.pid, signal.SIGINT)


def wait_for_trials(db: Path, trials: int, tuner: subprocess.Popen) -> None:
    while len(schedules(db)) < trials and tuner.poll() is None:
        time.sleep(0.05)


def _session(leader: int) -> int:
    """How many live processes the leader started, even if they have been orphaned."""
    count = 0
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            process = psutil.Process(pid)  # an orphan on Windows keeps its parent's number
            origin = process.ppid() if WINDOWS else os.getsid(pid)
            count += origin == leader and process.status() != "zombie"
    return count


def _passes_check(db: Path) -> bool:
    with closing(sqlite3.connect(db)) as log:
        return log.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def soak(how: signal.Signals, runs: int, flags: list[str]) -> str:
    """Five runs in a row share a log, so that each continues from a stopped one."""

    def stopped(db: Path) -> Ending:
        # A sixth of the runs are stopped as they start, and the others among their trials.
        trials = len(schedules(db)) + random.choice([0, 1, 1, 2, 4, 8])

        def disturb(tuner: subprocess.Popen) -> None:
            wait_for_trials(db, trials, tuner)
            time.sleep(random.random())
            tuner.send_signal(how)

        return disturbed_run(db, disturb, *flags)

    with tempfile.TemporaryDirectory() as folder:
        endings = [stopped(Path(folder, f"{run // 5}.db")) for run in range(runs)]
    expected = 130 if how == signal.SIGINT else -how
    unclean = [e for e in endings if e.status != expected or "Traceback" in e.err]
    for ending in unclean:
        print(ending, file=sys.stderr)
    cells = [
        how.name,
        runs,
        sum(ending.reported for ending in endings),
        sum(max(0, ending.reported - ending.logged) for ending in endings),
        sum(not ending.whole for ending in endings),
        sum(ending.survivors for ending in endings),
        len(unclean),
        f"{max(ending.seconds for ending in endings):.2f} s",
    ]
    return row(*cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("signal", choices=["SIGKILL", "SIGTERM", "SIGINT"])
    parser.add_argument("--runs", type=int, default=50)
    options, flags = parser.parse_known_args()  # the others are for `autotune run`
    faults = ("lost", "damaged logs", "survivors", "unclean exits")
    print(head("signal", "runs", "trials reported", *faults, "slowest exit"))
    print(soak(signal.Signals[options.signal], options.runs, flags))
