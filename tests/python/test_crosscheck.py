"""Each tuning run first compares a decorated function's formula with the function itself."""

import operator
import pickle
import sqlite3
import sys
import warnings
from functools import wraps

import numpy as np
import pytest

import autotune
from autotune.python import crosscheck
from space.frontend.loops import expressions
from space.frontend.tracing import trace  # noqa: F401 - it fills the table
from space.frontend.tracing.dispatch import HANDLERS
from tests.python.undecorated import from_cell

LOOPS = """\
def f(A, x, count):
    y = np.empty(count, A.dtype)
    for i in range(count):
        y[i] = 0
        for j in range(len(x)):
            y[i] += A[i, j] - x[j]
    return y
"""
A, X = np.ones((3000, 2000), "float32"), np.ones(2000, "float32")


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(crosscheck, "SECONDS", 600)


@pytest.fixture
def faults(monkeypatch):
    """Loops add where they should subtract, and NumPy's max becomes its min."""
    for node, function in expressions.FUNCTIONS.items():
        if function is operator.sub:
            monkeypatch.setitem(expressions.FUNCTIONS, node, operator.add)
    monkeypatch.setitem(HANDLERS, "max", HANDLERS["min"])


def compare(kernel, *args):
    kernel.specialize(kernel.bind(args, {})[0]).kernel.source.crosscheck()


def assert_nothing_logged(db):
    assert not db.exists() or not sqlite3.connect(db).execute("select * from trials").fetchall()


def test_a_wrong_translation_stops_tuning_before_any_trial(faults, tmp_path):
    db = tmp_path / "log.db"
    with pytest.raises(autotune.Error, match=r"f and its translation differ.* the result\[0\] is"):
        autotune.kernel(from_cell(LOOPS), db=db).tune(A, X, 3000, trials=1)
    with pytest.raises(autotune.Error, match=r"differ.* the result\['top'\]\[0\] is"):
        autotune.fuse(lambda a: {"top": a.max(1)}, db=db).tune(A, trials=1)
    assert_nothing_logged(db)
    assert (A == 1).all() and (X == 1).all()


def test_a_wrong_update_in_place_is_found(faults):
    def shift(x):
        x -= x.max()

    with pytest.raises(autotune.Error, match=r"x\[0\] is"):
        compare(autotune.fuse(shift), X)


def test_einsum_is_compared(monkeypatch):
    right = HANDLERS["einsum"]
    monkeypatch.setitem(HANDLERS, "einsum", wraps(right)(lambda *a, **k: -right(*a, **k)))
    with pytest.raises(autotune.Error, match="differ"):
        autotune.einsum.kernel("ij,j->i", threads=1).tune(A, X, trials=1)


def test_the_profiler_compares(faults):
    with autotune.profile() as profile:
        autotune.fuse(lambda a: a.max(1))(A)
    with pytest.raises(autotune.Error, match="differ"):
        profile.tune(trials=1)


def test_the_command_line_compares(faults, autotune, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    script = tmp_path / "mine.py"
    script.write_text(
        "import autotune, numpy\n@autotune.fuse(example=[numpy.ones(9)])\n"
        "def top(x):\n    return x.max()\n"
    )
    ran = autotune("run", f"{script}:top", "--size", "M=5000", "--trials", 1)
    assert ran.status and "translation differ" in " ".join(ran.err.split())
    assert pickle.loads(pickle.dumps(sys.modules["autotune"].load(f"{script}:top"))).name == "top"


RIGHT_LOOPS = {
    "product": (LOOPS, A, X, 3000),
    "chaos": (
        "def f(x, steps):\n for t in range(steps):\n  for i in range(len(x)):\n"
        "   x[i] = 3.9 * math.sin(x[i]) * (1 - x[i] / 3)",
        X,
        500,
    ),
    "chaos of a fixed length": (
        "def f(x):\n for t in range(80):\n  for i in range(len(x)):\n"
        "   x[i] = 3.99 * x[i] * (1 - x[i])",
        X,
    ),
    "undefined on negatives": ("def f(x):\n return math.log(x[0]) + math.sqrt(x[1])", X),
    "empty gives zeros": (
        "def f(x):\n y = np.empty(len(x))\n for i in range(1, len(x)):\n  y[i] += x[i]\n return y",
        X,
    ),
    "sizes that differ by two": (
        "def f(x, y):\n assert len(x) == len(y) + 2\n for i in range(len(y)):\n  y[i] = x[i + 2]",
        np.ones(1002),
        np.ones(1000),
    ),
    "several results": ("def f(x, s):\n x[0] = s\n return x, x[1] > 0, s, None", X, 0.5),
}
WEIGHTS = np.random.default_rng(0).random((2000, 7), "float32")
RIGHT_ARRAYS = {
    "captured weights": (lambda a: np.tanh(a @ WEIGHTS), A),
    "variance": (lambda a: (a - a.mean(0)) / np.sqrt(a.var(0) + 1e-5), A),
    "cancellation": (lambda a: (a - a.mean()).sum(), A),
    "masked logarithm": (lambda x: np.where(x > 0, np.log(x), 0), X),
    "cast out of range": (lambda x: (x * 100).astype("uint8"), X),
    "fixed reshape": (lambda x: x.reshape(-1, 100).argmax(1), X),
    "integers": (lambda x: x // 3 + (x > 1), np.ones(500, "int8")),
}


@pytest.mark.parametrize("name", [*RIGHT_LOOPS, *RIGHT_ARRAYS])
def test_a_right_translation_raises_no_alarm(name):
    function, *args = (RIGHT_LOOPS | RIGHT_ARRAYS)[name]
    kernel = (
        autotune.kernel(from_cell(function)) if name in RIGHT_LOOPS else autotune.fuse(function)
    )
    with warnings.catch_warnings(record=True, action="always") as caught:
        compare(kernel, *args)
    assert not caught


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def f(x):\n return math.sqrt(-1 - x[0] * x[0])", "raised ValueError"),
        ("W = np.zeros(1)\ndef f(x):\n W[0] += x[0]", "writes a captured array"),
        ("def f(x):\n return (int(x[0] + 9) << 62) % 7", "64 bits"),
    ],
)
def test_a_comparison_that_cannot_be_made_says_so(text, words):
    function = from_cell(text)
    with pytest.warns(RuntimeWarning, match=f"not compared.*{words}"):
        compare(autotune.kernel(function), np.ones(2))
    assert function.__globals__.get("W", 0) == 0


def test_it_gives_up_at_its_deadline(monkeypatch):
    monkeypatch.setattr(crosscheck, "SECONDS", 0)
    with pytest.warns(RuntimeWarning, match="takes too long"):
        compare(autotune.kernel(from_cell(LOOPS)), A, X, 3000)


def test_under_widen_the_function_is_not_the_specification():
    text = "def f(x):\n return (x[0] + 120) * 100"
    with warnings.catch_warnings(record=True, action="always") as caught:
        compare(autotune.kernel(from_cell(text), widen=True), np.ones(2, "int8"))
    assert not caught
