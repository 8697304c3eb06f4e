from types import SimpleNamespace

import pytest

from autotune import InputError
from autotune.measure.memory import affordable_workers


def test_a_large_workload_gets_fewer_workers_and_a_huge_one_is_refused(workload_of, monkeypatch):
    def workers(mebibytes):
        vectors = [{name: "float32[N]"} for name in "XY"]
        return affordable_workers(workload_of("Y[i] = X[i]", *vectors, N=mebibytes << 18))

    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=8 << 30))
    assert (workers(1), workers(256)) == (59, 2)
    with pytest.raises(InputError, match=r"N=268435456 needs about 16\.2 GiB"):
        workers(1024)
