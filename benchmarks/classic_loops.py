"""Ten classic numerical kernels, as one would write them for Numba: inner loops run along rows.

They compute what the PolyBench kernels of the same names do, in float64, at about that suite's
medium sizes. Calling one again and again keeps its values finite.
"""

import numpy as np

import autotune

try:
    from numba import prange
except ImportError:
    prange = range


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.uniform(0.5, 1.5, shape) for shape in shapes]


@autotune.kernel(example=lambda: (1.5, 0.5, *arrays((200, 240), (240, 220), (200, 220))))
def gemm(alpha, beta, A, B, C):
    m, depth = A.shape
    n = B.shape[1]
    for i in prange(m):
        for j in range(n):
            C[i, j] *= beta
        for k in range(depth):
            a = alpha * A[i, k]
            for j in range(n):
                C[i, j] += a * B[k, j]


@autotune.kernel(
    example=lambda: (1.5, 0.5, *arrays((180, 210), (210, 190), (190, 220), (180, 220)))
)
def two_mm(alpha, beta, A, B, C, D):
    m, depth = A.shape
    width, n = C.shape
    T = np.zeros((m, width), A.dtype)
    for i in prange(m):
        for k in range(depth):
            a = alpha * A[i, k]
            for j in range(width):
                T[i, j] += a * B[k, j]
    for i in prange(m):
        for j in range(n):
            D[i, j] *= beta
        for k in range(width):
            t = T[i, k]
            for j in range(n):
                D[i, j] += t * C[k, j]


@autotune.kernel(example=lambda: (1.5, 0.5, *arrays((240, 200), (240, 240))))
def syrk(alpha, beta, A, C):
    n, m = A.shape
    for i in prange(n):
        for j in range(i + 1):
            total = 0.0
            for k in range(m):
                total += A[i, k] * A[j, k]
            C[i, j] = beta * C[i, j] + alpha * total


@autotune.kernel(example=lambda: arrays((50, 40, 60), (60, 60), (50, 40, 60)))
def doitgen(A, C, out):
    rows, columns, n = A.shape
    for r in prange(rows):
        for q in range(columns):
            for p in range(n):
                out[r, q, p] = 0.0
            for s in range(n):
                a = A[r, q, s]
                for p in range(n):
                    out[r, q, p] += a * C[s, p]


@autotune.kernel(example=lambda: arrays((390, 410), 410, 410))
def atax(A, x, y):
    m, n = A.shape
    for j in range(n):
        y[j] = 0.0
    for i in range(m):
        total = 0.0
        for j in range(n):
            total += A[i, j] * x[j]
        for j in range(n):
            y[j] += A[i, j] * total


@autotune.kernel(example=lambda: arrays((400, 400), 400, 400, 400, 400))
def mvt(A, y1, y2, x1, x2):
    n = len(A)
    for i in prange(n):
        total = 0.0
        for j in range(n):
            total += A[i, j] * y1[j]
        x1[i] += total
    for j in range(n):
        y = y2[j]
        for i in range(n):
            x2[i] += A[j, i] * y


@autotune.kernel(example=lambda: (1.5, 0.5, *arrays((250, 250), (250, 250), 250, 250)))
def gesummv(alpha, beta, A, B, x, y):
    n = len(x)
    for i in prange(n):
        first, second = 0.0, 0.0
        for j in range(n):
            first += A[i, j] * x[j]
            second += B[i, j] * x[j]
        y[i] = alpha * first + beta * second


@autotune.kernel(example=lambda: (1.5, 0.5, *arrays((400, 400), *[400] * 8)))
def gemver(alpha, beta, A, u1, v1, u2, v2, w, x, y, z):
    n = len(A)
    for i in prange(n):
        for j in range(n):
            A[i, j] += u1[i] * v1[j] + u2[i] * v2[j]
    for j in range(n):
        scaled = beta * y[j]
        for i in range(n):
            x[i] += A[j, i] * scaled
    for i in range(n):
        x[i] += z[i]
    for i in prange(n):
        total = 0.0
        for j in range(n):
            total += A[i, j] * x[j]
        w[i] += alpha * total


@autotune.kernel(example=lambda: arrays((260, 240), (240, 240)))
def covariance(data, cov):
    n, m = data.shape
    mean = np.zeros(m, data.dtype)
    for i in range(n):
        for j in range(m):
            mean[j] += data[i, j]
    for i in prange(n):
        for j in range(m):
            data[i, j] -= mean[j] / n
    for i in prange(m):
        for j in range(i + 1):
            cov[i, j] = 0.0
        for k in range(n):
            left = data[k, i]
            for j in range(i + 1):
                cov[i, j] += left * data[k, j]
        for j in range(i + 1):
            cov[i, j] /= n - 1
            cov[j, i] = cov[i, j]


@autotune.kernel(example=lambda: (100, *arrays((250, 250), (250, 250))))
def jacobi_2d(steps, A, B):
    n = len(A)
    for _ in range(steps):
        for i in prange(1, n - 1):
            for j in range(1, n - 1):
                B[i, j] = 0.2 * (A[i, j] + A[i, j - 1] + A[i, j + 1] + A[i + 1, j] + A[i - 1, j])
        for i in prange(1, n - 1):
            for j in range(1, n - 1):
                A[i, j] = 0.2 * (B[i, j] + B[i, j - 1] + B[i, j + 1] + B[i + 1, j] + B[i - 1, j])


KERNELS = (gemm, two_mm, syrk, doitgen, atax, mvt, gesummv, gemver, covariance, jacobi_2d)
