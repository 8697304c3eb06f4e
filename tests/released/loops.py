"""Functions for `autotune.kernel` whose translations are pinned. Add to them, but change none."""

import math
from collections import namedtuple

import numpy as np

import autotune
from tests.released.examples import Examples, floats, integers

on = EXAMPLES = Examples(autotune.kernel)

TAPS = (0.25, 0.5, 0.25)
GAINS = [2.0, 3.0]
LIMITS = {"low": -0.5, "high": 2}
GRID = namedtuple("Grid", "dx halo")(0.125, 1)
TABLE = np.arange(7.0)


def leaky(x, slope=0.1):
    if x > 0:
        return x
    return slope * x


def dot(a, b):
    total = 0.0
    for x, y in zip(a, b):  # noqa: B905
        total += x * y
    return total


def scale_row(A, i, factor):
    for j in range(A.shape[1]):
        A[i, j] *= factor


@on(0.5, floats(24, 32), floats(32, 40), floats(24, 40))
def scaled_product(alpha, A, B, C):
    m, depth = A.shape
    for i in range(m):
        for k in range(depth):
            for j in range(B.shape[1]):
                C[i, j] += alpha * A[i, k] * B[k, j]


@on(floats(5, 7), floats(7, 4))
def new_product(A, B):
    (m, depth), n = A.shape, len(B[0])
    assert depth == B.shape[0]
    if A.ndim != 2:
        raise ValueError("not a matrix")
    C = np.zeros((m, n), dtype=A.dtype)
    for i in range(m):
        for j in range(n):
            for k in range(depth):
                C[i][j] += A[i][k] * B.T[j][k]
    return C


@on(floats(64, 32), 2.0)
def scale(A, factor):
    m, n = A.shape
    for i in range(m):
        for j in range(n):
            A[i, j] *= factor


@on(floats(48, 80))
def row_softmax(X):
    Y = np.empty_like(X)
    for i in range(X.shape[0]):
        top = -np.inf
        for j in range(X.shape[1]):
            top = max(top, X[i, j])
        total = 0.0
        for j in range(X.shape[1]):
            Y[i, j] = np.exp(X[i, j] - top)
            total += Y[i, j]
        Y[i] /= total
    return Y


@on(floats(5, 7), floats(7), 2)
def helpers_and_scratch_rows(A, w, power):
    out = np.zeros(len(A))
    for i in range(len(A)):
        row = np.empty(A.shape[1], np.float32)
        for j, value in enumerate(A[i]):
            row[j] = leaky(value) ** power
        out[i] = dot(row, w)
        scale_row(A, i, factor=0.5)
    return out, A


@on(floats(9), floats(9))
def steps_and_negative_indices(x, y):
    n = x.size
    for i in range(n - 2, 0, -2):
        y[i + 1] = x[i] - x[-1]
    for i in reversed(range(n)):
        y[n - 1 - i] += x[i - 1]
    for i in range(0, n, 3):
        y[i] *= 2


@on(floats(5, 7), floats(7))
def slices(A, x):
    A[0] = 1
    A[1:, 0] = 0.5
    A[-1, 2:] = x[:-2]
    x[:] = A[2]
    x *= 2


@on(floats(6, 6))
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


@on(floats(7), floats(7))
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


@on(floats(7))
def extremes(x):
    low, high, top, last = np.inf, x[0], x[0], -np.inf
    for i in range(len(x)):
        low, top = min(low, x[i]), np.maximum(top, x[i])
        last = max(x[i], last)
        if x[i] > high:
            high = x[i]
    return low, high, top, last


@on(floats(40, 6), floats(9, 6))
def nearest_centre(points, centres):
    labels = np.empty(len(points), np.int32)
    for i in range(len(points)):
        best, where = np.inf, -1
        for c in range(len(centres)):
            distance = 0.0
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[c, d]) ** 2
            if distance < best:
                best = distance
                where = c
        labels[i] = where
    return labels


@on(integers(40, dtype="int32"))
def counts_and_flags(x):
    total, count, found, signs, every, some, last = 0, 0, False, 1, True, False, -1
    for i in range(len(x)):
        total += x[i]
        signs *= -1 if x[i] < 0 else 1
        every = every and x[i] != 0
        some = some or x[i] > 50
        if x[i] & 1:
            count += 1
            found = True
            last = i
    return total, count, found, signs, every, some, last


@on(integers(5, 7, dtype="uint8"))
def pixels(image):
    narrow, wide, out = 0, np.int64(0), np.zeros_like(image)
    for i in range(image.shape[0]):
        for j in range(image.shape[1]):
            narrow += image[i, j]
            wide += image[i, j]
            out[i, j] = min(int(image[i, j]) * 3 // 2, 255)
    return narrow, wide, out


@on(integers(7, dtype="int16"), integers(7, dtype="int64"), 3, np.int32(5))
def integer_arithmetic(a, b, shift, mask):
    out = np.full(len(a), -1, np.int64)
    for i in range(len(a)):
        out[i] = ((a[i] << 1) ^ (b[i] >> shift) | mask) + a[i] % 7 - b[i] // 3 + ~a[i] + abs(b[i])
    return out


@on(floats(7), floats(3))
def scattered_and_flat_writes(x, w):
    n, m = len(x), len(w)
    full, flat = np.zeros(n + m - 1), np.ones(n * m)
    for i in range(n):
        for k in range(m):
            full[i + k] += x[i] * w[k]
            flat[i * m + k] = x[i] - w[k]
    return full, flat


@on(floats(12), 4)
def divided_indices(x, width):
    y = np.full_like(x, 2)
    for i in range(len(x)):
        y[i] += x[i // width] * x[i % width] + x[min(i + 1, len(x) - 1)] - x[max(i - 2, 0)]
    return y


@on(floats(6, 6), floats(6, 6))
def tiled_by_hand(A, B):
    n, C = len(A), np.zeros_like(A)
    for ii in range(0, n, 4):
        for i in range(ii, min(ii + 4, n)):
            for j in range(n):
                for k in range(n):
                    C[i, j] += A[i, k] * B[k, j]
    return C


@on(floats(5, 3, dtype="float64"))
def pairwise_forces(position):
    force = np.zeros_like(position)
    for i in range(len(position)):
        x, y, z = position[i]
        for j in range(i + 1, len(position)):
            dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
            pull = dx / math.sqrt(dx * dx + dy * dy + dz * dz + 1.0)
            force[i, 0] += pull
            force[j, 0] -= pull
    return force


@on(floats(9), 2)
def windows(x, radius):
    n, y = len(x), x.copy()
    for i in range(n):
        y[i] += x[i - 1 if i > 0 else n - 1] + x[(i + 1) % n]
        for k in range(max(0, i - radius), min(n, i + radius + 1)):
            y[i] += x[k]
    return y


@on(floats(10, 12), floats(3, 3))
def correlate(image, weights):
    rows, columns = image.shape
    out = np.empty((rows - 2, columns - 2), image.dtype)
    for y in range(rows - 2):
        for x in range(columns - 2):
            total = 0.0
            for r in range(3):
                for s in range(3):
                    total += image[y + r, x + s] * weights[r, s]
            out[y, x] = total
    return out


@on(floats(7))
def static_loops(x):
    y = np.ones_like(x)
    for i in range(1, len(x) - 1):
        for k in autotune.static(range(len(TAPS))):
            y[i] = y[i] * 2 + TAPS[k] * x[i + k - 1]
    return y


@on(floats(7))
def captured_values(x):
    for i in range(GRID.halo, len(x)):
        x[i] = min(x[i] * GAINS[1] / GRID.dx, LIMITS["high"]) + LIMITS["low"] + TABLE[i] * math.pi


@on(floats(7), leaky, (2, 0.5))
def constant_arguments(x, activation, affine, mode="same", bias=None, double=True):
    gain, offset = affine
    for i in range(len(x)):
        if bias is None and mode == "same" and double:
            x[i] = activation(x[i]) * gain + offset
    return x


@on(floats(7), floats(7, dtype="float64"), 0.5, 3, np.float32(2), np.float64(0.25))
def scalar_arguments(x, y, rate, count, narrow, wide):
    step = rate / count + 1
    for i in range(len(x)):
        y[i] += x[i] * step * narrow
        x[i] = x[i] * wide + rate * rate
    return step


@on(floats(7), 0.5)
def types_of_totals(x, alpha):
    narrow, python, wide, product = 0.0, 0.0, np.float64(0), 1.0
    for i in range(len(x)):
        narrow += alpha * x[i] * math.sqrt(2 + x[i] ** 2)
        python += math.fabs(x[i])
        wide += x[i]
        product *= x[i]
    return narrow / len(x), python, wide, product


@on(floats(200), 4, 0.1)
def time_steps(u, steps, rate):
    energy, new = np.zeros(steps), u.copy()
    for t in range(steps):
        for i in range(1, len(u) - 1):
            new[i] = u[i] + rate * (u[i - 1] - 2 * u[i] + u[i + 1])
            energy[t] += new[i] ** 2
        u[:] = new
    return energy


@on(floats(7))
def functions_of_math(x):
    y = np.empty((4, len(x)))
    for i in range(len(x)):
        y[0, i] = math.floor(x[i]) + math.ceil(x[i]) + int(3 * x[i]) + round(x[i])
        y[1, i] = math.erf(x[i]) + math.atan(x[i]) + math.log(2) * math.pow(2, x[i])
        y[2, i] = math.exp(x[i]) / math.hypot(x[i], 2) + math.radians(x[i]) + math.isnan(x[i])
        y[3, i] = i / 3 + i // 2 + (-1) ** i + (i > 2) + float(i) * bool(i) + pow(x[i], 3)
    return y


@on(floats(7))
def functions_of_numpy(x):
    y = np.empty((3, len(x)), np.float32)
    for i in range(len(x)):
        y[0, i] = np.clip(x[i], -0.5, 0.5) + np.where(x[i] > 0, np.sign(x[i]), 1)
        y[1, i] = np.tanh(x[i]) + np.square(np.sin(x[i])) + np.minimum(np.log1p(abs(x[i])), 1)
        y[2, i] = np.float32(x[i] > 0) + x[i] % 0.3 + np.degrees(x[i]) + np.finfo(x.dtype).eps
    return y


@on(floats(7), floats(7), floats(7), floats(7))
def determinants(a, b, c, d):
    out = np.empty_like(a)
    for i in range(len(a)):
        out[i] = a[i] * d[i] - b[i] * c[i]
    return out


@on(floats(7), floats(7))
def accumulations_under_a_test(x, y):
    best, total, mask = -1.0, 0.0, np.zeros(len(x), np.bool_)
    for i in range(len(x)):
        mask[i] = x[i] < y[i]
        if i != 1 and y[i] > 0 and x[i] > best:
            best = x[i]
        total = total + y[i] if y[i] < 0 else total
    return best, total, mask
