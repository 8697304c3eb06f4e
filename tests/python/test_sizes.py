"""One translation serves all the sizes for which it holds, and no others."""

import math
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotune

Window = namedtuple("Window", "start weight")


def counted(decorated):
    """With a list that gets an item for each translation."""
    decorated.made, translate = [], decorated.translate
    decorated.translate = lambda *a, **k: decorated.made.append(None) or translate(*a, **k)
    return decorated


def assert_alike(decorated, *calls):
    for arguments in calls:
        ours, theirs = (
            [x.copy() if isinstance(x, np.ndarray) else x for x in arguments] for _ in "12"
        )
        found, expected = decorated(*ours), decorated.function(*theirs)
        for one, other in zip([found, *ours], [expected, *theirs], strict=True):
            if not isinstance(other, tuple | None):
                assert_allclose(one, other, rtol=1e-12, strict=True)


def ramp(*shape):
    return np.arange(math.prod(shape), dtype=float).reshape(shape)


def blur(image, out):
    h, w = image.shape
    for y in range(h):
        for x in range(w):
            out[y, x] = image[max(y - 1, 0), x] + image[y, min(x + 1, w - 1)]


def test_loops_are_translated_once_for_many_shapes():
    kernel = counted(autotune.kernel(blur))
    assert_alike(kernel, *[(ramp(h, w), ramp(h, w)) for h, w in ((20, 30), (31, 19), (25, 25))])
    assert len(kernel.made) == 1
    assert kernel.plan(ramp(50, 60), ramp(50, 60)).dynamic == ("h", "w")


def test_an_index_that_was_in_bounds_is_an_error_at_other_sizes():
    @autotune.kernel
    def copy(x, y, n):
        for i in range(n):
            y[i] = x[i + 1]

    assert_alike(copy, *[(ramp(size), ramp(60), n) for size, n in ((40, 20), (50, 30), (45, 44))])
    for size, n in ((45, 45), (18, 30), (100, 61)):
        with pytest.raises(IndexError, match="out of bounds"):
            copy(ramp(size), np.zeros(60), n)


def test_a_test_of_sizes_takes_the_branch_of_each_call():
    @autotune.kernel
    def pick(x, y, t):
        assert len(x) < 30
        if len(x) > len(y):
            return x[t]
        return y[t - 3]

    calls = [(ramp(a), -ramp(b), t) for a, b in ((20, 19), (19, 20), (20, 20)) for t in (5, 2, -1)]
    assert_alike(pick, *calls, *calls)
    with pytest.raises(AssertionError):
        pick(ramp(30), ramp(19), 5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x[:18] + y[:18].sum(),
        lambda x, y: x[-19:].sum() * y,
        lambda x, y: x / math.log(2 + len(x)) + 1 / len(y),
        lambda x, y: x.sum() / (len(x) * len(y) * 2**60),
        lambda x, y: x[:, None].var(0, ddof=1) if len(y) > 17 else y,
        lambda x, y: np.einsum("ij,jk,kl", np.outer(x, y), np.outer(y, x), np.outer(x, y)),
    ],
)
@pytest.mark.filterwarnings("ignore:Degrees of freedom", "ignore:invalid value")
def test_what_a_trace_assumed_of_sizes_is_checked(function):
    sizes = [(20, 21), (22, 19), (17, 30), (1, 17), (20, 21), (19, 22)]
    assert_alike(autotune.fuse(function), *[(ramp(a), ramp(b)) for a, b in sizes])


def test_an_axis_of_one_broadcasts_in_the_calls_that_have_it():
    add = counted(autotune.fuse(lambda x, y: x + y))
    assert_alike(add, *[(ramp(a), ramp(b)) for a, b in ((20, 20), (20, 1), (30, 30), (30, 1)) * 2])
    assert len(add.made) == 2
    with pytest.raises(ValueError, match="broadcast"):
        add(ramp(20), ramp(30))


def store_and_sum(cache, row, t):
    cache[t] = row
    return cache[: t + 1].sum(0) if t > 0 else row * 1


def test_an_integer_that_varies_is_a_size_and_not_a_constant():
    step = counted(autotune.fuse(store_and_sum))
    assert_alike(step, *[(ramp(40, 8), ramp(8), t) for t in range(4)])
    made = len(step.made)
    assert_alike(step, *[(ramp(40, 8), ramp(8), t) for t in range(4, 40)])
    assert len(step.made) == made
    assert step.plan(ramp(40, 8), ramp(8), 30).dynamic == ("t",)
    assert_alike(step, (ramp(40, 8), ramp(8), -2))
    with pytest.raises(IndexError, match="40 is out of bounds"):
        step(ramp(40, 8), ramp(8), 40)


def append_and_compare(keys, values, rows, start):
    end = start + len(rows)
    keys[start:end], values[start:end] = rows, 2 * rows
    mask = np.arange(end) <= np.arange(start, end)[:, None]
    return np.where(mask, rows @ keys[:end].T, 0) @ values[:end]


def test_a_slice_at_a_position_that_varies_is_written_in_place():
    step = counted(autotune.fuse(append_and_compare, dynamic=["start"]))
    calls = [(ramp(40, 8), -ramp(40, 8), ramp(2, 8) + 1, start) for start in (0, 3, 9, 16)]
    assert_alike(step, *calls)
    assert len(step.made) <= 2  # without the count, and with it
    assert [line[:5] for line in step.formula(*calls[0]).splitlines() if " keys[i, j]" in line] == [
        "keys["
    ]


def old_total_after_the_write(x, y, n):
    doubled = 2 * x
    x[n] = 7
    y[n + 1] = x[0]
    return doubled[:n].sum(0) + x[n + 1]


def swap_rows(x, y, n):
    x[n], y[n] = y[n].copy(), x[n].copy()


def copy_and_write(x, y, n):
    y[...] = x
    x[n] = x[n - 1] + 1


def shift_down(x, y, n):
    x[1 : n + 1] = x[:n]
    y[n] = x[1]
    return x[::-1] + y


def write_a_column(x, y, n):
    x[:, n] = y[:, 0]
    y[n::2, n : n + 2] = x[0, n]
    return x


@pytest.mark.parametrize(
    "function", [old_total_after_the_write, swap_rows, copy_and_write, shift_down, write_a_column]
)
def test_a_write_at_a_position_that_varies_leaves_old_values_to_their_readers(function):
    calls = [(ramp(12, 19), -ramp(12, 19), n) for n in (2, 5, 9)]
    assert_alike(autotune.fuse(function, dynamic=["n"], strict=True), *calls)


def test_a_number_of_steps_is_read_at_run_time():
    @autotune.kernel
    def relax(x, steps):
        y = x.copy()
        for _ in range(steps):
            for i in range(1, len(x) - 1):
                y[i] = (x[i - 1] + x[i + 1]) / 2
            for i in range(len(x)):
                x[i] = y[i]

    assert_alike(counted(relax), *[(ramp(9) ** 2, steps) for steps in (3, 4, 7, 12)])
    assert len(relax.made) == 1
    assert relax.plan(ramp(9), 5).dynamic == ("steps",)


def windowed(x, window, scale):
    return x[window.start] * window.weight * scale[0] + scale[1][0]


@pytest.mark.parametrize("decorator", [autotune.kernel, autotune.fuse])
def test_numbers_in_a_tuple_are_passed_in_once_they_vary(decorator):
    kernel = counted(decorator(windowed))
    calls = [(ramp(30), Window(n, n / 2), (2.0, (-0.25 * n,))) for n in range(2, 16)]
    assert_alike(kernel, *calls[:2])
    made = len(kernel.made)
    assert_alike(kernel, *calls)
    assert len(kernel.made) == made
    with pytest.raises(IndexError, match="30 is out of bounds"):
        kernel(ramp(30), Window(30, 1.0), (2.0, (1.0,)))


def test_a_tuple_of_axes_stays_a_constant_for_each_of_its_values():
    total = counted(autotune.fuse(lambda x, axes: x.sum(axes)))
    calls = [(ramp(2, 3, 4), axes) for axes in ((0, 1), (1, 2))]
    assert_alike(total, *calls)
    made = len(total.made)
    assert_alike(total, *calls)
    assert len(total.made) == made


def test_a_size_whose_value_matters_stays_exact_and_explain_says_why():
    @autotune.fuse
    def columns(x):
        return sum(x[:, n] * n for n in range(x.shape[1]))

    assert_alike(columns, *[(ramp(m, n),) for m, n in ((20, 2), (21, 2), (21, 3), (22, 2))])
    assert columns.plan(ramp(22, 2)).dynamic == ("M",)
    line = columns.function.__code__.co_firstlineno + 2
    reason = f"exact: x.shape[1] is 2: line {line} depends on its value"
    assert reason in columns.explain(ramp(22, 2), measure=False)


def test_the_option_takes_sizes_and_parameters():
    def head(x, y, n):
        return x[:n].sum(0) + y.sum()

    arguments = ramp(30, 20), ramp(25), 18
    for dynamic, sizes in ((["n", "y"], {"n", "K"}), (["N"], {"N"}), (False, set())):
        fused = autotune.fuse(head, dynamic=dynamic)
        assert_alike(fused, arguments)
        assert set(fused.plan(*arguments).dynamic) == sizes
    product = autotune.einsum.kernel("ij,j->i", dynamic=True)
    assert_array_equal(product(ramp(20, 30), ramp(30)), ramp(20, 30) @ ramp(30))
    assert product.plan(ramp(20, 30), ramp(30)).dynamic == ("M", "N")


def test_an_integer_that_only_a_bound_mentions_is_still_checked():
    @autotune.kernel
    def first(x, n):
        assert n < len(x)
        return x[0]

    assert_alike(first, (ramp(20), 3), (ramp(30), 29), (ramp(31), 5))
    with pytest.raises(AssertionError):
        first(ramp(30), 30)


def test_an_update_from_a_row_and_a_column_is_right_at_run_time_sizes():
    def paths(d):
        for k in range(len(d)):
            through, onward = d[:, k].copy(), d[k].copy()
            for i in range(len(d)):
                for j in range(len(d)):
                    d[i, j] = min(d[i, j], through[i] + onward[j])

    fast = autotune.kernel(paths, dynamic=True)
    for n in (40, 37, 130, 2):
        ours, theirs = np.stack([np.random.default_rng(n).random((n, n))] * 2)
        fast(ours)
        for k in range(n):
            theirs = np.minimum(theirs, theirs[:, k, None] + theirs[k])
        np.testing.assert_array_equal(ours, theirs)
    assert "for k in range" in fast.formula(ours)
