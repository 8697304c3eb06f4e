import pytest

from autotune import InputError
from autotune.measure.memory import affordable_workers


def test_a_large_workload_gets_fewer_workers_and_a_huge_one_is_refused(workload_of, monkeypatch):
    def workers(mebibytes):
        vectors = [{name: "float32[N]"} for name in "XY"]
        return affordable_workers(workload_of("Y[i] = X[i]", *vectors, N=mebibytes << 18))

    monkeypatch.setattr("autotune.measure.memory.free_memory", lambda: 8 << 30)
    assert (workers(1), workers(256)) == (59, 2)
    with pytest.raises(InputError, match=r"N=268435456 needs about 16\.2 GiB"):
        workers(1024)


def test_a_cluster_gives_each_host_the_workers_that_fit_in_its_memory():
    cluster = pytest.importorskip("autotune.measure.cluster", exc_type=ModuleNotFoundError)
    small, large = (
        cluster.WorkerThread("", str(gib), 4, gib << 30, "zen", None, "") for gib in (2, 9)
    )
    both = cluster.Cluster("tcp://scheduler", (small,) * 4 + (large,) * 4)
    assert both.affordable_slots(1 << 30) == [small] * 2 + [large] * 4
    assert both.affordable_slots(4 << 30) == [large] * 2
    with pytest.raises(InputError, match=r"needs about 10\.0 GiB"):
        both.affordable_slots(10 << 30)
