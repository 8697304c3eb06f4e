"""Numba: loops in the order that lets LLVM vectorize them, with `fastmath`.

A function takes the inputs and then the outputs. A scalar output is an array of no dimensions.
"""

import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
from numba import float32, int32, prange

from benchmarks.cases import Array
from benchmarks.peers import Call, Job, Version, functions


def versions(job: Job) -> Iterator[Version]:
    # Even on one thread `parallel=True` can win, as it promises that arrays do not overlap.
    modes = ["parallel", "serial"] if job.setup.threads == 1 else ["parallel"]
    for name, function in functions("numba", job.case).items():
        for mode in modes:
            build = partial(_build, job, function, mode)
            yield Version("Numba", f"{name}, {mode}", build, function.__doc__)


def compiled(function: Callable[..., None], mode: str) -> Any:
    # Numba's disk cache knows a function by its name and ignores its options.
    renamed = types.FunctionType(function.__code__, function.__globals__)
    renamed.__qualname__ += f"_{mode}"
    options = {"fastmath": True, "error_model": "numpy", "parallel": mode == "parallel"}
    return numba.njit(cache=True, **options)(renamed)


def _build(job: Job, function: Callable[..., None], mode: str) -> Call:
    inputs = [array if array.ndim else array[()] for array in job.inputs]
    return partial(compiled(function, mode), *inputs, *job.outputs)


def gemm(a: Array, b: Array, out: Array) -> None:
    for m in prange(a.shape[0]):
        out[m] = 0
        for k in range(a.shape[1]):
            left = a[m, k]
            for n in range(b.shape[1]):
                out[m, n] += left * b[k, n]


gemm_f64 = gemm


def gemm_int8(a: Array, b: Array, out: Array) -> None:
    for m in prange(a.shape[0]):
        out[m] = 0
        for k in range(a.shape[1]):
            left = int32(a[m, k])
            for n in range(b.shape[1]):
                out[m, n] += left * int32(b[k, n])


def bmm(a: Array, b: Array, out: Array) -> None:
    for batch in prange(a.shape[0]):
        for m in range(a.shape[1]):
            out[batch, m] = 0
            for k in range(a.shape[2]):
                left = a[batch, m, k]
                for n in range(b.shape[2]):
                    out[batch, m, n] += left * b[batch, k, n]


def gemv(a: Array, x: Array, out: Array) -> None:
    for m in prange(a.shape[0]):
        dot = float32(0)
        for k in range(a.shape[1]):
            dot += a[m, k] * x[k]
        out[m] = dot


def dense_relu(x: Array, w: Array, bias: Array, out: Array) -> None:
    for m in prange(x.shape[0]):
        out[m] = 0
        for k in range(x.shape[1]):
            left = x[m, k]
            for n in range(w.shape[1]):
                out[m, n] += left * w[k, n]
        for n in range(w.shape[1]):
            out[m, n] = max(out[m, n] + bias[n], float32(0))


def conv_nhwc(image: Array, f: Array, out: Array) -> None:
    batch, height, width, channels = image.shape
    for n in range(batch):
        for y in prange(height):
            for x in range(width):
                out[n, y, x] = 0
                for r in range(3):
                    for s in range(3):
                        if 0 <= y + r - 1 < height and 0 <= x + s - 1 < width:
                            for c in range(channels):
                                pixel = image[n, y + r - 1, x + s - 1, c]
                                for o in range(f.shape[3]):
                                    out[n, y, x, o] += pixel * f[r, s, c, o]


def conv_nchw(image: Array, f: Array, out: Array) -> None:
    batch, channels, height, width = image.shape
    padded = np.zeros((batch, channels, height + 2, width + 2), np.float32)
    padded[:, :, 1:-1, 1:-1] = image
    for n in range(batch):
        for o in prange(f.shape[0]):
            out[n, o] = 0
            for c in range(channels):
                for y in range(height):
                    for x in range(width):
                        window = float32(0)
                        for r in range(3):
                            for s in range(3):
                                window += padded[n, c, y + r, x + s] * f[o, c, r, s]
                        out[n, o, y, x] += window


def depthwise(image: Array, f: Array, out: Array) -> None:
    batch, height, width, channels = image.shape
    for n in range(batch):
        for y in prange(height):
            out[n, y] = 0
            for x in range(width):
                for r in range(3):
                    for s in range(3):
                        if 0 <= y + r - 1 < height and 0 <= x + s - 1 < width:
                            for c in range(channels):
                                out[n, y, x, c] += image[n, y + r - 1, x + s - 1, c] * f[r, s, c]


def softmax(x: Array, out: Array) -> None:
    """may multiply by a reciprocal where the formula divides"""
    for i in prange(x.shape[0]):
        top = x[i, 0]
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        mass = float32(0)
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            mass += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= mass


def layernorm(x: Array, gain: Array, bias: Array, out: Array) -> None:
    width = x.shape[1]
    for i in prange(x.shape[0]):
        row_sum = float32(0)
        for j in range(width):
            row_sum += x[i, j]
        mean = row_sum / float32(width)
        squares = float32(0)
        for j in range(width):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = float32(1) / np.sqrt(squares / float32(width) + float32(1e-5))
        for j in range(width):
            out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]


def gelu(x: Array, out: Array) -> None:
    """computes the equal form x / (1 + exp(-2u))"""
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            v = x[i, j]
            inner = float32(np.sqrt(2 / np.pi)) * (v + float32(0.044715) * v * v * v)
            out[i, j] = v / (float32(1) + np.exp(float32(-2) * inner))


def attention(q: Array, k: Array, v: Array, out: Array) -> None:
    """may multiply by a reciprocal where the formula divides"""
    heads, tokens, depth = q.shape
    root = float32(np.sqrt(depth))
    for h in prange(heads):
        score = np.empty(tokens, np.float32)
        for i in range(tokens):
            top = float32(-1e38)
            for j in range(tokens):
                dot = float32(0)
                for d in range(depth):
                    dot += q[h, i, d] * k[h, j, d]
                score[j] = dot / root
                top = max(top, score[j])
            mass = float32(0)
            out[h, i] = 0
            for j in range(tokens):
                weight = np.exp(score[j] - top)
                mass += weight
                for d in range(depth):
                    out[h, i, d] += weight * v[h, j, d]
            for d in range(depth):
                out[h, i, d] /= mass


def blur(image: Array, out: Array) -> None:
    """multiplies by a reciprocal where the formula divides"""
    for y in prange(out.shape[0]):
        for x in range(out.shape[1]):
            rows = float32(0)
            for r in range(3):
                rows += (image[y + r, x] + image[y + r, x + 1] + image[y + r, x + 2]) / float32(3)
            out[y, x] = rows / float32(3)


def jacobi(u: Array, out: Array) -> None:
    """multiplies by a reciprocal where the formula divides"""
    for z in prange(out.shape[0]):
        for y in range(out.shape[1]):
            for x in range(out.shape[2]):
                along_z = u[z, y + 1, x + 1] + u[z + 2, y + 1, x + 1]
                along_y = u[z + 1, y, x + 1] + u[z + 1, y + 2, x + 1]
                along_x = u[z + 1, y + 1, x] + u[z + 1, y + 1, x + 2]
                out[z, y, x] = (u[z + 1, y + 1, x + 1] + along_z + along_y + along_x) / float32(7)


def broadcast_add(a: Array, b: Array, out: Array) -> None:
    batch, channels, height, width = a.shape
    for n in prange(batch):
        plane = b[n, 0].ravel()
        for c in range(channels):
            source, target = a[n, c].ravel(), out[n, c].ravel()
            for i in range(height * width):
                target[i] = source[i] + plane[i]


def transpose(x: Array, out: Array) -> None:
    rows, columns = out.shape
    for tile in prange((rows + 15) // 16):
        for start in range(0, columns, 16):
            for i in range(tile * 16, min(tile * 16 + 16, rows)):
                for j in range(start, min(start + 16, columns)):
                    out[i, j] = x[j, i]


def total(x: Array, out: Array) -> None:
    result = float32(0)
    for i in prange(x.shape[0]):
        result += x[i]
    out[()] = result


def distances(p: Array, q: Array, out: Array) -> None:
    for i in prange(p.shape[0]):
        for j in range(q.shape[0]):
            squares = float32(0)
            for k in range(p.shape[1]):
                squares += (p[i, k] - q[j, k]) * (p[i, k] - q[j, k])
            out[i, j] = squares


def minplus(a: Array, b: Array, out: Array) -> None:
    for m in prange(a.shape[0]):
        # A minimum taken in place becomes a masked store, which is several times slower.
        best, spare = np.empty(b.shape[1], np.float32), np.empty(b.shape[1], np.float32)
        for n in range(b.shape[1]):
            best[n] = a[m, 0] + b[0, n]
        for k in range(1, a.shape[1]):
            left = a[m, k]
            for n in range(b.shape[1]):
                spare[n] = min(best[n], left + b[k, n])
            best, spare = spare, best
        for n in range(b.shape[1]):
            out[m, n] = best[n]
