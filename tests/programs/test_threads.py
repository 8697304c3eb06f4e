"""Loops of serial code whose iterations threads share, and those that they must not."""

import _thread
import threading

import numpy as np
import pytest

from autotune.compiler.serial import sharing
from tests.programs.differential import agrees, compiled, floats, integers

prange = range


@pytest.fixture(autouse=True)
def any_work_is_enough(monkeypatch):
    monkeypatch.setattr(sharing, "SAMPLE", 1)
    monkeypatch.setattr(sharing, "LEAST_SHARED", 1)


def is_shared(function, *arguments):
    whole = agrees(function, *arguments, whole=compiled(function, threads=3))
    return any(each.reason.startswith("Threads") for each in whole.places())


def halvings(x):
    counts, total, deepest = np.zeros(len(x), np.int32), 0.0, x[0]
    for i in range(len(x)):
        value, n = abs(x[i]), 0
        while value > 1e-3:
            value, n = value / 2, n + 1
            total += value
        counts[i] = n
        deepest = np.minimum(deepest, value)
    return counts, total, deepest


def with_scratch(x):
    for i in range(len(x)):
        old, new = x[i].copy(), np.empty(x.shape[1])
        while old[0] < 4:
            new[:] = np.abs(old[::-1]) + 1
            old, new = new, old
        x[i] = old


def swapped(x):
    old, new = x.copy(), x.copy()
    for _ in range(3):
        for i in prange(1, len(x)):
            new[i] = old[i - 1] + old[i]
        old, new = new, old
    return old


@pytest.mark.parametrize(
    ("function", "x"),
    [(halvings, floats(500)), (with_scratch, floats(200, 9)), (swapped, floats(99))],
)
def test_independent_iterations_are_shared(function, x):
    assert is_shared(function, x)


def recurrence(x):
    for i in prange(1, len(x)):
        x[i] += x[i - 1]


def sometimes_carried(x):
    last = 0.0
    for i in prange(len(x)):
        if x[i] > 0:
            last = x[i]
        x[i] = last


def running_total(x):
    total = 0.0
    for i in prange(len(x)):
        total += x[i]
        x[i] = total


def read_afterwards(x):
    for i in prange(len(x)):
        x[i] = last = x[i] * 2
    return last


def stops_early(x):
    for i in prange(len(x)):
        if x[i] > 0.9:
            break
        x[i] = 0


def outer_scratch(x):
    scratch = np.zeros(1)
    for i in prange(len(x)):
        scratch[0] = x[i]
        x[i] = scratch[0] * 2


def aliased(x):
    other = x[::-1] if x[0] < 1 else x.copy()
    for i in prange(len(x)):
        x[i] += other[i]


def appends(x):
    found = [x[0]]
    for i in prange(len(x)):
        found.append(x[i])
    return found


@pytest.mark.parametrize(
    "function",
    [
        *(recurrence, sometimes_carried, running_total, read_afterwards),
        *(stops_early, outer_scratch, aliased, appends),
    ],
)
def test_a_wrong_prange_runs_in_order(function):
    assert not is_shared(function, floats(99))


def test_the_error_is_that_of_the_first_iteration_to_fail():
    def gather(x, at):
        out = np.empty(len(at))
        for i in prange(len(at)):
            while at[i] == 7:  # Python never gets this far
                out[i] += 1
            out[i] = x[at[i]]
        return out

    whole, at = compiled(gather, threads=3), integers(5, 9000)
    agrees(gather, floats(5), at, whole=whole)
    at[2900:], at[6000:] = np.arange(100, 6200), 7
    with pytest.raises(IndexError, match="Index 100 is out"):
        whole(floats(5), at)
    assert whole.versions[0].loaded.shared


def test_without_prange_an_error_leaves_the_arguments_as_python_does():
    def follow(out, links):
        for i in range(len(out)):
            at = i
            while at:
                at, out[i] = links[at], out[i] + 1

    links = np.arange(300) // 2
    links[100] = 999
    assert not is_shared(follow, np.zeros(300), links)


def test_ctrl_c_stops_an_endless_iteration_on_any_thread():
    def waits(x):
        for i in range(len(x)):
            while x[i, 0] < 1:
                x[i, 1] += 1

    whole, x = compiled(waits, threads=2), np.ones((100_000, 2))
    whole(x)
    assert whole.versions[0].loaded.shared
    for endless in (10, 50_010):
        x[:, 0] = np.arange(len(x)) != endless
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, _thread.interrupt_main).start()
            whole(x)
