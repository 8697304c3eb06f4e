"""What cannot be scheduled safely is no formula, for a reason that is given, and still runs."""

import numpy as np
import pytest

import autotune
from tests.python.undecorated import assert_same_or_same_error, from_cell

# The body of a loop over i, in which the last line is the one to blame, and words of the reason.
REFUSED = [
    ("x[i] = x[i - 1] + y[i]", "recurrence: it may read an element of x that line 4 wrote"),
    ("s = 0.5 * s + x[i]", "recurrence: it may read s"),
    ("y[i] = s; s += x[i]", "Only sums, products"),
    ("y[i] = x[i - 1]; x[i] = 1", "earlier iteration of i"),
    ("for j in range(1, n):\n  A[i, j] = A[i - 1, j] + A[i, j - 1]", "recurrence"),
    ("for j in range(n):\n  t[j] = A[i, j]; A[i, j] = t[j] + t[0]", "allocate it inside the loop"),
    ("y[i + 1] = x[i]", "may fall outside y, whose shape is (6)"),
    ("if x[i] > 9:\n  y[i] = x[i + 1]", "a test of data does not"),
    ("y[int(x[i])] += 1", "at an index from data"),
    ("y[i] = x[i / 2]", "is an integer, not float64"),
    ("y[i] = A[i, i * i]", "not affine"),
    ("y[i // 2] = x[i]", "index of this write"),
    ("if x[i] > 0:\n  y[0] = x[i]", "which comes last"),
    ("if x[i] > 0:\n  break", "cannot end early"),
    ("if x[i] > 0:\n  return i", "cannot end early"),
    ("while x[i] > 0: x[i] -= 1", "known length"),
    ("if x[i] > 0:\n  raise ValueError", "depends on data"),
    ("assert len(x) == 3", "raises an error here"),
    ("x, y = y, x", "swapping arrays"),
    ("y[i] = np.sum(A[i])", "autotune.fuse"),
    ("A[i] = A[i] * 2", "A is an array, and a number is needed"),
    ("y[i] = math.gamma(x[i])", "gamma cannot be called"),
    ("print(x[i])", "print cannot be called"),
    ("y[i] = missing", "missing is not defined"),
    ("y[i] = 2 ** -i", "Make the base a float"),
    ("y[i] = 1j", "cannot hold a complex number"),
    ("y[i] = (1, 2)[i]", "autotune.static"),
    ("y[i] = x[i] + clear(x)", "clear writes an array"),
    ("y[i] = f(x, y, A)", "calls itself"),
]


@pytest.mark.filterwarnings("ignore:autotune")
@pytest.mark.parametrize(("body", "reason"), REFUSED, ids=[body for body, _ in REFUSED])
def test_a_refusal_has_the_line_and_the_reason(body, reason):
    rows = body.split("\n")
    text = "def f(x, y, A):\n n, s, t = len(x), 0.0, np.zeros(6)\n for i in range(1, n):\n"
    text += "".join(f"  {row}\n" for row in rows) + "def clear(x):\n x[0] = 0\n return 1\n"
    x, y, A = np.ones(6), np.ones(6), np.ones((6, 6))
    with pytest.raises(autotune.InputError) as error:
        autotune.kernel(from_cell(text)).formula(x, y, A)
    assert reason in str(error.value)
    if "f(x" not in body:
        assert f">, line {3 + len(rows)}: {rows[-1].strip()}\n" in str(error.value)
    assert all((array == 1).all() for array in (x, y, A))
    if "** -i" in body:  # its type would depend on a value
        with pytest.raises(autotune.Error, match="make the base a float"):
            autotune.kernel(from_cell(text))(x, y, A)
    elif "f(x" not in body:
        assert_same_or_same_error(autotune.kernel, from_cell(text), x, y, A)
