import psutil
import pytest

from autotune.compiler.target import host_cpu
from autotune.measure import children
from autotune.measure.measurer import Measurer
from autotune.measure.worker_pool import WorkerPool
from tests.kernels import config


@pytest.fixture
def started():
    """Gives the processes that the test has started, and that still run."""
    children.end_idle()
    before = set(psutil.Process().children())
    yield lambda: set(psutil.Process().children()) - before
    children.end_idle()


def passes(worker_pool):
    outcome = dict(Measurer(worker_pool).measure([""]))[""]
    worker_pool.rest()
    return isinstance(outcome, float)


def pool_of(size, **options):
    return WorkerPool(config("total", N=size), host_cpu(), 1, **options)


def test_one_child_serves_workloads_in_turn_and_the_next_run_unless_it_has_died(started):
    with pool_of(9) as first:
        assert passes(first)
        with pool_of(4096, cold={"X": 1 << 16}) as second:
            assert passes(second) and passes(first) and passes(second)
    [child] = started()
    with pool_of(10) as third:
        assert passes(third) and started() == {child}
    with pool_of(11) as fourth:
        child.kill()
        assert passes(fourth)


def test_a_child_from_before_the_environment_changed_is_replaced(started, monkeypatch):
    children.start_ahead()
    [old] = started()
    monkeypatch.setenv("AUTOTUNE_THREADS", "3")
    children.start_ahead()
    assert len(started()) == 1 and old not in started()
