"""NumPy's versions, which in float64 are also the references."""

import numpy as np

from benchmarks.cases import Array


def rope(x: Array, cos: Array, sin: Array, out: Array) -> None:
    even, odd, cos, sin = x[..., 0::2], x[..., 1::2], cos[:, None], sin[:, None]
    np.subtract(even * cos, odd * sin, out=out[..., 0::2])
    np.add(odd * cos, even * sin, out=out[..., 1::2])


def rope_by_complex(x: Array, cos: Array, sin: Array, out: Array) -> None:
    turn = cos + 1j * sin
    np.multiply(x.view(turn.dtype), turn[:, None], out=out.view(turn.dtype))


def mttkrp(x: Array, b: Array, c: Array, out: Array) -> None:
    """multiplies the two factors first, and leaves the rest to BLAS"""
    np.matmul(x.reshape(len(x), -1), (b[:, None] * c).reshape(-1, b.shape[1]), out=out)


def density(x: Array, at: Array, out: Array) -> None:
    terms = at[:, None] - x
    terms *= terms
    terms *= -0.5
    np.divide(np.exp(terms, out=terms).sum(1), len(x) * np.sqrt(2 * np.pi), out=out)


def _middle(a: Array, b: Array, c: Array) -> Array:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def median(x: Array, out: Array) -> None:
    p, q, r = x[:-2], x[1:-1], x[2:]
    low, high = np.minimum(np.minimum(p, q), r), np.maximum(np.maximum(p, q), r)
    mid = _middle(p, q, r)
    a = np.maximum(np.maximum(low[:, :-2], low[:, 1:-1]), low[:, 2:])
    c = np.minimum(np.minimum(high[:, :-2], high[:, 1:-1]), high[:, 2:])
    out[...] = _middle(a, _middle(mid[:, :-2], mid[:, 1:-1], mid[:, 2:]), c)


def block_dct(x: Array, d: Array, out: Array) -> None:
    rows = d @ x.reshape(-1, 8, x.shape[1])
    np.matmul(rows.reshape(-1, 8), d.T, out=out.reshape(-1, 8))


def divergence(a: Array, b: Array, out: Array) -> None:
    top_a, top_b = a.max(1), b.max(1)
    e = np.exp(a - top_a[:, None])
    sum_a, sum_b = e.sum(1), np.exp(b - top_b[:, None]).sum(1)
    gap = np.einsum("ij,ij->i", e, a - b) / sum_a
    out[...] = np.mean(gap - top_a + top_b + np.log(sum_b / sum_a))
