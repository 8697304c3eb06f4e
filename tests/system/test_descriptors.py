"""With too few file descriptors, the work is done or the error says why not."""

import json
import subprocess
import sys

import pytest

from autotune import Error
from autotune.system.boundary import boundary

pytest.importorskip("resource")

# Each attempt has one more descriptor than the last, so each open in turn is the one to fail.
SWEEP = """
import json, os, resource, sys, warnings
import numpy as np
import autotune

def sweep(work):
    errors = []
    while True:
        resource.setrlimit(resource.RLIMIT_NOFILE, (3 + len(errors), hard))
        try:
            work()
            return errors
        except autotune.Error as error:
            errors.append(str(error))
            assert len(errors) < 40, errors

def double():
    return autotune.define("Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"})

def call():
    assert (double()(x) == 2).all() and (autotune.fuse(lambda x: x + 1)(x) == 2).all()

def tune():
    assert not double().tune(x, trials=2, workers=1).failed

x, (_, hard) = np.ones(40, "f4"), resource.getrlimit(resource.RLIMIT_NOFILE)
with warnings.catch_warnings(record=True) as given:
    errors = [sweep(call), sweep(lambda: double().explain(x, measure=False)), sweep(tune)]
print(json.dumps([*errors, [str(each.message) for each in given]]))
"""


def test_a_call_and_a_tune_work_or_say_that_too_many_files_are_open():
    done = subprocess.run([sys.executable, "-c", SWEEP], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    *errors, warnings = json.loads(done.stdout)
    assert all(errors)
    for message in [*warnings, *(message for each in errors for message in each)]:
        assert "too many open files" in message.lower()


def test_a_shortage_is_found_under_another_librarys_error_and_nothing_else_is_taken_for_one():
    with pytest.raises(Error, match="ulimit -n"), boundary:
        try:
            raise ImportError("cannot open shared object file: Too many open files")
        except ImportError as error:
            raise RuntimeError("The install seems to be broken") from error
    with pytest.raises(PermissionError), boundary:
        raise PermissionError(13, "Permission denied")
