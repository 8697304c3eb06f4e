"""Over a series of calls, a decorated function has the plain one's results, types and effects."""

import builtins
import contextlib
import io
import queue
import re
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import autotune
from tests.python.undecorated import from_cell

pytestmark = pytest.mark.filterwarnings("ignore")

HEADER = """\
import collections, contextlib, dataclasses, decimal, functools, heapq, io, itertools, json
import queue, random, typing
from types import SimpleNamespace as Bag
class Box: pass
def A(*shape, t=float): return (np.arange(math.prod(shape)) * 7 % 11 - 3).astype(t).reshape(shape)
"""
TEXT = Path(__file__).with_name("histories.txt").read_text()
PROGRAMS = [
    pytest.param(getattr(autotune, decorator), source, steps, id=f"{name}-{decorator}")
    for name, decorators, source, steps in re.findall(r"(?s)## (\w+) (.*?)\n(.*?)--\n([^#]*)", TEXT)
    for decorator in decorators.split()
]


def described(value):
    """With its type, and its numbers to seven digits."""
    if isinstance(value, np.ndarray):
        return type(value).__name__, value.dtype, described(value.tolist())
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, *map(described, items)
    if isinstance(value, float | complex | np.inexact):
        return type(value), f"{value + 0:.6e}"
    return type(value).__name__, value if isinstance(value, int | str | np.generic) else None


def history(decorator, source, steps):
    """For each step: its value or its kind of error, its calls' arguments, and what it prints."""
    names = from_cell(HEADER + source).__globals__
    function, events = decorator(names["f"]), []

    def call(*args):
        try:
            return function(*args)
        finally:
            events.append(described(args))

    names["F"] = call
    for step in steps.strip().splitlines():
        is_statement = re.match(r"[\w.\[\]]+ \+?= |for |with ", step)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                events.append(described((exec if is_statement else eval)(step, names)))
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                events.append(next(x for x in type(error).__mro__ if x in vars(builtins).values()))
        events.append(printed.getvalue())
    return events


@pytest.mark.parametrize(("decorator", "source", "steps"), PROGRAMS)
def test_a_history_of_calls_is_the_plain_functions(decorator, source, steps):
    assert history(decorator, source, steps) == history(lambda plain: plain, source, steps)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("x[0] = 1\n return MEMBER", 1),
        ("a = np.where(x[0] > 0, x[0], 1.0)\n return a", np.float64(1)),
        ("s = np.zeros(())\n s += x[1]\n return s", np.float64(4)),
        ("out = [len(x), x[0]]\n out[1] += 1\n return out[0]", np.float64(3)),
        ("if x[0] > 0: t = x[1]\n return t", np.float64(4)),
        ("while x[0] < 0: x[0] = 2**53\n return float(x[0]) == int(x[0]) + 1", True),
    ],
)
def test_the_stated_differences_are_as_stated(body, expected):
    source = f"import enum\nMEMBER = enum.IntEnum('Mode', 'A').A\ndef f(x):\n {body}\n"
    found = autotune.kernel(from_cell(source))(np.array([-3.0, 4.0, 0.0]))
    assert (type(found), found) == (type(expected), expected)


@pytest.mark.parametrize("constant", ["json.loads('[2.0]')[0]", "doubled(1.0)"])
def test_a_pure_library_call_on_constants_is_traced_once(constant):
    setup = "import numba\ndoubled = numba.njit(lambda v: 2 * v)\n" * ("doubled" in constant)
    if setup:
        pytest.importorskip("numba")
    kernel = autotune.fuse(from_cell(f"{HEADER}{setup}def f(x): return x * {constant}\n"))
    with warnings.catch_warnings(action="error"):
        first, second = (kernel.specialize([np.ones(1)]).translation for _ in range(2))
    assert first is second and kernel(np.ones(1)) == 2


def test_a_trace_that_is_undone_keeps_what_another_thread_has_changed():
    source = "b = Bag(n=0, stop=False)\ndef f(x):\n    b.n += 1\n    wait()\n    return np.sort(x)"
    names = from_cell(HEADER + source).__globals__
    asked, done = queue.SimpleQueue(), queue.SimpleQueue()

    def other():
        while asked.get():
            names["b"].stop = True
            done.put(True)

    names["wait"] = lambda: asked.put(True) or done.get()
    threading.Thread(target=other).start()
    try:
        with pytest.raises(autotune.InputError, match="sort cannot be traced"):
            autotune.fuse(names["f"]).formula(np.ones(2))
    finally:
        asked.put(False)
    assert (names["b"].n, names["b"].stop) == (0, True)
