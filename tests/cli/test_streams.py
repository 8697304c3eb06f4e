"""Commands whose standard output or error cannot be written."""

import errno
import io
import os
import subprocess
import sys

import numpy as np
import pytest

import autotune as library
from tests.logs import record

SMALL = ["--size=M=8", "--size=N=8", "--size=K=8", "--threads=1"]
FULL = "Standard output cannot be written: No space left on device. Send it somewhere else.\n"
COMMANDS = [
    ["--help"],
    ["--version"],
    ["run", "--help"],
    ["run", "gemm", "--trials=1", "--workers=1", "--json", *SMALL],
    ["best"],
    ["best", "--json"],
    ["query", "SELECT 1"],
    ["bench", "gemm", "--schedule=default", *SMALL],
    ["show", "gemm", *SMALL],
    ["explain", "gemm", "--no-measure", *SMALL],
    ["report"],
    ["export", "gemm", "--out=exported", *SMALL],
    ["log", "path"],
    ["log", "prune"],
]


class Failing(io.StringIO):
    """As a buffered file, it takes text and fails when that is flushed."""

    def __init__(self, number):
        super().__init__()
        self.error = OSError(number, os.strerror(number))

    def flush(self):
        if self.tell():
            raise self.error


@pytest.fixture
def logged(configs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTOTUNE_LIBRARY", "0")
    record(library.load(configs / "gemm.toml", threads=1), "", [np.ones((8, 8), "f4")] * 2)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: " ".join(command[:2]))
def test_every_command_names_a_full_disk(autotune, logged, monkeypatch, command):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Failing(errno.ENOSPC))
        ran = autotune(*command)
    assert ran.status == 1 and ran.err.endswith(FULL)


def test_a_command_goes_on_without_its_notes(autotune, logged, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", Failing(errno.ENOSPC))
        ran = autotune("report")
    assert (ran.status, ran.out) == (0, "report.html\n")


@pytest.mark.parametrize("command", [["--help"], ["log", "path"], ["query", "SELECT 1"]])
def test_no_standard_output_at_all_is_named(autotune, monkeypatch, command):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        ran = autotune(*command)
    assert ran.status == 1 and "Standard output cannot be written: it is closed" in ran.err


def ending_with(stdout):
    command = [sys.executable, "-m", "autotune", "log", "path"]
    done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    return done.returncode, done.stderr


@pytest.mark.linux
def test_python_adds_no_complaint_of_its_own_at_exit():
    with open("/dev/full", "w") as full:
        assert ending_with(full) == (1, FULL)


def test_a_pipe_that_nobody_reads_ends_a_command_in_silence():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        assert ending_with(pipe) == (1, "")


def test_a_label_that_a_pipes_code_page_lacks_is_escaped(autotune, logged, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert autotune("query", "SELECT 'é行'").status == 0
    assert b"\xe9\\u884c" in pipe.buffer.getvalue()


def test_the_version_is_the_packages(autotune):
    ran = autotune("--version")
    assert (ran.status, ran.out) == (0, f"autotune {library.__version__}\n")
