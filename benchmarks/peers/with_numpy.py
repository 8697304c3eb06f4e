"""NumPy. On float64 operands, the function with a kernel's plain name is also the reference.

A function takes the inputs and then the outputs, and works in whatever type it is given.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autotune.measure.library_benchmark import warm_blas
from benchmarks.cases import Array
from benchmarks.peers import Job, Version, functions


def versions(job: Job) -> Iterator[Version]:
    warm_blas()
    for name, function in functions("numpy", job.case).items():
        build = partial(partial, function, *job.inputs, *job.outputs)
        note = None if function is np.matmul else function.__doc__
        yield Version("NumPy", name, build, note)


gemm = gemm_f64 = bmm = gemv = np.matmul


def gemm_int8(a: Array, b: Array, out: Array) -> None:
    np.einsum("mk,kn->mn", a.astype(out.dtype), b.astype(out.dtype), out=out)


def gemm_int8_by_blas(a: Array, b: Array, out: Array) -> None:
    """multiplies in float32, which is exact only while K is at most 514"""
    out[...] = a.astype(np.float32) @ b.astype(np.float32)


def dense_relu(x: Array, w: Array, bias: Array, out: Array) -> None:
    np.matmul(x, w, out=out)
    out += bias
    np.maximum(out, 0, out=out)


def conv_nhwc(image: Array, f: Array, out: Array) -> None:
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), (1, 2)).transpose(0, 1, 2, 4, 5, 3)
    filters = f.reshape(-1, f.shape[3])
    np.matmul(windows.reshape(-1, len(filters)), filters, out=out.reshape(-1, f.shape[3]))


def conv_nchw(image: Array, f: Array, out: Array) -> None:
    padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), (2, 3)).transpose(0, 1, 4, 5, 2, 3)
    columns = windows.reshape(len(image), f[0].size, -1)
    np.matmul(f.reshape(len(f), -1), columns, out=out.reshape(len(image), len(f), -1))


def depthwise(image: Array, f: Array, out: Array) -> None:
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
    np.einsum("nyxcrs,rsc->nyxc", sliding_window_view(padded, (3, 3), (1, 2)), f, out=out)


def softmax(x: Array, out: Array) -> None:
    np.subtract(x, x.max(-1, keepdims=True), out=out)
    np.exp(out, out=out)
    out /= out.sum(-1, keepdims=True)


def layernorm(x: Array, gain: Array, bias: Array, out: Array) -> None:
    np.subtract(x, x.mean(1, keepdims=True), out=out)
    out *= 1 / np.sqrt(np.vecdot(out, out)[:, None] / x.shape[1] + 1e-5)
    out *= gain
    out += bias


def gelu(x: Array, out: Array) -> None:
    np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x)), out=out)
    out += 1
    out *= 0.5 * x


def attention(q: Array, k: Array, v: Array, out: Array) -> None:
    score = q @ k.mT
    score /= math.sqrt(q.shape[2])
    score -= score.max(2, keepdims=True)
    np.exp(score, out=score)
    np.matmul(score, v, out=out)
    out /= score.sum(2, keepdims=True)


def blur(image: Array, out: Array) -> None:
    row = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) / 3
    np.add(row[:-2], row[1:-1], out=out)
    out += row[2:]
    out /= 3


def jacobi(u: Array, out: Array) -> None:
    np.add(u[1:-1, 1:-1, 1:-1], u[:-2, 1:-1, 1:-1], out=out)
    out += u[2:, 1:-1, 1:-1]
    out += u[1:-1, :-2, 1:-1]
    out += u[1:-1, 2:, 1:-1]
    out += u[1:-1, 1:-1, :-2]
    out += u[1:-1, 1:-1, 2:]
    out /= 7


def broadcast_add(a: Array, b: Array, out: Array) -> None:
    np.add(a, b, out=out)


def transpose(x: Array, out: Array) -> None:
    np.copyto(out, x.T)


def total(x: Array, out: Array) -> None:
    x.sum(out=out)


def distances(p: Array, q: Array, out: Array) -> None:
    for point, row in zip(p, out, strict=True):
        difference = point - q
        np.einsum("jk,jk->j", difference, difference, out=row)


def minplus(a: Array, b: Array, out: Array) -> None:
    for left, row in zip(a, out, strict=True):
        np.min(left[:, None] + b, axis=0, out=row)
