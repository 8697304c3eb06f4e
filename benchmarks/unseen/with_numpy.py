"""NumPy's versions, which in float64 are also the references."""

import numpy as np

from benchmarks.cases import Array


def _box(x: Array) -> Array:
    rows = x[:-2] + x[1:-1] + x[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


def harris(x: Array, out: Array) -> None:
    across, down = x[:, 2:] - x[:, :-2], x[2:] - x[:-2]
    gx = across[:-2] + 2 * across[1:-1] + across[2:]
    gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    xx, yy, xy = _box(gx * gx), _box(gy * gy), _box(gx * gy)
    np.subtract(xx * yy - xy * xy, 0.04 * (xx + yy) ** 2, out=out)


def diffusion(x: Array, out: Array) -> None:
    out[...] = x
    for _ in range(10):  # 2 * T
        ends = out[:-2] + out[2:]
        sides = ends[:, 1:-1] + out[1:-1, :-2] + out[1:-1, 2:]
        out[1:-1, 1:-1] = 0.5 * out[1:-1, 1:-1] + 0.1 * sides + 0.025 * (ends[:, :-2] + ends[:, 2:])


def correlation(x: Array, out: Array) -> None:
    centred = x - x.mean(0)
    np.matmul(centred.T, centred, out=out)  # NumPy calls syrk for this
    norms = np.sqrt(out.diagonal())
    out /= norms[:, None] * norms


def gated_norm(x: Array, z: Array, w: Array, out: Array) -> None:
    gated = x * z / (1 + np.exp(-z))
    spread = np.sqrt(np.einsum("ij,ij->i", gated, gated) / len(w) + 1e-6)
    np.multiply(gated / spread[:, None], w, out=out)


def bilinear(a: Array, w: Array, c: Array, out: Array) -> None:
    """takes one factor out of the inner sum"""
    inner = c @ w.reshape(-1, w.shape[2]).T
    np.matmul(inner.reshape(len(c), *w.shape[:2]), a[:, :, None], out=out[:, :, None])


def residual(x: Array, f: Array, bias: Array, shortcut: Array, out: Array) -> None:
    padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, f.shape[:3])
    sums = windows.reshape(-1, f[..., 0].size) @ f.reshape(-1, len(bias))
    np.maximum(sums.reshape(out.shape) + bias + shortcut, 0, out=out)
