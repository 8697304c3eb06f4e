"""A function that cannot be compiled whole runs as Python, with compiled parts in between."""

import json
import pickle
import traceback
import warnings

import numpy as np
import pytest
from typer.testing import CliRunner

import autotune
from autotune.cli.main import app
from tests.python.undecorated import assert_same, from_cell

pytestmark = pytest.mark.filterwarnings("ignore:autotune")
X = np.array([3.0, -1.0, 4.0, 1.0, -5.0])


def defined(body, parameters="x, n"):
    lines = "".join(f"    {line}\n" for line in body.strip().split("\n"))
    return from_cell(f"def f({parameters}):\n{lines}")


def places(function, *arguments):
    rows = function.explain(*arguments, measure=False).rows
    return {row["line"]: row["place"] for row in rows if "place" in row}


BODIES = {
    "results pass out and in": """
s = 0.0
for v in x:
    s += v * v
x[:] = np.sort(x)
for i in range(n):
    x[i] /= s
return s
""",
    "a part breaks and continues the loop around it": """
seen = []
for step in range(9):
    seen.append(step)
    s = 0.0
    for i in range(n):
        s += x[i] * step
    if s > 14:
        break
    if s > 5:
        continue
    x[0] += 1
return len(seen), s
""",
    "a part returns": """
order = np.argsort(x, kind="stable")
for i in range(n):
    if x[order[i]] > 2:
        return i, "found"
return sorted([n, 1])[0], "absent"
""",
    "a result may stay unassigned": """
last = repr(n)
for i in range(n):
    last = x[i] * 2
    other = i
sorted(x)
return (last, other) if n else last
""",
    "an input may be unbound": """
sorted(x)
for i in range(n):
    if i:
        x[i] += before
    before = x[i]
""",
    "a handler sees what was assigned": """
count = 0
try:
    for i in range(n + 9):
        x[i] *= 2
        count += 1
except IndexError:
    return count
""",
    "an inner function sees its variables": """
s = 1.0
get = lambda: sorted([s])[0]
for i in range(n):
    s += x[i]
return get()
""",
    "a list keeps its identity": """
first = [1.0]
first.sort()
for i in range(n):
    x[i] += first[0]
    second = first
if n:
    second.extend(range(3))
return len(first)
""",
    "a helper with a dict": """
weights = {k: k * k for k in range(3)}
with np.errstate(all="ignore"):
    for i in range(n):
        x[i] = x[i] / 0 + weights[1]
""",
}


@pytest.mark.parametrize("name", BODIES)
def test_a_split_function_computes_what_python_does(name):
    function = defined(BODIES[name])
    kernel = autotune.kernel(function)
    for n in (5, 0, 2):
        assert_same(function, X, n, run=lambda _, *arguments: kernel(*arguments))


def smooth(u):
    for _ in range(3):
        for i in range(1, len(u) - 1):
            u[i] = (u[i - 1] + u[i + 1]) / 2
    return np.sort(u)[0]


def solve(A, b, *rest, steps=2, **named):
    for _ in range(steps):
        b = np.linalg.solve(A, b)
        low = smooth(b)
        for i in range(len(A)):
            for j in range(len(A)):
                for k in range(len(A)):
                    A[i, j] += 1e-6 * named["P"][i, k] * named["P"][k, j]
    return low + sum(rest)


def product(P, Q):
    P = P[np.argsort(P[:, 0], kind="stable")].copy()
    C = np.zeros_like(P)
    for i in range(len(P)):
        for j in range(len(P)):
            for k in range(len(P)):
                C[i, j] += P[i, k] * Q[k, j]
    return np.linalg.det(C), C


def test_helpers_keywords_and_variadic_arguments():
    kernel, P = pickle.loads(pickle.dumps(autotune.kernel(solve))), np.ones((5, 5))
    assert kernel(2 * np.eye(5), X, 1, 2, P=P) == pytest.approx(solve(2 * np.eye(5), X, 1, 2, P=P))
    first = smooth.__code__.co_firstlineno
    found = places(kernel)
    assert (found[first + 3], found[first + 4]) == ("serial", "python")


def test_a_programs_regions_are_explained_tuned_and_used(tmp_path):
    P, Q = np.random.default_rng(0).random((2, 48, 48))
    kernel, first = (
        autotune.kernel(product, db=tmp_path / "log.db", threads=1),
        product.__code__.co_firstlineno,
    )
    found = places(kernel, P, Q)
    assert [found[first + n] for n in (1, 6, 7)] == ["python", "region", "python"]
    assert kernel.plan(P, Q).origin == "default"
    assert "for " in kernel.show(P, Q)
    assert kernel.tune(P, Q, trials=2, workers=1).trials >= 1
    later = autotune.kernel(product, db=tmp_path / "log.db", threads=1)
    assert later.plan(P, Q).origin == kernel.plan(P, Q).origin == "tuned"
    np.testing.assert_allclose(later(P, Q)[1], product(P, Q)[1])


def test_strict_lists_every_line_that_would_stay_in_python():
    function = defined("print(n)\nx[0] = 1\nx.sort()\nreturn x")
    with pytest.raises(autotune.InputError, match=r"(?s)line 2: print\(n\).*line 4: x.sort\(\)"):
        autotune.kernel(function, strict=True)(x := X.copy(), 1)
    assert x[0] == X[0]


def test_a_loop_over_elements_that_stays_in_python_warns_once():
    kernel = autotune.kernel(defined("for i in range(n):\n    x[i] = len(str(x[i]))"))
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        kernel(X.copy(), 5), kernel(X.copy(), 4)
    (message,) = [str(each.message) for each in seen]
    assert "line 2: for i in range(n):" in message and "Line 3" in message


def test_an_error_in_python_has_the_users_line():
    with pytest.raises(np.linalg.LinAlgError) as caught:
        autotune.kernel(defined("x[0] = n\nreturn np.linalg.inv(x)"))(X.copy(), 1)
    frames = traceback.extract_tb(caught.tb)
    assert ("f", 3) in [(each.name, each.lineno) for each in frames if "<cell" in each.filename]


def test_overlapping_arguments_get_pythons_order_of_writes():
    def shift(a, b):
        for i in range(len(a)):
            a[i] = b[i] + 1

    kernel = autotune.kernel(shift)
    for _ in range(2):
        kernel(np.zeros(4), np.zeros(4))
        kernel((x := np.zeros(5))[1:], x[:-1])
        assert x.tolist() == [0, 1, 2, 3, 4]


class Model:
    def __init__(self):
        self.steps, self.losses, self.rng = 0, [], np.random.default_rng(0)

    def step(self, x):
        y = x * 2 + self.rng.random()
        self.steps += 1
        self.losses.append(y.sum())
        return y


def test_fuse_runs_side_effects_once_for_each_call():
    ours, theirs, step = Model(), Model(), autotune.fuse(Model.step)
    for _ in range(3):
        np.testing.assert_allclose(step(ours, X), theirs.step(X))
    assert (ours.steps, ours.losses) == (3, pytest.approx(theirs.losses))


def test_fuse_keeps_a_long_loop_a_loop():
    def iterate(x):
        for _ in range(100_000):
            x = np.cos(x) * 0.5 + 1
        return x

    np.testing.assert_allclose(autotune.fuse(iterate, strict=True)(X), np.full(5, 1.187151), 1e-6)


def test_a_function_with_no_source_runs_in_python():
    with pytest.warns(RuntimeWarning, match="runs in Python"):
        assert autotune.kernel(eval("lambda x: x[0] + 1"))(X) == 4


def test_the_commands_take_a_whole_program(tmp_path):
    file = tmp_path / "program.py"
    file.write_text(
        "import autotune, numpy as np\n"
        "@autotune.kernel(example=lambda: (np.ones(9),))\n"
        "def f(x):\n    while x[0] < 9:\n        x[0] *= 2\n    return np.sort(x)\n"
    )
    result = CliRunner().invoke(app, ["explain", f"{file}:f", "--json"])
    assert {row["line"]: row["place"] for row in json.loads(result.stdout)} == {
        4: "serial",
        5: "serial",
        6: "python",
    }
    assert "no region" in CliRunner().invoke(app, ["run", f"{file}:f"]).stdout
    assert "while" in CliRunner().invoke(app, ["show", f"{file}:f"]).stdout
