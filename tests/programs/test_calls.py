import _thread
import gc
import math
import threading
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import autotune
from autotune.python.compiled import Refused
from tests.programs.differential import agrees, compiled, floats

SCALE = 2.0


def smooth(x, n):
    total = 0.0
    for i in range(1, n):
        total = total * 0.5 + x[i] - x[i - 1]
    return total


def test_a_new_shape_compiles_nothing():
    whole = compiled(smooth)
    for n in (10, 11, 500, 7):
        agrees(smooth, floats(n), n - n % 2, whole=whole)
    assert len(whole.versions) == 1


def test_checks_that_follow_from_the_sizes_leave_the_loop():
    listing = compiled(smooth).translate((floats(9), 9)).listing()
    assert "checked" not in listing


def test_an_index_out_of_bounds_names_its_line():
    whole = agrees(smooth, floats(9), 9)
    with pytest.raises(IndexError, match=r"line \d+: total = .*\nIndex 9 .* x with 9 ") as caught:
        whole(floats(9), 10)
    assert isinstance(caught.value, autotune.Error)


def test_a_refusal_has_every_cause_and_nothing_has_run():
    def mixed(x):
        x[0] = 7
        q = np.linalg.qr(x)
        for i in range(3):
            print(q, i, np.sort(x))
        return {i: 1}

    x = np.zeros((2, 2))
    with pytest.raises(Refused) as caught:
        compiled(mixed)(x)
    first = mixed.__code__.co_firstlineno
    causes = [(each.place.line - first, each.reason.split()[0]) for each in caught.value.causes]
    assert causes == [(2, "np.linalg.qr"), (4, "print"), (4, "np.sort"), (5, "`{i:")]
    assert not x.any()


def test_a_python_integer_does_not_wrap_in_silence():
    def factorial(n):
        product = 1
        while n:
            product, n = product * n, n - 1
        return product

    whole = agrees(factorial, 20)
    with pytest.raises(OverflowError, match="64 bits"):
        whole(21)


def test_a_default_that_changes_is_followed():
    @autotune.kernel(strict=True)
    def halve(n, least=1):
        while n > least:
            n //= 2
        return n

    assert [halve(40), halve(40), halve(40, 5)] == [1, 1, 5]
    halve.py_func.__defaults__ = (10,)
    assert halve(40) == 10


def test_widen_gives_numbas_numbers():
    def total(x):
        found = x[0]
        for value in x[1:]:
            found += value
        return found

    x = np.full(9, 100, np.uint8)
    assert compiled(total, widen=True)(x) == 900
    agrees(total, x)


def test_an_argument_comes_back_as_itself_and_a_view_as_a_view():
    x = floats(9)
    same, view = compiled(lambda x: (x, x[1::2]))(x)
    assert same is x
    assert view.base is x or view.base is x.base
    assert view.ctypes.data == x[1::2].ctypes.data


def test_a_read_only_array_is_read_but_not_written():
    def fill(x):
        x[0] = 1

    x = floats(9)
    x.flags.writeable = False
    assert not compiled(lambda x: x[1:])(x).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        agrees(fill, floats(9))(x)


def test_captured_values_are_followed(monkeypatch):
    options = SimpleNamespace(shift=1)
    whole = compiled(lambda x, pair: x * SCALE + options.shift + pair[0][0] * pair[1])
    for n in range(6):
        monkeypatch.setitem(globals(), "SCALE", n / 2)
        options.shift = n
        agrees(whole.function, floats(4), (floats(3), n), whole=whole)
    latest = whole.versions[0]
    options.shift = 77
    agrees(whole.function, floats(4), (floats(3), 1), whole=whole)
    assert whole.versions == [latest]


def test_results_outlive_their_program_and_nothing_leaks():
    def churn(n, fails):
        kept = np.ones(n)
        for i in range(20):
            kept = kept + np.full(n + i, 1.0)[:n]
        assert not fails
        return kept[1:], kept[:1]

    whole, process = compiled(churn), psutil.Process()
    rest, _ = whole(100_000, 0)
    used = []
    for _ in range(100):
        whole(100_000, 0)
        with pytest.raises(AssertionError):
            whole(100_000, 1)
        used.append(process.memory_info().rss)
    assert used[-1] - used[40] < 30 << 20  # an allocator takes a while to settle
    del whole
    gc.collect()
    assert (rest == 21).all()


def test_an_array_that_cannot_be_had_is_an_error():
    with pytest.raises(MemoryError):
        compiled(lambda n: np.zeros((n, n, n)))(1 << 30)


def endless_while(x):
    while x[0] < 1:
        x[1] += 1


def endless_for(x):
    for i in range(1 << 62):
        x[1] = x[1] * 0.5 + i


@pytest.mark.parametrize("function", [endless_while, endless_for])
def test_ctrl_c_stops_a_long_loop_which_lets_other_threads_run(function):
    whole, x = compiled(function), np.zeros(2)
    whole.prepare((x,))
    timer = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        whole(x)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_remainder_by_nan_is_nan():
    def remainders(k, x):
        return k[0] % np.nan, math.fmod(k[0], np.nan), math.fmod(k[0], abs(x[0]) + 1)

    assert np.isnan(compiled(remainders)(np.int8([100]), np.array([np.nan]))).all()
