"""Twelve whole programs, written as for Numba. None changes its arguments."""

import math
from collections.abc import Callable

import numpy as np
from numba import prange

PROGRAMS: dict[str, tuple[Callable, Callable[[np.random.Generator], tuple]]] = {}


def on(example: Callable[[np.random.Generator], tuple]) -> Callable:
    def register(function: Callable) -> Callable:
        PROGRAMS[function.__name__] = function, example
        return function

    return register


def _laplacian(side: int) -> tuple:
    """The five-point matrix of a square grid, in compressed rows."""
    cells = np.arange(side * side)
    columns = cells[:, None] + np.array([-side, -1, 0, 1, side])
    inside = (columns >= 0) & (columns < len(cells))
    values = np.broadcast_to([-1.0, -1.0, 4.05, -1.0, -1.0], columns.shape)
    return np.r_[0, np.cumsum(inside.sum(axis=1))], columns[inside], values[inside]


@on(lambda rng: (*_laplacian(200), rng.random(200 * 200)))
def conjugate_gradients(starts, columns, values, b):
    x, r, p, q = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b)
    residual = np.sum(r * r)
    while residual > 1e-18:
        for i in prange(len(b)):
            total = 0.0
            for k in range(starts[i], starts[i + 1]):
                total += values[k] * p[columns[k]]
            q[i] = total
        step = residual / np.sum(p * q)
        x += step * p
        r -= step * q
        before, residual = residual, np.sum(r * r)
        p = r + residual / before * p
    return x


@on(lambda rng: (rng.normal(size=(20_000, 16)), 24, 10))
def k_means(points, count, steps):
    n, d = points.shape
    centres, labels = points[:count].copy(), np.zeros(n, np.int64)
    for _ in range(steps):
        for i in prange(n):
            best, where = np.inf, 0
            for c in range(count):
                distance = 0.0
                for k in range(d):
                    distance += (points[i, k] - centres[c, k]) ** 2
                if distance < best:
                    best, where = distance, c
            labels[i] = where
        sums, members = np.zeros((count, d)), np.zeros(count)
        for i in range(n):
            sums[labels[i]] += points[i]
            members[labels[i]] += 1
        for c in range(count):
            if members[c] > 0:
                centres[c] = sums[c] / members[c]
    return centres


@on(lambda rng: (rng.random((160, 160)) - 0.5, rng.random((160, 160)) - 0.5, 10))
def fluid(u0, v0, steps):
    """Semi-Lagrangian advection, and a projection by Jacobi sweeps."""
    n, u, v = len(u0), u0.copy(), v0.copy()
    for _ in range(steps):
        moved_u, moved_v = np.zeros_like(u), np.zeros_like(v)
        for i in prange(1, n - 1):
            for j in range(1, n - 1):
                y = min(max(i - u[i, j], 0.0), n - 1.001)
                x = min(max(j - v[i, j], 0.0), n - 1.001)
                a, b = int(y), int(x)
                s, t = y - a, x - b
                moved_u[i, j] = (1 - s) * ((1 - t) * u[a, b] + t * u[a, b + 1]) + s * (
                    (1 - t) * u[a + 1, b] + t * u[a + 1, b + 1]
                )
                moved_v[i, j] = (1 - s) * ((1 - t) * v[a, b] + t * v[a, b + 1]) + s * (
                    (1 - t) * v[a + 1, b] + t * v[a + 1, b + 1]
                )
        u, v = moved_u, moved_v
        source = (u[2:, 1:-1] - u[:-2, 1:-1] + v[1:-1, 2:] - v[1:-1, :-2]) / 2
        p, q = np.zeros_like(u), np.zeros_like(u)
        for _ in range(40):
            q[1:-1, 1:-1] = (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - source) / 4
            p, q = q, p
        u[1:-1, 1:-1] -= (p[2:, 1:-1] - p[:-2, 1:-1]) / 2
        v[1:-1, 1:-1] -= (p[1:-1, 2:] - p[1:-1, :-2]) / 2
    return u


@on(lambda rng: (rng.integers(0, 4, 2000), rng.integers(0, 4, 2000)))
def edit_distance(a, b):
    above, row = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i in range(len(a)):
        row[0] = i + 1
        for j in range(len(b)):
            change = above[j] + (0 if a[i] == b[j] else 1)
            row[j + 1] = min(change, above[j + 1] + 1, row[j] + 1)
        above, row = row, above
    return above[-1]


@on(lambda rng: (rng.random((720, 1280, 3), np.float32),))
def equalized(image):
    """Grey, blurred, and then with its histogram flattened."""
    grey = 0.299 * image[:, :, 0] + 0.587 * image[:, :, 1] + 0.114 * image[:, :, 2]
    h, w = grey.shape
    levels = np.zeros((h - 2, w - 2), np.int32)
    for y in prange(h - 2):
        for x in range(w - 2):
            total = 0.0
            for dy in range(3):
                for dx in range(3):
                    total += grey[y + dy, x + dx]
            levels[y, x] = min(int(total * 28), 255)
    histogram = np.zeros(256, np.int64)
    for level in levels.ravel():
        histogram[level] += 1
    table = np.cumsum(histogram) / levels.size
    out = np.empty(levels.shape)
    for y in prange(h - 2):
        for x in range(w - 2):
            out[y, x] = table[levels[y, x]]
    return out.mean(), out.std()


@on(lambda rng: (rng.random((600, 3)), rng.random(600), 10))
def n_body(start, mass, steps):
    position, velocity, n = start.copy(), np.zeros_like(start), len(start)
    for _ in range(steps):
        for i in prange(n):
            ax = ay = az = 0.0
            for j in range(n):
                dx = position[j, 0] - position[i, 0]
                dy = position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                square = dx * dx + dy * dy + dz * dz + 0.01
                pull = mass[j] / (square * math.sqrt(square))
                ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
            velocity[i, 0] += 1e-3 * ax
            velocity[i, 1] += 1e-3 * ay
            velocity[i, 2] += 1e-3 * az
        position += 1e-3 * velocity
    return position


@on(lambda rng: (400, 200))
def mandelbrot(side, most):
    counts = np.zeros((side, side), np.int32)
    for i in prange(side):
        for j in range(side):
            c, z, n = complex(-2 + 2.5 * j / side, -1.25 + 2.5 * i / side), 0j, 0
            while n < most and z.real * z.real + z.imag * z.imag < 4:
                z, n = z * z + c, n + 1
            counts[i, j] = n
    return counts.mean()


@on(lambda rng: (rng.normal(size=(64, 64)), rng.normal(size=(64, 8)), rng.integers(0, 8, 4000)))
def viterbi(transitions, emissions, seen):
    states = len(transitions)
    score, back = emissions[:, seen[0]].copy(), np.zeros((len(seen), states), np.int64)
    for t in range(1, len(seen)):
        new = np.empty(states)
        for to in range(states):
            best, where = -np.inf, 0
            for origin in range(states):
                if score[origin] + transitions[origin, to] > best:
                    best, where = score[origin] + transitions[origin, to], origin
            new[to], back[t, to] = best + emissions[to, seen[t]], where
        score = new
    path = np.empty(len(seen), np.int64)
    path[-1] = np.argmax(score)
    for t in range(len(seen) - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


@on(lambda rng: (rng.random((300, 300)),))
def shortest_paths(weights):
    distance, n = weights.copy(), len(weights)
    for k in range(n):
        through, onward = distance[:, k].copy(), distance[k].copy()
        for i in prange(n):
            for j in range(n):
                distance[i, j] = min(distance[i, j], through[i] + onward[j])
    return distance


@on(lambda rng: (rng.normal(size=(4000, 64)), rng.integers(0, 2, 4000) * 1.0, 50))
def logistic_regression(X, y, most):
    w = np.zeros(X.shape[1])
    for _ in range(most):
        gradient = X.T @ (1 / (1 + np.exp(-(X @ w))) - y) / len(y)
        if np.sqrt(np.sum(gradient**2)) < 1e-12:
            break
        w -= 0.5 * gradient
    return w


@on(lambda rng: (rng.random((256, 2000)), 0.4, 10))
def implicit_diffusion(start, rate, steps):
    """The Thomas algorithm, down each of many columns."""
    u, (n, m) = start.copy(), start.shape
    factor, scale = np.zeros(n), np.zeros(n)
    for i in range(n):
        scale[i] = 1 / (1 + 2 * rate + (rate * factor[i - 1] if i else 0.0))
        factor[i] = -rate * scale[i]
    for _ in range(steps):
        for j in prange(m):
            u[0, j] *= scale[0]
            for i in range(1, n):
                u[i, j] = (u[i, j] + rate * u[i - 1, j]) * scale[i]
            for i in range(n - 2, -1, -1):
                u[i, j] -= factor[i] * u[i + 1, j]
    return u


@on(lambda rng: (np.linspace(0, 4, 50_000), np.sin(np.linspace(0, 4, 50_000)) + 1, 12))
def curve_fit(t, y, steps):
    """Gauss-Newton for a exp(-b t) + c sin t + d. Its `solve` stays in Python."""
    p, J = np.array([0.5, 1.0, 0.5, 0.5]), np.empty((4, len(t)))
    for _ in range(steps):
        decay, wave = np.exp(-p[1] * t), np.sin(t)
        error = y - (p[0] * decay + p[2] * wave + p[3])
        J[0], J[1], J[2], J[3] = decay, -p[0] * t * decay, wave, 1.0
        normal, right = J @ J.T + np.eye(4), J @ error
        p = p + np.linalg.solve(normal, right)
    return p
