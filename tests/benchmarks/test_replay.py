import pytest

from benchmarks.search import strategies
from benchmarks.search.recorded_pool import Landscape
from benchmarks.search.recording import FOLDER, Recording


@pytest.fixture(scope="module")
def landscapes():
    names = ("attention", "unsharp")
    return {name: Landscape(Recording.read(FOLDER / f"{name}.json.gz")) for name in names}


def test_a_replay_gives_the_same_speeds_each_time_and_fills_its_tables(landscapes):
    logs = {name: strategies.logged(own, guided=True) for name, own in landscapes.items()}
    first, again = (strategies.replays(landscapes, logs, guided=True, seeds=1) for _ in range(2))
    for name, curves in first.items():
        assert (strategies.log_speeds(curves) == strategies.log_speeds(again[name])).all()
    assert "| bayes, with a log, 25 | 0." in strategies.section(first, 25).replace("| 1.", "| 0.")
    assert "| unsharp | choosing |" in strategies.recordings(landscapes)
