"""Numba's versions: loops in the order that lets LLVM vectorize them."""

import numpy as np
from numba import float32, prange

from benchmarks.cases import Array


def rope(x: Array, cos: Array, sin: Array, out: Array) -> None:
    for t in prange(x.shape[0]):
        for h in range(x.shape[1]):
            for p in range(cos.shape[1]):
                even, odd = x[t, h, 2 * p], x[t, h, 2 * p + 1]
                out[t, h, 2 * p] = even * cos[t, p] - odd * sin[t, p]
                out[t, h, 2 * p + 1] = odd * cos[t, p] + even * sin[t, p]


def mttkrp(x: Array, b: Array, c: Array, out: Array) -> None:
    """takes one factor out of the inner sum"""
    columns = c.T.copy()
    for i in prange(x.shape[0]):
        out[i] = 0
        for j in range(x.shape[1]):
            for r in range(b.shape[1]):
                dot = float32(0)
                for k in range(x.shape[2]):
                    dot += x[i, j, k] * columns[r, k]
                out[i, r] += dot * b[j, r]


def density(x: Array, at: Array, out: Array) -> None:
    for i in prange(len(at)):
        total = 0.0
        for j in range(len(x)):
            total += np.exp(-0.5 * (at[i] - x[j]) ** 2)
        out[i] = total / (len(x) * np.sqrt(2 * np.pi))


def median(x: Array, out: Array) -> None:
    for y in prange(out.shape[0]):
        low, mid, high = np.empty_like(x[0]), np.empty_like(x[0]), np.empty_like(x[0])
        for i in range(x.shape[1]):
            less, more = min(x[y, i], x[y + 1, i]), max(x[y, i], x[y + 1, i])
            low[i], high[i] = min(less, x[y + 2, i]), max(more, x[y + 2, i])
            mid[i] = max(less, min(more, x[y + 2, i]))
        for i in range(out.shape[1]):
            a, c = max(low[i], low[i + 1], low[i + 2]), min(high[i], high[i + 1], high[i + 2])
            b = max(min(mid[i], mid[i + 1]), min(max(mid[i], mid[i + 1]), mid[i + 2]))
            out[y, i] = max(min(a, b), min(max(a, b), c))


def block_dct(x: Array, d: Array, out: Array) -> None:
    turned = d.T.copy()
    for y in prange(x.shape[0]):
        row = np.zeros(x.shape[1], np.float32)
        for k in range(8):
            weight, source = d[y % 8, k], x[y // 8 * 8 + k]
            for i in range(len(row)):
                row[i] += weight * source[i]
        for block in range(len(row) // 8):
            for u in range(8):
                total = float32(0)
                for k in range(8):
                    total += row[8 * block + k] * turned[k, u]
                out[y, 8 * block + u] = total


def divergence(a: Array, b: Array, out: Array) -> None:
    total = 0.0
    for i in prange(a.shape[0]):
        top_a, top_b = a[i, 0], b[i, 0]
        for j in range(a.shape[1]):
            top_a, top_b = max(top_a, a[i, j]), max(top_b, b[i, j])
        sum_a = sum_b = gap = float32(0)
        for j in range(a.shape[1]):
            e = np.exp(a[i, j] - top_a)
            sum_a += e
            sum_b += np.exp(b[i, j] - top_b)
            gap += e * (a[i, j] - b[i, j])
        total += gap / sum_a - top_a + top_b + np.log(sum_b / sum_a)
    out[()] = total / a.shape[0]
