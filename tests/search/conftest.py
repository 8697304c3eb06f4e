from types import SimpleNamespace

import pytest


@pytest.fixture
def clock(monkeypatch):
    """The tuner's monotonic clock, which moves only when a test adds to `now`."""
    clock = SimpleNamespace(now=1024.0)
    clock.monotonic = lambda: clock.now
    for name in ("budget", "pool", "run", "scheduler"):
        monkeypatch.setattr(f"autotune.search.{name}.time", clock)
    for name in ("measurer", "remeasure"):
        monkeypatch.setattr(f"autotune.measure.{name}.time", clock)
    return clock
