import json

import pytest

from benchmarks import compare
from benchmarks.cases import read_cases, select

KERNEL = """
compute = "Y[i] = max(X[i + 1], 0)"
inputs = { X = "float32[N]" }
outputs = { Y = "float32[N - 1]" }
sizes = [{ N = 101 }, { N = 33 }]
"""

NUMPY_VERSIONS = """
import numpy as np

def ramp(x, out):
    np.maximum(x[1:], 0, out=out)

def ramp_by_fmax(x, out):
    np.fmax(x[1:], 0, out=out)

def ramp_by_doing_nothing(x, out):
    pass
"""


def test_the_configs_hold_25_workloads_that_a_file_or_an_id_selects(configs):
    cases = read_cases(configs)
    assert len({case.id for case in cases}) == 25
    assert len(select(cases, ["gemm_shapes", "softmax"])) == 6
    assert select(cases, ["gemm_shapes-16x1024x1024"])[0].outputs[0].shape == (16, 1024)
    with pytest.raises(ValueError, match="no workload 'sofmax'"):
        select(cases, ["sofmax"])


@pytest.mark.unix  # contenders are paused with signals
def test_a_comparison_times_only_right_results_and_an_update_keeps_other_rows(tmp_path):
    (tmp_path / "ramp.toml").write_text(KERNEL)
    (tmp_path / "with_numpy.py").write_text(NUMPY_VERSIONS)
    arguments = ["--cases", str(tmp_path), "--out", str(tmp_path / "race")]
    arguments += ["--peers", "numpy", "--threads", "1", "--no-tune"]

    assert compare.main([*arguments, "--rounds", "1"]) == 0
    assert compare.main([*arguments, "--rounds", "2", "--only", "ramp-33", "--update"]) == 0

    kept, replaced = json.loads((tmp_path / "race.json").read_text())["rows"]
    ours, exact, careless, lazy = replaced["entries"]
    assert (kept["workload"], len(kept["entries"][0]["times"])) == ("ramp-101", 1)
    assert (ours["column"], len(ours["times"]), ours["notes"]) == ("autotune", 2, [])
    assert (exact["notes"], careless["notes"]) == ([], ["drops NaN"])
    assert "32 of 32 elements are wrong" in lazy["error"]
    assert not lazy["times"]
    assert "on 2 of 2 workloads" in (tmp_path / "race.md").read_text()
