"""What the formulas look like: their lines, and which sizes have names."""

import numpy as np
import pytest

import autotune


def definition(function, *shapes):
    fused = autotune.fuse(function)
    arrays = [np.empty(shape, "float32") for shape in shapes]
    return fused.translate(dict(zip(fused.parameters, arrays, strict=True))).source.definition


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def test_what_is_shared_or_reduced_gets_a_line():
    assert definition(softmax, (3, 5)).compute.splitlines() == [
        "max1[i] = max(x[i, j] for j in range(N))",
        "exp1[i, j] = exp(x[i, j] - max1[i])",
        "sum1[i] = sum(exp1[i, j] for j in range(N))",
        "result[i, j] = exp1[i, j] / sum1[i]",
    ]


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a @ b,
        lambda a, b: a.dot(b),
        lambda a, b: (a[:, :, None] * b[None]).sum(1),
        lambda a, b: np.einsum("ij,jk", a, b),
    ],
)
def test_a_product_is_one_plain_sum_however_it_is_written(product):
    expected = "result[i, j] = sum(a[i, k] * b[k, j] for k in range(N))"
    assert definition(product, (3, 4), (4, 5)).compute == expected


@pytest.mark.parametrize(
    ("function", "shapes", "declared"),
    [
        (lambda a, b: a @ b, [(4, 4), (4, 4)], "M, N; N, K; M, K"),
        (lambda a, b: a + b, [(4, 4), (4, 1)], "M, N; M, 1; M, N"),
        (lambda a, b: a + b, [(1, 4), (4,)], "M, N; N; M, N"),
        (lambda a, b: a[1:-1] * b, [(6,), (4,)], "M; M - 2; M - 2"),
        (lambda a: a / len(a) * a.shape[1] ** -0.5, [(4, 4)], "M, N; M, N"),
        (lambda a: a.reshape(len(a), -1), [(2, 3, 4)], "M, N, K; M, N * K"),
        (lambda a: a.reshape(-1, 4), [(2, 3, 4)], "M, N, 4; M * N, 4"),
        (lambda a: sum(a[n] for n in range(len(a))), [(3, 5)], "3, M; M"),
        (lambda a: a if a.shape[1] > 3 else -a, [(4, 4)], "M, 4; M, 4"),
        (lambda a: a[:9], [(4,)], "4; 4"),
    ],
)
def test_a_size_has_a_name_unless_the_code_depends_on_its_value(function, shapes, declared):
    found = definition(function, *shapes)
    assert "; ".join(", ".join(p.dimensions) for p in found.inputs + found.outputs) == declared


def test_other_shapes_give_the_same_kernel():
    shapes = [(3, 5), (7, 7), (1, 9)]
    assert len({definition(softmax, shape).identity for shape in shapes}) == 1


def test_the_text_grows_with_the_operations_and_not_with_their_paths():
    def logistic(x):
        for _ in range(30):
            x = 3.5 * x * (1 - x)
        for _ in range(20):
            x = x + 1
        return x

    assert len(definition(logistic, (4,)).compute) < 3000


def test_a_chain_of_products_is_taken_in_the_cheapest_order():
    chain = definition(lambda a, b, v: np.einsum("ij,jk,k", a, b, v), (30, 30), (30, 30), (30,))
    assert chain.compute.splitlines() == [
        "sum1[i] = sum(b[i, j] * v[j] for j in range(K))",
        "result[i] = sum(a[i, j] * sum1[j] for j in range(N))",
    ]
