import numpy as np
import pytest

import autotune
from tests.python.undecorated import assert_same, compiled, evaluated, from_cell
from tests.random_numpy import evaluate_function

RNG = np.random.default_rng(0)
TABLE, X = RNG.random((9, 21), np.float32), RNG.random(21, np.float32)
IDS = RNG.integers(-9, 9, 21)
LOOPS = {
    "element": "y[i] = x[ids[i]]",
    "two indices": "y[i] = table[ids[i], ids[-1 - i]]",
    "nested": "y[i] = x[ids[ids[i]] * 2]",
    "computed": "k = int(x[i] * 8); y[i] = table[k, i] + table[k + 1, i]",
    "row": "row = table[ids[i]]\n        for j in range(21): y[i] += row[j] * x[j]",
    "slice": "y[i] = x[5:][ids[i]]",
    "guarded": "if 0 <= ids[i] < 3: y[i] = x[ids[i] * 10]",
    "chosen": "y[i] = x[ids[i] * 10] if abs(ids[i]) < 2 else -1",
    "skipped": "if ids[i] * ids[i] > 4: continue\n        y[i] = x[ids[i] * 10]",
    "sum": "y[0] += x[ids[i]] * x[i]",
}


def loop(statement, before="pass"):
    return from_cell(
        f"def f(table, x, ids):\n    y = np.zeros_like(x); {before}\n"
        f"    for i in range(len(ids)):\n        {statement}\n    return y\n"
    )


@pytest.mark.parametrize("name", LOOPS)
def test_loops_read_at_indices_from_data(name):
    run = compiled if name in ("row", "guarded") else evaluated
    assert_same(loop(LOOPS[name]), TABLE, X, IDS, run=run)


@pytest.mark.parametrize("type", ["int8", "uint8", "int32", "uint64"])
def test_an_index_of_any_integer_type_counts_as_in_python(type):
    x, ids = (
        np.arange(300, dtype=np.float32),
        (IDS * 14 if type[0] == "i" else IDS + 9).astype(type),
    )
    assert_same(loop("y[i] = x[ids[i]]"), TABLE, x, ids)
    assert_same(lambda x, ids: x[::-1][ids], x, ids, run=evaluate_function)


@pytest.mark.parametrize("statement", ["y[i] = x[ids[i]]", "unused = x[ids[i]]"])
@pytest.mark.parametrize("bad", [21, -22])
def test_a_bad_index_names_the_line_even_if_its_element_is_not_used(statement, bad):
    kernel, ids = autotune.kernel(loop(statement)), IDS.copy()
    for ids[3] in (20, -21):
        kernel(TABLE, X, ids)
    ids[3] = bad
    with pytest.raises(IndexError, match=r"line 4: \w+.* = x\[ids\[i\]\]"):
        kernel(TABLE, X, ids)


def test_a_table_that_the_function_fills_is_read_after_it_is_filled():
    def f(x, ids):
        table, y = np.ones(9), np.empty(len(ids))
        for k in range(4):
            table[k] = x[k] * 2
        for i, k in enumerate(ids):
            y[i] = table[k]
        return y

    assert_same(f, X, IDS)


def test_steps_of_a_time_loop_gather_from_the_step_before():
    def f(x, ids):
        y = np.empty_like(x)
        for _ in range(3):
            for i in range(len(x)):
                y[i] = x[ids[i]] + i
            x[:] = y

    assert_same(f, X, IDS, run=compiled)


@pytest.mark.parametrize(
    "statement", ["y[i] = y[ids[i]] + 1", "y[ids[i]] += 1", "y[i] = 0 < ids[i] < x[ids[i] * 2]"]
)
def test_what_depends_on_the_order_is_no_formula(statement):
    with pytest.raises(autotune.InputError, match="line 4"):
        evaluated(loop(statement), TABLE, X, IDS)


@pytest.mark.parametrize(
    "expression",
    [
        "table[ids]",
        "table[:, ids] * x",
        "table[ids, np.arange(len(ids))]",
        "np.exp(table).T[ids[:4, None], ids[None, :5]]",
        "table.reshape(3, 3, 21)[ids % 3, :, ids]",
        "table.reshape(3, 3, 21)[:, 1, ids]",
        "table.reshape(3, 3, 21)[1, :, ids]",
        "table.reshape(3, 3, 21)[:, ids % 3, ..., ids]",
        "table[None, [2, 0, -1], 3:]",
        "table[np.argmax(x[:9])]",
        "x[ids[0]]",
        "table[ids] @ table.T",
        "table[ids].sum(0)",
        "np.take(table, ids * 9)",
        "table.take(ids.reshape(3, 7), axis=1)",
        "np.take(x, ids * 9, mode='wrap') + np.take(x, ids * 9, mode='clip')",
        "np.take_along_axis(table, ids[:9, None], 1)",
        "np.take_along_axis(table, ids[None], 0)",
        "table[ids[:0]]",
        "np.zeros_like(x)[ids]",
    ],
)
def test_fuse_indexes_with_arrays_as_numpy_does(expression):
    function = from_cell(f"def f(table, x, ids):\n    return {expression}\n")
    assert_same(function, TABLE, X, IDS, run=evaluate_function)


def test_fuse_checks_every_index_as_numpy_does():
    @autotune.fuse
    def f(x, ids):
        picked = x[ids * 3]
        return np.where(abs(ids) < 2, picked, 0)[:2]

    with pytest.raises(IndexError, match=r"line \d+: picked = x\[ids \* 3\]"):
        f(X, IDS)


def test_fuse_permutes_in_place_and_reads_a_captured_table():
    def f(x, ids):
        x[...] = x[ids] + X[ids]

    assert_same(f, X + 1, IDS, run=lambda f, *args: autotune.fuse(f)(*args))
