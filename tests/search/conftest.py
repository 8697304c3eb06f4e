from types import SimpleNamespace

import pytest

from autotune.measure.outcome import Built, Failure
from autotune.measure.worker import Worker
from space.rules.analysis import Analysis


@pytest.fixture
def clock(monkeypatch):
    """The tuner's monotonic clock, which moves only when a test adds to `now`."""
    clock = SimpleNamespace(now=1024.0)
    clock.monotonic = lambda: clock.now
    for name in ("budget", "finalists", "parts", "pool", "run", "scheduler", "tune"):
        monkeypatch.setattr(f"autotune.search.{name}.time", clock)
    for name in ("measurer", "remeasure"):
        monkeypatch.setattr(f"autotune.measure.{name}.time", clock)
    return clock


@pytest.fixture
def machine(clock, monkeypatch):
    """Workers that run nothing. Each request moves the clock by what it would have taken.

    A test sets `seconds`, the time of a call for a workload and a schedule, and may set `is_wrong`.
    """
    machine = SimpleNamespace(checked=[], is_wrong=lambda workload, schedule: False)

    class Pretender(Worker):
        host, cores = "", 1

        def set_up(self, setup):
            self.workload = setup.workload

        def close(self):
            pass

        def ask(self, timeout, method, *arguments):
            return getattr(self, f"_{method}")(*arguments)

        def _calls(self, codes, count):
            times = [machine.seconds(self.workload, code.decode()) for code in codes]
            clock.now += count * sum(times)
            return times

        def _analyse(self, schedules):
            return [Analysis((), True, 0, False, f"loops of {each}") for each in schedules]

        def _compile(self, schedule):
            clock.now += 0.1
            return schedule.encode()

        def _check(self, code):
            machine.checked.append((self.workload, code.decode()))
            if machine.is_wrong(self.workload, code.decode()):
                return Failure("wrong", "it is")
            return Built(code, *self._calls([code], 2))

        def _compare(self, known, codes):
            times = self._calls(known + codes, 2)
            return [each / times[0] for each in times]

        def _benchmark(self, codes, seconds, pause):
            start, times = clock.now, self._calls(codes, 1)
            rounds = max(1, min(9, int(seconds / sum(times))))
            clock.now = max(start + seconds, clock.now)
            return [times] * rounds

    monkeypatch.setenv("AUTOTUNE_LIBRARY", "0")
    monkeypatch.setattr("autotune.measure.worker_pool.Process", Pretender)
    monkeypatch.setattr("autotune.measure.worker_pool._with_cases", lambda s, _: [(s[0], [])])
    monkeypatch.setattr("autotune.search.scheduler.least_seconds", lambda workload: 1e-4)
    return machine
