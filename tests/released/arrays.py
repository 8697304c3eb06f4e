"""Functions for `autotune.fuse` whose translations are pinned. Add to them, but change none."""

import math
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special
from scipy.special import ndtr

import autotune
from tests.released.examples import Example, Examples, floats, integers

on = EXAMPLES = Examples(autotune.fuse)

X, Y = floats(4, 6), floats(4, 6)
BYTES = integers(4, 6, dtype="int8")
RAMP = np.linspace(0, 1, 6, dtype=np.float32)
GAIN = 1.5
MODEL = SimpleNamespace(bias=np.arange(6, dtype=np.float32), options={"floor": 0.25})


# The first five are those of benchmarks/numpy_functions.py, which cannot be imported without
# numexpr.
@on(floats(96, 200))
def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@on(floats(64, 48), floats(48), floats(48))
def layer_norm(x, gain, bias, eps=1e-5):
    mean, variance = x.mean(axis=-1, keepdims=True), x.var(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + eps) * gain + bias


@on(floats(64, 96), floats(96, 96), floats(96))
def dense(x, w, b):
    return np.maximum(x @ w + b, 0)


@on(floats(12, 8), floats(12, 8))
def distances(a, b):
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=-1))


@on(*2 + floats(3, 100, dtype="float64"), 0.03, 0.25)
def call_price(spot, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    return spot * ndtr(d1) - strike * np.exp(-rate * years) * ndtr(d1 - spread)


@on(X, Y)
def float_operators(x, y):
    return -x + y * 2 - x / y, x // y + x % 0.5, x**2 + abs(y) ** 0.5 + 2**x + abs(x) ** y


@on(BYTES, integers(6, dtype="int32"))
def integer_operators(a, b):
    return a + 1, (a << 2) ^ (b >> 1) | ~a & 3, a // 3 + b % 7, a / 2, (a > b) & (a != 0)


@on(X, Y)
def differences_of_products(x, y):
    scaled = x * 0.3
    return x * x - y * y, scaled - scaled.max()


@on(X)
def exponentials(x):
    a = np.abs(x) + 1
    logarithms = np.log(a) + np.log2(a) + np.log10(a) + np.log1p(a)
    return np.exp2(x) + np.expm1(x) + np.logaddexp(x, a), logarithms, np.float_power(a, x)


@on(X)
def trigonometry(x):
    circular = np.sin(x) * np.cos(x) + np.tan(x) + np.arcsin(x) + np.arccos(x) + np.arctan(x)
    return circular, np.sinh(x) + np.cosh(x) + np.tanh(x), np.deg2rad(x) + np.hypot(x, 2)


@on(X)
def rounding(x):
    whole = np.floor(x) + np.ceil(x) + np.trunc(x) + np.rint(x) + np.sign(x)
    return whole, x.round(1), np.square(x) + np.reciprocal(x), np.polyval([1, -2, 0.5], x)


@on(X, Y)
def choices(x, y):
    chosen = np.where(np.logical_and(x > 0, np.isfinite(y)), x, 0) + np.clip(x, -0.5, y)
    return chosen, np.fmax(x, y) + np.minimum(x, 1), np.nan_to_num(x), np.isnan(x) | np.isinf(y)


@on(X)
def scipy_special(x):
    p = special.expit(x)
    return special.erf(x) + special.erfc(x), special.logit(p) + special.xlogy(x, p)


@on(X)
def reductions(x):
    whole = x.sum(), np.prod(x, 0), x.min(1), (x > 0).any(0), np.all(x < 1), np.add.reduce(x)
    return whole, x.argmax(1), x.argmin(), x.sum(0, dtype=np.float64)


@on(X)
def statistics(x):
    spread = x.std(0, ddof=1), np.ptp(x, axis=1), np.linalg.norm(x, axis=1), np.linalg.norm(x)
    return spread, np.average(x, 1), np.nansum(x), np.count_nonzero(x)


@on(BYTES)
def narrow_reductions(n):
    return n.sum(), n.mean(0), n.sum(1, dtype="int8"), n.max(), n @ n.T


@on(floats(4, 6), floats(6, 5), floats(6))
def products(a, b, v):
    vectors = np.inner(v, v), np.outer(v, v), np.vdot(a, a), np.vecdot(a, v), a @ v
    return vectors, np.tensordot(a, b, 1), np.trace(a.dot(a.T)), np.subtract.outer(v, a[0])


@on(floats(2, 5, 8), floats(2, 7, 8), floats(2, 7, 3))
def attention(q, k, v):
    return softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v


@on(floats(4, 6), floats(6, 5), floats(5, 3), floats(3, 7))
def chain(a, b, c, d):
    return a @ b @ c @ d


@on(floats(3, 4, 6))
def views(x):
    moved = x.transpose(1, 2, 0) + np.moveaxis(x, 0, -1), np.swapaxes(x, 0, 1)[::2, ..., ::-1] * 2
    left, right = np.split(x, 2, axis=2)
    return moved, left * right, np.flip(x[0], 0) + x[-1, 1:2], np.expand_dims(x[1, :, 2], 0) + 1


@on(X)
def reshapes(x):
    windows = sliding_window_view(x, 3, axis=1).mean(-1)
    return x.reshape(-1, 2, 3).sum(1), x.T.ravel() * 2, windows, np.diagonal(x) + 1, x.flatten()


@on(X, Y)
def joins(x, y):
    joined = np.concatenate([x, y], 1), np.stack([x, y]), np.column_stack([x[0], y[0]])
    return joined, np.vstack([x[0], y]), np.repeat(x, 2, 0), np.tile(y[0], 2)


@on(X)
def borders(x):
    padded = np.pad(x, 1), np.pad(x, (0, 2), "edge"), np.pad(x, 1, "wrap")
    return padded, np.roll(x, 1, 1), np.diff(x), np.tril(x) - np.triu(x, 1), np.diag(x[0])


@on(X)
def new_arrays(x):
    causal = np.where(np.arange(len(x))[:, None] >= np.arange(x.shape[1]), x, -np.inf)
    filled = np.ones_like(x) + np.full(x.shape, 2.0) * np.broadcast_to(x[0], x.shape)
    return causal, filled, (9 * x).astype(np.int16), np.array([x.sum(), 1]), x.copy()


@on(floats(40, 70))
def laplacian(u):
    out = np.zeros(u.shape, u.dtype)
    out[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    out[1:-1, 1:-1] -= 4 * u[1:-1, 1:-1]
    return out


@on(X, Y)
def writes(x, y):
    x[::2] += y[::2]
    x[x < 0] = 0
    np.multiply(y, x, out=y)
    t = x + y
    t.T[0].fill(1)
    return t


@on(floats(300), floats(300), floats(300), 0.01, 0.9)
def momentum(weights, velocity, gradient, rate, decay):
    velocity *= decay
    velocity += (1 - decay) * gradient
    weights -= rate * velocity


@on(X, 0.5, 3, np.float32(2), np.float64(0.25))
def scalars(x, rate, count, narrow, wide):
    return x * rate / math.sqrt(count + rate), x + narrow, x * wide, x / len(x) * x.size


@on(X, 1, "mean", 0.5)
def options(x, axis, how, eps):
    total = x.mean(axis=axis) if how == "mean" and x.ndim == 2 else x.sum(axis=axis)
    return {"total": total + eps if eps > 0 else total, "rows": [x[axis] * 2]}


@on(X)
def captured(x):
    return np.maximum(x * RAMP * GAIN + MODEL.bias, MODEL.options["floor"])


@on(X, Y, floats(1, 6), 2.0, 3)
def taken_names(i, M, sum, pi, result):
    return np.deg2rad(i * M).sum(1) + (i + sum).max() * pi + result


def einsum(subscripts, *operands, dtype=None):
    def function(*operands):
        return np.einsum(subscripts, *operands, dtype=dtype)

    def decorator(_, **options):
        return autotune.einsum.kernel(subscripts, dtype=dtype, **options)

    EXAMPLES[f"einsum({subscripts})"] = Example(function, decorator, operands)


einsum("bik,bkj->bij", floats(3, 32, 48), floats(3, 48, 40))
einsum("ij,jk", floats(4, 6), floats(6, 5))
einsum("...i,...i->...", floats(3, 4, 6), floats(1, 6))
einsum("ii->i", floats(5, 5))
einsum("ii", floats(5, 5))
einsum("ij->ji", X)
einsum("ij,jk,kl->il", floats(9, 2), floats(2, 8), floats(8, 7))
einsum("ik,jk->ij", BYTES, BYTES, dtype="int32")
