"""What Numba's users write gives what the undecorated function gives."""

import math
from collections import namedtuple

import numpy as np
import pytest

import autotune
from benchmarks import classic_loops
from tests.python.undecorated import assert_same, compiled, evaluated

RNG = np.random.default_rng(0)
A, B, S = (RNG.standard_normal(shape).astype("float32") for shape in [(5, 7), (7, 4), (6, 6)])
X, Y = RNG.standard_normal((2, 7)).astype("float32")
WITH_NAN = np.array([1, np.nan, 3, -2, np.nan, 0.5, 2], "float32")
BYTES = RNG.integers(-128, 128, 40).astype("int8")

WEIGHTS = (0.25, 0.5, 0.25)
TABLE = np.arange(7.0)
OPTIONS = namedtuple("Options", "scale shift")(2.0, 1)
CASES = []


def on(*args):
    def register(function):
        CASES.append(pytest.param(function, args, id=function.__name__))
        return function

    return register


def leaky(x, slope=0.1):
    if x > 0:
        return x
    return slope * x


def row_total(row):
    total = 0.0
    for value in row:
        total += value
    return total


def scale_row(A, i, factor):
    for j in range(A.shape[1]):
        A[i, j] *= factor


@on(A, B)
def product_in_any_order(A: np.ndarray, B) -> np.ndarray:
    """Docstrings and annotations change nothing."""
    (m, depth), n = A.shape, len(B[0])
    assert depth == B.shape[0]
    C: np.ndarray = np.zeros((m, n), dtype=A.dtype)
    for k in range(depth):
        for i in range(m):
            for j in range(n):
                C[i][j] += A[i][k] * B[k][j]
    return C


@on(A)
def softmax(X):
    Y = np.empty_like(X)
    for i in range(X.shape[0]):
        top = -np.inf
        for j in range(X.shape[1]):
            top = max(top, X[i, j])
        total = 0.0
        for j in range(X.shape[1]):
            Y[i, j] = math.exp(X[i, j] - top)
            total += Y[i, j]
        Y[i] /= total
    return Y


@on(A, 2)
def scratch_rows_and_helpers(A, power):
    out = np.zeros(len(A))
    for i in range(len(A)):
        row = np.empty(A.shape[1], np.float32)
        for j, value in enumerate(A[i]):
            row[j] = leaky(value) ** power
        out[i] = row_total(row)
        scale_row(A, i, factor=0.5)
    return out, A


@on(X, Y)
def steps_offsets_and_reversals(x, y):
    n = x.size
    for i in range(n - 2, 0, -2):
        y[i + 1] = x[i] - x[-1]
    for i in reversed(range(n)):
        y[n - 1 - i] += x[i - 1]  # the first wraps around
    y[0] = 3
    y[-2:] = x[:2]


@on(S)
def triangles(A):
    n = len(A)
    for i in range(n):
        for j in range(n):
            for k in range(i + 1, n):
                A[i, j] += 0.5 * A[k, j]
    for i in range(n):
        for j in range(i):
            A[j, i] = A[i, j]
        A[i, i] = 1


@on(X, Y)
def branches(x, y):
    for i in range(len(x)):
        if i == 0 or i == len(x) - 1:
            y[i] = 0
            continue
        if x[i - 1] > 0 and not x[i + 1] > 1:
            v = 1.5
        elif 0 < x[i] < 1:
            v = x[i]
        else:
            v = np.sqrt(abs(x[i]))
        y[i] = v if i % 2 else -v
    for i in range(len(x)):
        if i % 2:
            y[i] += x[i - 1]


@on(WITH_NAN, X)
def pythons_min_and_max_pass_over_a_later_nan(x, y):
    low, high, top = np.inf, x[0], x[0]
    out = np.empty((2, len(x)), x.dtype)
    for i in range(len(x)):
        low, top = min(low, x[i]), np.maximum(top, x[i])
        if x[i] > high:
            high = x[i]
        out[0, i], out[1, i] = max(x[i], y[i]), max(y[i], x[i])
    return low, high, top, out


@on(np.round(A), np.round(B.T))
def nearest_centre(points, centres):
    first, last = np.empty(len(points), np.int64), np.empty(len(points), np.int32)
    for i in range(len(points)):
        best, worst, near, far = np.inf, 0.0, -1, -1
        for c in range(len(centres)):
            distance = 0.0
            for a, b in zip(points[i], centres[c]):  # noqa: B905
                distance += abs(a - b)
            if distance < best:
                best = distance
                near = c
        for j in range(points.shape[1]):
            if worst <= points[i, j]:
                far, worst = j, points[i, j]
        first[i], last[i] = near, far
    return first, last


@on(BYTES)
def integers_wrap_and_counts_do_not(x):
    total, count, found, signs, every, last = 0, 0, False, 1, True, -1
    for i in range(len(x)):
        total += x[i]
        signs *= -1 if x[i] < 0 else 1
        every = every and x[i] != 0
        if x[i] & 1:
            count += 100
            found = True
            last = i
    return total, count, found, signs, every, last


@on(X, np.float32([1, -2, 3]))
def scattered_and_flat_writes(x, w):
    n, m = len(x), len(w)
    full, flat = np.zeros(n + m - 1), np.zeros(n * m)
    for i in range(n):
        for k in range(m):
            full[i + k] += x[i] * w[k]
            flat[i * m + k] = x[i] - w[k]
    return full, flat


@on(S, S.T.copy())
def tiled_by_hand_and_interleaved(A, B):
    n, C = len(A), np.zeros((len(A), 2 * len(A)))
    for ii in range(0, n, 4):
        for kk in range(0, n, 4):
            for i in range(ii, min(ii + 4, n)):
                for j in range(n):
                    for k in range(kk, min(kk + 4, n)):
                        C[i, 2 * j] += A[i, k] * B[k, j]
                        C[i, 2 * j + 1] -= A[j, k]
    return C


@on(A)
def pairwise_forces(position):
    force = np.zeros_like(position)
    for i in range(len(position)):
        for j in range(i + 1, len(position)):
            square = 1.0
            for d in range(position.shape[1]):
                square += (position[i, d] - position[j, d]) ** 2
            for d in range(position.shape[1]):
                pull = (position[j, d] - position[i, d]) / square
                force[i, d] += pull
                force[j, d] -= pull
    return force


@on(X, 3)
def clamped_and_periodic_windows(x, radius):
    n, y = len(x), x.copy()
    for i in range(n):
        left = i - 1 if i > 0 else n - 1
        y[i] += x[left] + x[(i + 1) % n]
        for k in range(max(0, i - radius), min(n, i + radius + 1)):
            y[i] += x[k]
    return y


@on(X)
def captured_and_unrolled(x, mode="same", bias=None, double=True):
    y = np.ones(len(x), x.dtype)
    for i in range(1, len(x) - 1):
        for k in autotune.static(range(len(WEIGHTS))):
            y[i] = y[i] * OPTIONS.scale + WEIGHTS[k] * x[i + k - OPTIONS.shift]
        if bias is None and mode == "same" and double:
            y[i] += TABLE[i] * math.pi
    return y


@on(X, 4, 0.1)
def time_steps(u, steps, rate):
    energy, new, peak = np.zeros(steps), u.copy(), 0.0
    for t in range(steps):
        new[0] = t
        for i in range(1, len(u) - 1):
            new[i] = u[i] + rate * (u[i - 1] - 2 * u[i] + u[i + 1])
            energy[t] += new[i] ** 2
        u[:] = new
        u *= 0.9
        peak = peak * 0.5 + u[1]
    return energy, peak


@on(X)
def scalar_functions(x):
    y = np.empty((6, len(x)))
    for i in range(len(x)):
        y[0, i] = math.floor(x[i]) + int(3 * x[i]) + round(x[i]) + np.sign(x[i])
        y[1, i] = math.erf(x[i]) + math.atan(x[i]) + math.log(2) * math.pow(2, x[i])
        y[2, i] = np.clip(x[i], -0.5, 0.5) + np.where(math.isnan(x[i]), 0, 1)
        y[3, i] = i / 3 + i // 2 + (-1) ** i + (i > 2)
        y[4, i] = np.float32(x[i] > 0) + float("inf") * bool(i)
        y[5, i] = x[i] % 0.3 + np.finfo(x.dtype).eps
    return y.copy() if y.shape == (6, 7) else None


@on(1_700_000_000_000_000_001 + np.arange(5), np.uint64([2**64 - 3, 2**60 + 1, 1, 0, 7]), 5)
def chosen_integers_keep_all_their_bits(times, hashes, floor):
    for i in range(len(times)):
        if times[i] > 1.8e18:
            times[i] = 1.8e18
        times[i] = min(max(times[i], 0.0), math.inf)
        hashes[i] = max(hashes[i], floor) if i else i


@on(WITH_NAN, X)
def accumulations_under_a_test(x, y):
    best, total = -1.0, 0.0
    for i in range(len(x)):
        if i != 1 and y[i] > 0 and x[i] > best:
            best = x[i]
        total = total + y[i] if y[i] < 0 else total
    return best, total


@on(np.float32([[3, 4], [0, 0], [-3e30, 4e30], [np.nan, -np.inf], [np.nan, 0], [1e-30, 0]]), 3)
def unpacked_rows(points, bits):
    found = np.empty((len(points), 3))
    for i in range(len(points)):
        x, y = points[i]
        found[i, 0], found[i, 1] = math.hypot(x, y), np.hypot(y, x) / 2**bits
        found[i, 2] = math.radians(x) + np.rad2deg(y)
    return found


@pytest.mark.parametrize(("function", "args"), CASES)
def test_a_function_equals_its_undecorated_self(function, args, request):
    is_tricky = request.node.callspec.id in ("nearest_centre", "time_steps", "softmax", "triangles")
    assert_same(function, *args, run=compiled if is_tricky else evaluated)


@pytest.mark.parametrize("kernel", classic_loops.KERNELS, ids=lambda kernel: kernel.name)
def test_the_classic_kernels_equal_their_undecorated_selves(kernel):
    def shrunk(value):
        if isinstance(value, np.ndarray):
            return value[tuple(slice(extent // 30 + 2) for extent in value.shape)].copy()
        return 3 if isinstance(value, int) else value

    assert_same(kernel.function, *map(shrunk, kernel.example()), run=compiled)


def test_types_are_those_of_numpy_scalars():
    def totals(x, alpha):
        narrow, python, wide, count = 0.0, 0.0, np.float64(0), 0
        for i in range(len(x)):
            narrow += alpha * x[i] * math.sqrt(2 + x[i] ** 2)
            python += math.fabs(x[i])
            wide += x[i]
            count += 1
        return narrow, python, wide, count

    expected = [np.float32, float, np.float64, int]
    assert list(map(type, evaluated(totals, X, 0.5))) == expected == list(map(type, totals(X, 0.5)))


def test_a_product_comes_out_as_one_plain_sum():
    assert autotune.kernel(product_in_any_order).formula(A, B) == (
        "C[i, j] = sum((A[i, k] * B[k, j] for k in range(depth)))"
    )


def test_a_sum_that_is_read_twice_is_computed_once():
    def rectified(A, y):
        for i in range(len(A)):
            y[i] = max(row_total(A[i]), 0.0)

    assert autotune.kernel(rectified).formula(A, X).count("sum(") == 1


def test_numbas_own_names_are_understood():
    numba = pytest.importorskip("numba")
    helper = numba.njit(leaky)

    @autotune.kernel
    @numba.njit(parallel=True)
    def total(x):
        result = numba.float32(0)
        for i in numba.prange(x.size):
            result += helper(x[i])
        return result

    assert total(np.float32([2, -10])) == 1


def test_a_method_can_be_a_kernel():
    class Scale:
        factor = 2

        @autotune.kernel
        def apply(self, x):
            return x[0] * self.factor

    assert Scale().apply(X) == X[0] * 2


def test_a_static_series_folds_to_one_constant_and_dead_assignments_vanish():
    def area(r):
        pi = 0.0
        for k in autotune.static(range(10)):
            pi += (4 / (8 * k + 1) - 2 / (8 * k + 4) - 1 / (8 * k + 5) - 1 / (8 * k + 6)) / 16**k
        for i in range(len(r)):
            unused = math.exp(r[i])  # noqa: F841
            r[i] = pi * r[i]

    assert autotune.kernel(area).formula(X) == "r[i] = 3.1415926535897913 * r[i]"


@pytest.mark.parametrize("length", [0, 1])
def test_empty_loops_leave_what_was_there(length):
    def gaps(x):
        widest, total = -1.0, 2.0
        for i in range(len(x)):
            for j in range(i):
                widest = max(widest, x[i] - x[j])
                total += x[j]
        return widest, total

    assert compiled(gaps, X[:length]) == (-1, 2)
