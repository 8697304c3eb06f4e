"""Numba's versions: loops in the order that lets LLVM vectorize them."""

import numpy as np
from numba import float32, prange

from benchmarks.cases import Array


def harris(x: Array, out: Array) -> None:
    two, width = float32(2), x.shape[1] - 2
    for strip in prange((len(out) + 31) // 32):
        gx, gy = np.empty((3, width), np.float32), np.empty((3, width), np.float32)
        xx, yy = np.empty(width, np.float32), np.empty(width, np.float32)
        xy = np.empty(width, np.float32)
        for y in range(32 * strip, min(32 * strip + 32, len(out)) + 2):
            p, q, r, across, down = x[y], x[y + 1], x[y + 2], gx[y % 3], gy[y % 3]
            for i in range(width):
                across[i] = p[i + 2] - p[i] + two * (q[i + 2] - q[i]) + r[i + 2] - r[i]
                down[i] = r[i] - p[i] + two * (r[i + 1] - p[i + 1]) + r[i + 2] - p[i + 2]
            if y < 32 * strip + 2:
                continue
            for i in range(width):
                xx[i] = gx[0, i] * gx[0, i] + gx[1, i] * gx[1, i] + gx[2, i] * gx[2, i]
                yy[i] = gy[0, i] * gy[0, i] + gy[1, i] * gy[1, i] + gy[2, i] * gy[2, i]
                xy[i] = gx[0, i] * gy[0, i] + gx[1, i] * gy[1, i] + gx[2, i] * gy[2, i]
            row = out[y - 2]
            for i in range(width - 2):
                a, b = xx[i] + xx[i + 1] + xx[i + 2], yy[i] + yy[i + 1] + yy[i + 2]
                c = xy[i] + xy[i + 1] + xy[i + 2]
                row[i] = a * b - c * c - float32(0.04) * (a + b) * (a + b)


def diffusion(x: Array, out: Array) -> None:
    other = np.empty_like(x)
    for i in range(len(x)):
        for j in range(0, x.shape[1], x.shape[1] - 1 if 0 < i < len(x) - 1 else 1):  # the edges
            out[i, j] = other[i, j] = x[i, j]
    for sweep in range(10):  # 2 * T
        old, new = (other, out) if sweep % 2 else (out if sweep else x, other)
        for i in prange(len(x) - 2):
            p, q, r, row = old[i], old[i + 1], old[i + 2], new[i + 1]
            for j in range(len(row) - 2):
                sides = p[j + 1] + r[j + 1] + q[j] + q[j + 2]
                corners = p[j] + p[j + 2] + r[j] + r[j + 2]
                row[j + 1] = (
                    float32(0.5) * q[j + 1] + float32(0.1) * sides + float32(0.025) * corners
                )


def correlation(x: Array, out: Array) -> None:
    columns = x.T.copy()
    for i in prange(len(columns)):
        column = columns[i]
        column -= column.mean()
        column /= np.sqrt((column * column).sum())
    for i in prange(len(columns)):
        for j in range(i + 1):
            dot = 0.0
            for k in range(len(x)):
                dot += columns[i, k] * columns[j, k]
            out[i, j] = out[j, i] = dot


def gated_norm(x: Array, z: Array, w: Array, out: Array) -> None:
    """multiplies by a reciprocal where the formula divides"""
    for i in prange(len(x)):
        total = float32(0)
        for j in range(len(w)):
            gated = x[i, j] * z[i, j] / (float32(1) + np.exp(-z[i, j]))
            out[i, j] = gated
            total += gated * gated
        scale = float32(1 / np.sqrt(total / len(w) + 1e-6))
        for j in range(len(w)):
            out[i, j] *= scale * w[j]


def bilinear(a: Array, w: Array, c: Array, out: Array) -> None:
    """takes one factor out of the inner sum"""
    for b in prange(len(a)):
        for o in range(len(w)):
            total = float32(0)
            for i in range(a.shape[1]):
                dot = float32(0)
                for j in range(c.shape[1]):
                    dot += w[o, i, j] * c[b, j]
                total += a[b, i] * dot
            out[b, o] = total


def residual(x: Array, f: Array, bias: Array, shortcut: Array, out: Array) -> None:
    height, width, channels = x.shape
    for y in prange(height):
        sums = np.empty(channels, np.float32)
        for i in range(width):
            for o in range(channels):
                sums[o] = bias[o] + shortcut[y, i, o]
            for r in range(max(0, 1 - y), min(3, height + 1 - y)):
                for s in range(max(0, 1 - i), min(3, width + 1 - i)):
                    for c in range(channels):
                        pixel = x[y + r - 1, i + s - 1, c]
                        for o in range(channels):
                            sums[o] += pixel * f[r, s, c, o]
            for o in range(channels):
                out[y, i, o] = max(sums[o], float32(0))
