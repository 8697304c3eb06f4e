import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import autotune
from autotune.log import reader
from autotune.measure.library_benchmark import time_against_library
from autotune.runtime import blas
from autotune.runtime.blas import BlasProduct
from autotune.runtime.gemm import gemm_address, has_gemm, thread_count_lock
from tests.kernels import formula, whole_numbers
from tests.logs import record

A = np.arange(24, dtype=np.float32).reshape(4, 6)
B = np.arange(30, dtype=np.float32).reshape(6, 5)


@pytest.fixture(autouse=True)
def library_allowed(monkeypatch):
    monkeypatch.delenv("AUTOTUNE_LIBRARY", raising=False)


@pytest.fixture
def gemm(configs):
    return autotune.load(configs / "gemm.toml", threads=1)


@pytest.mark.parametrize("m", [1, 3])
@pytest.mark.parametrize(
    "subscripts",
    [
        *["mk,kn->mn", "km,nk->mn", "mk,kn->nm", "kn,mk->mn", "mk,k->m", "k,kn->n", "k,k->"],
        *["bmk,bkn->bmn", "bmk,kn->bmn", "mk,bkn->bmn", "mbk,kbn->bnm", "mk,mk->m"],
    ],
)
def test_every_layout_of_a_product_equals_einsum(subscripts, m):
    terms = subscripts.replace("->", ",").split(",")
    a, b, c = (f"[{', '.join(term)}]" if term else "" for term in terms)
    sizes = {"T": 2, "M": m, "N": 4, "K": 5}
    x, y, z = (f"float64{each.upper().replace('B', 'T')}" for each in (a, b, c))
    sizes = {name: size for name, size in sizes.items() if name in x + y}
    compute = f"Z{c} = sum(X{a} * Y{b} for k in range(K))"
    workload = formula(compute, {"X": x, "Y": y}, {"Z": z}, **sizes)
    inputs = whole_numbers(workload)
    result, expected = BlasProduct(workload)(*inputs), np.einsum(subscripts, *inputs)
    assert_array_equal(result, expected, strict=True)
    assert type(result) is type(expected)


def test_a_call_goes_to_blas_where_that_has_won(gemm, monkeypatch):
    products, matmul = [], blas._matmul
    monkeypatch.setattr(blas, "_matmul", lambda *views: products.append(matmul(*views)))
    record(gemm, "unroll(k)", (A, B), library=1.2)
    plan, out = gemm.plan(A, B), np.full((4, 10), np.nan, np.float32)
    assert (plan.origin, plan.schedule) == ("library", "unroll(k)")
    for _ in range(2):
        assert_array_equal(gemm(A, B), A @ B)
        assert_array_equal(gemm(A.view(np.recarray), B, out=(out[:, :5],)), A @ B)
    assert len(products) == 4
    assert np.isnan(out[:, 5:]).all()
    assert "autotune_kernel" in gemm.show(A, B, stage="asm")


@pytest.mark.filterwarnings("error")
def test_blas_keeps_a_kernels_manners(gemm):
    a, b = np.ones((2, 4, 4), np.float32)
    record(gemm, "", (a, b), library=1.2)
    for _ in range(2):
        assert np.isnan(gemm(a * np.inf, b * 0)).all()
        expected = a @ b
        assert_array_equal(gemm(a, b, out=a), expected)


def test_generated_code_keeps_what_blas_has_not_won(gemm, configs, monkeypatch):
    record(gemm, "unroll(k)", (A, B), library=1.2)
    record(gemm, "unroll(k)", (A[:2], B), library=0.9)
    assert gemm.plan(A[:2], B).origin == "tuned"
    assert gemm.plan(A[::-1], B).origin == "tuned"
    assert gemm.plan(A[:3], B).origin != "library"
    assert gemm.with_schedule("").plan(A, B).origin == "manual"
    monkeypatch.setenv("AUTOTUNE_LIBRARY", "0")
    assert autotune.load(configs / "gemm.toml").plan(A, B).origin == "tuned"
    monkeypatch.setenv("AUTOTUNE_LIBRARY", "never")
    with pytest.raises(autotune.InputError, match="AUTOTUNE_LIBRARY must be 0 or 1"):
        autotune.load(configs / "gemm.toml")


def test_a_log_cannot_send_anything_else_to_blas(configs):
    minplus = autotune.load(configs / "minplus.toml")
    record(minplus, "", (A, B), library=2)
    assert minplus.plan(A, B).origin == "tuned"


def test_blas_is_held_to_the_kernels_threads_for_the_call_alone(gemm, monkeypatch):
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    seen = []
    blas._blas.cache_clear()
    monkeypatch.setattr(blas, "visible_cores", lambda: 2)
    monkeypatch.setattr(blas, "_matmul", lambda *views: seen.append(counts()))
    record(gemm, "", (A, B), library=1.2)
    with threadpool_limits(2, "blas"):
        before = counts()
        gemm(A, B)
        assert (seen, counts()) == ([{1} if before else set()], before)


def test_native_calls_of_blas_and_pythons_change_its_threads_under_one_lock(monkeypatch):
    if not has_gemm():
        pytest.skip("needs OpenBLAS or MKL")
    native = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 13)(gemm_address())
    set_lock, seen, c = thread_count_lock(), [], np.zeros((4, 5), np.float32)

    def product(*views):
        native(0, 1, 0, 0, 4, 5, 6, A.ctypes.data, 6, B.ctypes.data, 5, c.ctypes.data, 5)
        seen.append((blas._blas_threads(), set_lock(True)))

    monkeypatch.setattr(blas, "_matmul", product)
    with threadpool_limits(3, "blas"):
        before = blas._blas_threads()
        blas._limited_matmul(2, ())
        product()  # which takes the lock itself, and gives it back
        set_lock(False)
    assert seen == [(min(2, before), True), (before, False)]
    assert_array_equal(c, A @ B)


def test_a_comparison_logs_its_outcome_with_the_winner_and_adds_no_trial(gemm, monkeypatch):
    record(gemm, "", (A, B))
    arguments = (gemm.source.definition, gemm.workload(A, B), gemm.cpu, gemm.db)
    assert time_against_library(*arguments) == reader.best(gemm.db)[0].library_speedup > 0
    assert reader.query(gemm.db, "SELECT count(*) AS n FROM trials") == [{"n": 1}]
    monkeypatch.setenv("AUTOTUNE_LIBRARY", "0")
    assert time_against_library(*arguments) is None
