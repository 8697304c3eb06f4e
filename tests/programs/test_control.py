"""Each function under `cases` is the program that is tested."""

import math
from collections import namedtuple

import numpy as np

from tests.programs.differential import cases, floats, integers

X, M = floats(9), floats(5, 6)
Point = namedtuple("Point", "x y")
TABLE, WEIGHTS = (3, 1, 4, 1, 5, 9, 2, 6, 5, 3), np.arange(9.0)


@cases((27,), (1,))
def test_a_while_loop_counts_steps(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@cases((X, 0.5), (X, 2.0), (X[:0], 0.0), (X[::-2], 0.0))
def test_each_return_has_its_own_type(x, bound):
    for i, value in enumerate(x):
        if value > bound:
            return i, value
    return None


@cases((X, 0.5), (X, 2.0))
def test_the_else_of_a_loop_runs_unless_it_breaks(x, bound):
    skipped = 0
    for i in range(len(x)):
        if x[i] < 0:
            skipped += 1
            continue
        if x[i] > bound:
            break
    else:
        i = -1
    while skipped < 7:
        skipped += 2
    else:
        skipped *= 10
    return i, skipped


@cases((X,), (X.astype(np.float32),), (integers(9, 7, dtype=np.int16),))
def test_a_variable_takes_the_type_that_its_loop_gives_it(x):
    total, last = 0, 0
    for value in x:
        total, last = total + value * last, value
    return total


@cases((X, 0), (X, 5), (X, 4))
def test_swapped_arrays_keep_their_identities(u, steps):
    v = np.zeros_like(u)
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, v = v, u
    return u, v


@cases((X, 6), (X, 0))
def test_arrays_from_earlier_iterations_stay_whole(x, steps):
    older = old = x
    for n in range(steps):
        new = np.zeros(len(old) + 1)
        new[1:] = old
        new[: len(older)] += older * n
        older, old = old, new
    return older, old


@cases((integers(5, 6), floats(5)), (integers(5, 6) - 5, floats(5)), (integers(9, 6), floats(5)))
def test_indices_come_from_data(where, x):
    for i in range(len(where)):
        x[where[i]] += i


@cases(*[(np.array(s), X) for s in ([0, 2, 2, 9], [-3, 2, 1], [0, 10], [5, 1])])
def test_the_ends_of_loops_come_from_data(starts, x):
    y = np.zeros(len(starts) - 1)
    for i in range(len(y)):
        for k in range(starts[i], starts[i + 1]):
            y[i] += x[k]
    return y


@cases((X, 3, 3), (X, 4, 3), (X, 2, -1))
def test_an_index_can_be_a_product(x, rows, columns):
    total = 0.0
    for i in range(rows):
        for j in range(abs(columns)):
            k = i * columns + j
            total += x[k] * i
    return total


@cases((8, 0, -3), (0, 9, 4), (0, 5, 0), (3, 3, 1))
def test_a_range_takes_any_step(start, stop, step):
    total = 0
    for i in range(start, stop, step):
        total = total * 10 + i
    for i in reversed(range(1, start, 2)):
        total -= i
    return total


@cases((M, 0), (M, -1))
def test_a_branch_rebinds_an_array(x, axis):
    if axis == 0:
        x = x.T
    return x[0, 1], x.shape


def clamp(value, low=-0.5, high=0.5):
    if value < low:
        return low
    if value > high:
        return high
    return value


def bump(x, i):
    x[i] += 1
    return x[i]


@cases((X,))
def test_helpers_and_inner_functions_are_inlined(x):
    scale = 2.0

    def scaled(value, by=3):
        return clamp(value * scale, high=0.25) * by

    twice = lambda f, v: f(f(v))  # noqa: E731
    for i in range(len(x)):
        scale += 0.1
        x[i] = x[i] + bump(x, i) + twice(scaled, x[i])
    return x + bump(x, 0)


@cases((X,), (X[:0],), (-abs(X),))
def test_a_variable_may_be_none_or_unbound(x):
    best = None
    for value in x:
        if value > 0 and (best is None or value > best):
            best = value
    return best, value


@cases((X, 0), (X, 3), (X, 20))
def test_raise_and_assert_depend_on_data(x, n):
    assert n < 10, "too many"
    for i in range(n):
        x[i] = 0
        if i == 2:
            raise KeyError(f"at {i:3d} of {n}")


@cases((7, 2), (7, 0), (-7, 2), (7.5, 0.0), (np.int32(7), np.int32(0)))
def test_division_by_zero_raises_for_pythons_numbers(a, b):
    return a // b, a % b, a / b, divmod(a, b)


@cases((X, 2), (X, -10), (X, 10))
def test_tuples_are_indexed_and_unpacked(x, n):
    p = Point(x[0], y=x[1])
    a, (b, c) = TABLE[n], p
    for scale in (1, 2.5):
        if scale > a:
            break
        b *= scale
    return Point(b, c), (1.0, 2.0, 3.0)[n % 3], p.y * WEIGHTS[n % 9], n in (2, 3), "done"


@cases((floats(300),), (X[:0],))
def test_lists_grow(x):
    kept, pairs, flags = [], [(0, 0.5)], [False] * len(x)
    for i, value in enumerate(x):
        if value > 0:
            kept.append(value)
            pairs += [(i, float(value))]
            flags[i] = True
        elif kept and value < -0.9:
            kept.pop()
    squares = [i * i for i in range(len(kept)) if i % 2]
    return kept, pairs, flags, np.array(kept), sum(squares), any(v > 0.9 for v in kept)


@cases((integers(256, 40, dtype=np.uint8),))
def test_bits_follow_numpy_and_python(data):
    state = 0xACE1
    for byte in data:
        for _ in range(8):
            state = (state >> 1) ^ (0xB400 if (state ^ int(byte)) & 1 else 0)
            byte >>= 1
    return ~state & 0xFFFF, byte


@cases((0.3, 0.4), (np.float32(0.3), np.float32(2)))
def test_scalar_functions(x, y):
    return (
        (math.atan2(x, y), np.arctan2(x, y), math.gamma(y), math.hypot(x, y), math.atanh(x)),
        (round(y), int(y), math.floor(-x), min(x, y), x**2, 2**x, abs(-x), not x, x < y < 1),
        (np.exp(x), math.sin(y), np.float32(x), bool(x), x and y, math.isnan(x), np.sign(x)),
    )


@cases((M,), (M.T,), (M[1:, ::2],), (M[:, 1:],))
def test_loops_run_over_every_index(x):
    total = 0.0
    for index in np.ndindex(x.shape):
        total = total * 0.5 + x[index]
    for (i, j), value in np.ndenumerate(x):
        total += value * i - j
    for row, first in zip(x, x[:, 0], strict=True):
        for value in row[::-1]:
            total = total * first + value
    for value in x.flat:
        total = 0.9 * total + value
    return total


@cases((floats(1000) * 1e8,))
def test_a_compensated_sum_keeps_its_order(x):
    total = error = 0.0
    for value in x:
        term = value - error
        new = total + term
        error = (new - total) - term
        total = new
    return error * 1e9


@cases((integers(200, 20, 20, dtype=np.uint8),), (integers(100, 20, 20, dtype=np.int8),))
def test_a_variable_that_starts_at_0_takes_the_narrow_type_of_what_it_meets(a):
    total = best = 0
    for row in a:
        for value in row:
            if value > 3:
                total += value
            best = max(best, value)
    return total, best + best


@cases((np.ones(300, np.uint8),))
def test_a_counter_that_meets_a_narrow_type_keeps_its_range(x):
    count = best = 0
    for value in x:
        count += 1
        best = max(value, count)
    return count, int(best)


@cases(*[(np.full(9, 100, np.uint8), start) for start in (0, 200)], (np.ones(0, np.uint8), 1000))
def test_an_argument_that_fits_takes_the_narrow_type_that_is_added_to_it(x, total):
    for value in x:
        if value:
            total += value
    return int(total)


@cases(*[(integers(250, 9, dtype=t), n) for t, n in [("u1", 7), ("u8", 5), ("i4", 1)]])
def test_a_python_integer_wraps_once_it_has_met_a_numpy_one(x, state):
    for value in x:
        if value % 3:
            for _ in range(4):
                state = (state + value) * 101
    return state


@cases((floats(7, 300), floats(3)), (floats(4, 5), floats(0)))
def test_recurrences_down_columns(x, weights):
    y, horner = np.zeros_like(x), np.zeros(x.shape[1])
    for c in range(1, x.shape[1]):
        state = x[0, c]
        for r in range(1, len(x)):
            state = 0.5 * state + x[r, c - 1]
            if state > 0:
                y[r, c] = y[r - 1, c] + state
        y[0, c] = state
    for c in range(x.shape[1]):
        for w in weights:
            horner[c] = horner[c] * x[0, c] + w
    for c in range(1, x.shape[1]):  # these are not independent
        for r in range(len(x) - 1):
            x[r, c] += x[r + 1, c - 1]
    return y, horner
