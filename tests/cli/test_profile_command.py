import json
import sys

import numpy as np
import pytest

from autotune import profile
from autotune.search.scheduler import Scheduler

SCRIPT = """
import sys
import numpy as np
import autotune

@autotune.kernel
def relax(u):
    while u[1] < 20:
        for i in range(len(u)):
            u[i] += 1
    return np.sort(u)

if __name__ == "__main__":
    print("given", sys.argv[1:])
    relax(np.zeros(1 << 18))
    sys.modules["relaxing"] = relax
    {ending}
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setitem(sys.modules, "relaxing", None)
    monkeypatch.setenv("AUTOTUNE_THREADS", "1")

    def write(ending=""):
        (path := tmp_path / "script.py").write_text(SCRIPT.format(ending=ending))
        return path

    return write


def test_a_script_is_profiled_and_its_regions_are_tuned_and_then_used(
    autotune, script, monkeypatch
):
    def two_trials(self, trials, seconds, started, rightly=Scheduler.__init__):
        rightly(self, 2, seconds, started)

    monkeypatch.setattr(Scheduler, "__init__", two_trials)
    run = autotune("profile", script(), "--tune=600", "--workers=1", "--json", "--", "-x", "1")
    [row] = json.loads(run.out)
    assert run.status == 0 and "given ['-x', '1']" in run.err and "the whole program" in run.err
    assert (row["count"], row["origin"], row["trials"]) == (20, "default", 2)
    assert 0 < row["after_s"] <= row["before_s"] == row["total_s"]

    with profile() as later:
        assert (sys.modules["relaxing"](np.zeros(1 << 18)) == 20).all()
    assert [row["origin"] for row in later.rows] == ["tuned"]


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(3)", 3), ("1 / 0", 1)])
def test_a_script_that_fails_gets_its_table_and_no_tuning(autotune, script, ending, status):
    run = autotune("profile", script(ending), "--tune=600")
    assert run.status == status and "20 calls took" in run.out and "nothing is tuned" in run.err
    assert ("ZeroDivisionError" in run.err) == (status == 1) and "runpy" not in run.err


def test_bad_input_is_refused_before_the_script_runs(autotune, script):
    for run in autotune("profile", "absent.py"), autotune("profile", script(), "--tune=0"):
        assert (run.status, run.out) == (2, "")
