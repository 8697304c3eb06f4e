import numpy as np
import pytest

import autotune
from tests.random_numpy import assert_same, evaluate_function


def operands(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.integers(-9, 9, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ba", [(2, 3)]),
        ("aB, Bc", [(2, 3), (3, 4)]),
        ("aC,Cb,B", [(2, 3), (3, 4), (5,)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...,i...->...", [(3, 2), (3,)]),
        ("ij,ij->j", [(1, 4), (3, 4)]),
        (",i", [(), (3,)]),
        ("ij,jk->", [(2, 3), (3, 4)]),
        ("ij,jk,kl,li->ik", [(2, 3), (3, 4), (4, 5), (5, 2)]),
        ("ij,jk,k", [(2, 0), (0, 3), (3,)]),
    ],
)
def test_subscripts_mean_what_they_do_in_numpy(subscripts, shapes, dtype):
    arrays = operands(*shapes, dtype=dtype)
    result = evaluate_function(autotune.einsum.kernel(subscripts).function, *arrays)
    assert_same(result, np.einsum(subscripts, *arrays))


def test_it_takes_out_dtype_and_lists():
    a, b = operands((2, 3, 4), (2, 4, 5))
    out = np.empty((2, 3, 5), "float32")
    assert autotune.einsum("bik,bkj->bij", a, b, out=out) is out
    assert_same(out, a @ b)
    assert_same(autotune.einsum(a, [..., 0, 1], b, [..., 1, 2], [..., 0, 2]), a @ b)
    assert_same(autotune.einsum("i,i", [1, 2], a[0, 0, :2], dtype=float), [1, 2] @ a[0, 0, :2])


def test_it_has_a_kernels_methods():
    a, b = operands((6, 7), (6, 7))
    assert autotune.einsum.plan("pq,pq->q", a, b).sizes == {"M": 6, "N": 7}
    assert "result" in autotune.einsum.show("pq,pq->q", a, b, stage="loops")
    assert "result" in str(autotune.einsum.explain("pq,pq->q", a, b, measure=False))


def test_a_tuned_einsum_serves_later_calls():
    a, b = operands((6, 7), (7,))
    autotune.einsum.tune("uv,v->uv", a, b, trials=1, workers=1)
    assert autotune.einsum.plan("uv,v->uv", a, b).origin == "tuned"
    assert_same(autotune.einsum("uv,v->uv", a, b), a * b)


@pytest.mark.parametrize(
    ("subscripts", "words"),
    [
        ("ij,jk", "the index j has length 2. It had length 3"),
        ("ijk,jk", '"ijk" is for an operand of rank 2'),
        ("ij,ij->k", "The output has k, which no operand has"),
        ("ij,ij->ii", "The output has i twice"),
        ("i1,ij", '"i1" is not letters'),
        ("...j,ij->j", "the output needs one too"),
        ("ii,ij", "the index i has length 3"),
        ("ij", "for 1 operand"),
    ],
)
def test_bad_subscripts_are_explained(subscripts, words):
    with pytest.raises(autotune.InputError, match=words):
        autotune.einsum(subscripts, *operands((2, 3), (2, 3)))


def test_a_keyword_that_is_not_taken_is_named():
    with pytest.raises(autotune.InputError, match="order="):
        autotune.einsum("ij->ji", *operands((2, 3)), order="F")
