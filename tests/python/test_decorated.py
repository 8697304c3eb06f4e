"""A decorated function as its users call, tune, pickle and name it."""

import importlib
import json
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import autotune as library
from tests.python.undecorated import from_cell

GAIN = 2.0
SCALE = """\
import numpy as np
import autotune

print("hello")

@autotune.kernel(example=lambda: (np.ones((3, 5), "float32"), 2.0, 2))
def scale(A, factor, rows):
    m, n = A.shape
    for i in range(rows):
        for j in range(n):
            A[i, j] *= factor

@autotune.kernel
def bare(x):
    x[0] = 1
"""


def smooth(x, y, weight=0.5):
    for i in range(1, len(x) - 1):
        y[i] = weight * (x[i - 1] + x[i + 1])


def test_arguments_go_by_position_keyword_or_default_in_any_type():
    kernel = library.kernel(threads=1)(smooth)
    for dtype, length in (("float32", 5), ("float32", 6), ("int32", 5), ("float32", 5)):
        x, y = np.arange(length, dtype=dtype), np.zeros(length, dtype)
        assert kernel(x, y) is None
        assert y[1] == 1
        kernel(y=y, x=x, weight=2.0)
        assert y[1] == 4
    assert (kernel.__name__, kernel.plan(x, y).threads) == ("smooth", 1)
    assert "for" in kernel.with_schedule("").show(x, y, stage="loops")
    with pytest.raises(library.InputError, match=r"smooth\(x, y, weight\): missing"):
        kernel(x)
    kernel([3.0, 3.0, 6.0], y, 1.0)
    assert y[1] == 9


def test_calls_of_two_forms_can_alternate():
    @library.kernel
    def scaled(x, factor=2.0):
        return x[0] * factor

    x = np.ones(2, "float32")
    calls = [(x,), (x,), (x, np.float64(2)), (x,), (x.astype("int8"), 2), (x[:1],)] * 2
    assert [repr(scaled(*args)) for args in calls] == [repr(scaled.function(*a)) for a in calls]


def test_an_integer_is_a_size_only_where_it_has_to_be():
    @library.kernel
    def add(x, count, amount):
        for i in range(count):
            x[i] += amount

    x = np.zeros(4)
    for count, amount in ((2, 1), (3, 10), (2, 100), (-1, 5)):
        add(x, count, amount)
    assert x.tolist() == [111, 111, 10, 0]
    assert add.formula(x, 2, 1) == add.formula(x, 3, 7)


def test_a_changed_captured_value_is_never_stale(monkeypatch):
    shift, options, taps, table = 0.0, SimpleNamespace(power=1), [1.0], np.zeros(1)

    @library.kernel
    def f(x):
        return (GAIN * x[0] + shift) ** options.power * taps[0] + table[0]

    x = np.ones(1)
    assert f(x) == f(x) == 2
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert f(x) == 3
    shift = 1.0
    assert f(x) == 4
    options.power = 2
    assert f(x) == 16
    taps[0] = 2.0
    assert f(x) == 32
    table[0] = 1
    assert f(x) == 33


def test_a_written_argument_that_overlaps_another_gets_pythons_order():
    kernel, x = library.kernel(smooth), np.arange(12.0)
    kernel(x, x.copy())
    ours, theirs = x**2, x**2
    kernel(ours, ours), smooth(theirs, theirs)
    assert ours.tolist() == theirs.tolist()
    kernel(x[::2], x[1::2])
    assert x[3] == 2


def test_tuning_leaves_the_callers_arrays_alone(tmp_path):
    @library.kernel(db=tmp_path / "own.db", threads=1)
    def double(x):
        for i in range(len(x)):
            x[i] *= 2

    x = np.arange(100.0)
    assert double.tune(x, trials=2, workers=1).failed == 0
    assert x.tolist() == list(range(100))
    assert double.plan(x).origin == "tuned"
    double(x)
    assert x[3] == 6


def test_a_notebooks_kernel_runs_in_another_process_without_the_search():
    cell = "def twice(v):\n    return 2 * v\ndef f(x):\n    return twice(x[0])\n"
    program = (
        "import pickle, sys, numpy; print(pickle.load(sys.stdin.buffer)(numpy.ones(1)), "
        "'autotune.search' in sys.modules)"
    )
    data = pickle.dumps(library.kernel(from_cell(cell)))
    done = subprocess.run([sys.executable, "-c", program], input=data, capture_output=True)
    assert done.stdout.split() == [b"2.0", b"False"], done.stderr


def test_source_that_is_missing_or_has_changed_is_refused(tmp_path, monkeypatch):
    names = {}
    exec("def f(x):\n    x[0] = 1", names)
    with pytest.raises(library.InputError, match="source of f cannot be found"):
        library.kernel(names["f"], strict=True)(np.ones(1))
    file = tmp_path / "edited_later.py"
    file.write_text("def f(x):\n    return x[0] + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    function = importlib.import_module("edited_later").f
    early = library.kernel(function)
    file.write_text("def f(x):\n    return x[0] - 100\n")
    assert early(np.ones(1)) == 2
    with pytest.raises(library.InputError, match="has changed since it was imported"):
        library.kernel(function, strict=True)(np.ones(1))


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(SCALE)
    return tmp_path / "mine.py"


def test_the_command_line_takes_a_function_at_other_sizes(autotune, script):
    sizes = ["--size", "n=9", "--size", "rows=1"]
    ran = autotune("run", f"{script}:scale", *sizes, "--trials", 1, "--workers", 1, "--json")
    (row,) = json.loads(ran.out)
    assert (row["kernel"], row["sizes"]) == ("scale", {"m": 3, "n": 9, "rows": 1})
    scale = library.kernel(from_cell(SCALE, "scale").function)
    assert scale.plan(np.ones((3, 9), "float32"), 5.0, 1).origin == "tuned"


@pytest.mark.parametrize(
    ("suffix", "words"),
    [
        (":scal", "Did you mean scale?"),
        (":bare", "example=lambda: (x)"),
        (":np", "np is not decorated"),
        ("", "name a kernel"),
        (".py:scale", "there is no such file"),
    ],
)
def test_a_function_that_cannot_be_loaded_says_why(autotune, script, suffix, words):
    shown = autotune("show", f"{script}{suffix}")
    assert shown.status == 2
    assert words in " ".join(shown.err.split())


def test_an_error_in_the_users_file_has_its_line(script):
    script.write_text("x = 1\ny = x / 0\n")
    with pytest.raises(library.InputError, match=r"mine\.py, line 2: it raised ZeroDivisionError"):
        library.load(f"{script}:f")
