"""Each function under `cases` is the program that is tested."""

import cmath

import numpy as np

from tests.programs.differential import agrees, cases, compiled, complexes, floats, integers

X, M, CUBE = floats(9), floats(5, 6), floats(3, 5, 6)
GAPS = np.where(M > 0.5, np.nan, M)
GAPS[:, 0] = np.nan


@cases(
    (M, M[0]),
    (M, M[:, :1]),
    (M.astype("f4"), 2),
    (M, X),
    (integers(9, 5, 6, dtype="i1"), M.T[0, :1]),
)
def test_arithmetic_broadcasts(a, b):
    return a * b + 1, (a > b) & (a < 1), -(a**2) / 3, np.where(a > 0, b, 0.5)


@cases(*[(X, np.array(n)) for n in ([3, 3], [1, 4], [4, 1], [2, 3], [0, 1])])
def test_lengths_from_data_broadcast(x, n):
    return x[: n[0]] + x[: n[1]]


@cases(*[(X, a, b, c) for a, b, c in [(1, 7, 2), (-2, -20, -3), (20, 3, -1), (5, 2, 1), (1, 2, 0)]])
def test_slices_take_any_ends_and_steps(x, a, b, c):
    return x[a:b], x[a:b:c], x[::c], x[a::-2], x[:b:3], x[-a:][::-1]


@cases((X,))
def test_slices_whose_ends_move(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = x[max(i - 1, 0) : i + 2].mean() + x[i - 3 : i].sum() + x[:i] @ x[:i][::-1]
    return out


@cases((floats(6, 6),))
def test_an_assignment_may_overlap_its_value(a):
    a[1, 2:6] = a[1, 1:5]
    a[:-1] += a[1:]
    a[:] = a.T * 2
    a[:, 0] = a[:, 1] - a[:, 0]
    a[2] -= a[2, 3] * a[2, ::-1]
    for k in range(len(a)):
        a[:] = np.minimum(a, np.add.outer(a[:, k], a[k]))
    a -= a[0]


@cases((X, X), (X[1:], X[:-1]), (X[:4], X[5:]), (X, X[::-1]))
def test_arguments_may_overlap(a, b):
    a[:] = b * 2
    for i in range(len(a)):
        a[i] = b[i] + 1


@cases((CUBE.astype("f4").T,), (integers(9, 2, 5, 5, dtype="u1"),), (CUBE[:, :0],))
def test_reductions_take_axes(a):
    return a.sum(), a.max(axis=1), np.mean(a, (0, -1), keepdims=True), a.std(0), (a > 0).all(2)


@cases((M,), (GAPS,))
def test_searches_and_scans(a):
    return a.argmin(), np.argmax(a, 0), a.cumsum(), np.cumsum(a, axis=0), np.cumprod(a, 1), a.min()


@cases((GAPS,))
def test_nan_reductions(a):
    return np.nansum(a), np.nanmean(a, 0), np.nanmax(a, axis=0), np.nanmin(a), np.nanstd(a, 1)


@cases((M, M.T), (M[:, 0], M), (CUBE, M.T), (M, M), (M > 0, integers(5, 6, 2)))
def test_products(a, b):
    return a @ b, np.dot(a * 2, b)


@cases((M,), (M.T,))
def test_reshapes(a):
    b = a.copy()
    b.reshape(-1)[3] = 7
    return b, a.ravel() + 1, a.reshape(3, -1) * 2, a[None, ..., None].shape, a.flatten(), a.size


@cases((M, 0.0), (M, 2.0))
def test_masks_are_read_and_written(a, bound):
    mask = a > bound
    mean, picked, rows = a[mask].mean(), a[a < -bound], a[a[:, 0] > 0]
    a[mask] *= 2
    a[a < -0.5] = 0
    a[a == 0] = np.arange((a == 0).sum())
    a[:, a[0] > 0] = 5
    return mean, picked, rows, np.nonzero(mask), np.where(mask[0])[0], len(a[mask])


@cases((CUBE, np.array([2, 0, -1, 2])), (CUBE, np.array([0, 3])))
def test_arrays_of_indices(a, at):
    found = a[at], a[:, at, at], a[at, :, 1], a[0, at[:, None], [1, 2]], np.take(a, at, axis=2)
    a[at, at] += 1
    a[1, 1, at] = at
    np.add.at(a[0, 0], at, 10)
    return found


@cases((5, 2.5), (1, 0.0), (0, 1.0), (-1, 1.0))
def test_making_arrays(n, x):
    return (
        (np.ones((n, 2), np.int32), np.full(n, x), np.eye(n, k=1), np.array([[n, 1], [2, x]])),
        (np.arange(n), np.arange(0.5, x, 0.25), np.linspace(0, x, n), np.zeros(()) + n),
    )


@cases((M, integers(4, 9, dtype="i4")))
def test_the_rest_of_the_library(a, k):
    return (
        (np.bincount(k), np.bincount(k, X, 6), np.outer(a[0], k), np.flip(a, 0), np.roll(k, -2)),
        (np.concatenate((a, a[:2])), np.stack([k, k], 1), np.append(k, 0.5), np.diff(a), a.trace()),
        (np.repeat(a, 3, -1), np.repeat(a.T, k[0], 0), np.repeat(a, 2), np.repeat(k[1], 0)),
        (
            np.clip(a, 0, None),
            np.round(a, 1),
            np.linalg.norm(a, axis=1),
            a.astype(np.int8),
            np.triu(a),
            np.tril(k, 1),
        ),
        (
            np.searchsorted(k.cumsum(), k, "right"),
            np.cross(a[0, :3], a[1, 3:]),
            max(k),
            np.logical_or(k, 0),
        ),
    )


@cases((M, 4), (M * 0, 3), (GAPS, 3), (integers(9, 5, 6), 8))
def test_histograms(a, bins):
    return np.histogram(a, bins), np.histogram(a, bins, (0, 0.5), weights=M)


@cases((M,))
def test_out_receives_the_result(a):
    b = np.empty_like(a)
    np.multiply(a, 2, out=b)
    np.exp(b[0], b[1])
    a.fill(1)
    return b


@cases(
    (complexes(4, 5), 0.5 + 1j),
    (complexes(5, 9, dtype="c8")[:, ::2], 2.0),
)
def test_complex_arrays(z, c):
    z[0] = z[0] * z[1] + c
    z.imag[1] = 0
    return (
        z / c,
        abs(z),
        np.exp(z).conj(),
        np.sqrt(z),
        z**3,
        z**0.5,
        z.sum(0),
        z @ z.T,
        z.real,
        z.std(),
    )


@cases((0.1 + 0.7j, 50), (1 + 1j, 50))
def test_complex_numbers_in_a_loop(c, most):
    z = 0
    for n in range(most):
        z = z * z + c
        if abs(z) > 2:
            return n, z
    return cmath.log(z), cmath.sqrt(-1), complex(z.imag, 1) == z


@cases((floats(5), np.array([0, 1, 4])), (floats(5), np.array([0, 1, 5])))
def test_a_bad_index_raises_even_if_its_element_is_then_left_out(x, ids):
    return (x[ids] + 1)[:2]


@cases((floats(5), 2), (floats(5), 3))
def test_a_power_of_bools_has_numpys_type(x, n):
    return (x > 0) ** 2, (x > 0) ** 3, (x > 0) ** n


def test_a_mean_makes_no_temporary():
    def means(x):
        return x[x > 0].mean() + (x * x).mean()

    listing = compiled(means).prepare((np.ones(9),)).listing()
    assert listing.count("np.empty(") == listing.count("np.empty((1,)")


def test_two_spellings_of_one_mask_gather_nothing():
    def inverted(x, y):
        x[x > 0] = y[x > 0] / x[x > 0] ** 1.5

    def mirrored(x):
        x[x > 0] = x[x < 0]

    whole = agrees(inverted, floats(9, 7), floats(9, 7, seed=1))
    assert "np.empty" not in whole.versions[0].listing()
    agrees(mirrored, np.linspace(-1, 1, 10))
