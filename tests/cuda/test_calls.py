"""The library with target="cuda", on this machine's GPU or on the mock driver."""

import gc
import pickle
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import autotune
from autotune.compiler.cuda.driver import bindings, call, current
from autotune.runtime.cuda import memory
from autotune.runtime.cuda.array import DeviceArray
from autotune.runtime.cuda.memory import DEFAULT_STREAM, upload
from space.gpu import Gpu

pytestmark = pytest.mark.usefixtures("gpu")
X = np.arange(6 * 8, dtype=np.float32).reshape(6, 8)
MATRIX = "float32[M, N]"


@pytest.fixture
def scaled():
    inputs = {"X": MATRIX, "a": "float32"}
    return autotune.define("Y[i, j] = a * X[i, j]", inputs, {"Y": MATRIX}, target="cuda")


def on_gpu(array, stream=DEFAULT_STREAM):
    copy = DeviceArray.empty(array.shape, array.dtype, stream)
    with current():
        upload(copy.pointer, np.ascontiguousarray(array), stream)
    return copy


def new_stream():
    with current():
        return int(call("cuStreamCreate", 1))  # one that the default stream does not wait for


class Interface:
    """Another library's array, with only the array interface."""

    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


class Tensor:
    """Another library's array, with only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream):
        return self.array.__dlpack__(stream=stream)


class Immutable(Interface, Tensor):
    """As JAX's arrays, which say so only in their interface."""

    def __init__(self, array):
        super().__init__(array, data=(array.pointer, True))


def test_numpy_arrays_are_copied_there_and_back(scaled):
    assert (scaled(X, 2) == 2 * X).all()
    wide = np.zeros((6, 16), np.float32)
    scaled(X[::-1], 3, out=wide[:, ::2])
    assert (wide[:, ::2] == 3 * X[::-1]).all() and not wide[:, 1::2].any()
    assert scaled(X[:0], 2).shape == (0, 8)


@pytest.mark.parametrize("library", [Interface, Tensor, lambda array: array])
def test_device_arrays_are_used_where_they_lie(scaled, library):
    target = on_gpu(np.zeros_like(X))
    out = library(target)
    assert scaled(library(on_gpu(X)), 2, out=out) is out
    assert (target.numpy() == 2 * X).all()


def test_a_result_stays_on_the_gpu_and_outlives_all_but_its_borrower(scaled):
    result = scaled(on_gpu(X), 2)
    pointer, borrowed = result.pointer, DeviceArray.from_dlpack(result, new_stream())
    del result
    gc.collect()
    assert borrowed.pointer == pointer and (borrowed.numpy() == 2 * X).all()


def borrowed_by_dlpack(result, stream):
    return DeviceArray.from_dlpack(result, stream)


def borrowed_by_interface(result, stream):
    return DeviceArray.from_interface(Interface(result), stream)


@pytest.mark.parametrize("version", [98_000, 12_040])
@pytest.mark.parametrize("borrow", [borrowed_by_dlpack, borrowed_by_interface])
def test_a_result_is_freed_behind_its_borrowers_work(scaled, mock, monkeypatch, borrow, version):
    monkeypatch.setitem(mock.state, "version", version)
    result = scaled(on_gpu(X), 2)
    pointer, copy = result.pointer, borrow(result, new_stream()).copy()
    del result
    assert pointer not in mock.allocations
    with current():
        call("cuStreamSynchronize", DEFAULT_STREAM)
    assert (copy.numpy() == 2 * X).all()


def test_a_result_that_stays_on_its_stream_is_freed_with_no_wait(scaled, monkeypatch):
    gc.collect()
    monkeypatch.setattr(memory, "_wait_for_all", lambda stream: waits.append(stream))
    waits, result = [], scaled(scaled(on_gpu(X), 2), 3)
    assert (borrowed_by_dlpack(result, DEFAULT_STREAM).numpy() == 6 * X).all()
    del result
    gc.collect()
    assert not waits


def test_the_host_needs_no_memory_for_arrays_on_the_gpu(scaled):
    huge = replace(on_gpu(X), shape=(1 << 20, 1 << 20), strides=(4 << 20, 4))
    for out in (None, huge):
        assert scaled.workload(huge, 2, out=out).sizes == {"M": 1 << 20, "N": 1 << 20}


def test_a_gpu_without_memory_pools_runs_kernels_and_frees_their_memory(scaled, mock, monkeypatch):
    gc.collect()
    monkeypatch.setitem(mock.ATTRIBUTES, mock.POOLS, 0)
    monkeypatch.setattr(memory, "_pool", memory._pool.__wrapped__)
    before = set(mock.allocations)
    assert (scaled(scaled(on_gpu(X, new_stream()), 2), 3).numpy() == 6 * X).all()
    gc.collect()
    assert set(mock.allocations) == before


def test_a_call_that_finds_no_memory_says_so_and_the_next_one_works(scaled, mock, monkeypatch):
    monkeypatch.setenv("MOCK_GPU_ALLOCATIONS", "0")
    with pytest.raises(autotune.Error, match="The GPU is out of memory"):
        scaled(X, 2)
    monkeypatch.delenv("MOCK_GPU_ALLOCATIONS")
    assert (scaled(X, 2) == 2 * X).all()


def test_views_need_no_copy_whatever_their_strides_and_alignment(scaled):
    whole = on_gpu(X)
    turned = replace(whole, shape=(8, 6), strides=(4, 32))
    assert (scaled(Tensor(turned), 2).numpy() == 2 * X.T).all()
    skewed = replace(whole, pointer=whole.pointer + 4, shape=(5, 8))
    assert (scaled(skewed, 2).numpy() == 2 * X.ravel()[1:41].reshape(5, 8)).all()


def test_work_follows_the_arrays_stream_or_the_one_that_is_named(scaled):
    theirs, named = new_stream(), new_stream()
    first = scaled(on_gpu(X, theirs), 2)
    second = scaled(Interface(first), 3, stream=named)
    third = scaled(Tensor(second), 5)
    assert (first.stream, second.stream, third.stream) == (theirs, named, DEFAULT_STREAM)
    assert (third.numpy() == 30 * X).all()


@pytest.mark.parametrize("library", [Interface, Tensor])
def test_an_output_is_ready_on_its_own_stream_when_the_call_ran_on_another(scaled, library):
    target = on_gpu(np.zeros_like(X), new_stream())
    scaled(on_gpu(X, new_stream()), 2, out=library(target))
    assert (target.numpy() == 2 * X).all()


def test_an_input_under_the_output_is_read_before_it_is_overwritten():
    turn = autotune.define(
        "Y[i, j] = X[j, i]", {"X": MATRIX}, {"Y": "float32[N, M]"}, target="cuda"
    )
    square = on_gpu(X[:, :6])
    turn(square, out=square)
    assert (square.numpy() == X[:, :6].T).all()


def test_an_update_in_place_and_a_scalar_result():
    compute = "X[i, j] = X[i, j] + 1\nTotal = sum(X[i, j] for i in range(M) for j in range(N))"
    kernel = autotune.define(
        compute, {"X": MATRIX}, {"X": MATRIX, "Total": "float32"}, target="cuda"
    )
    array, host = on_gpu(X), X.copy()
    updated, total = kernel(array)
    assert updated is array and (array.numpy() == X + 1).all() and total.numpy() == (X + 1).sum()
    assert kernel(host)[1] == np.float32((X + 1).sum()) and (host == X + 1).all()
    with pytest.raises(autotune.InputError, match="X is updated where it is"):
        kernel(array, out=(on_gpu(X), None))


def test_an_update_of_a_numpy_array_that_goes_to_out_returns_that():
    kernel = autotune.define("X[i, j] = X[i, j] + 1", {"X": MATRIX}, {"X": MATRIX}, target="cuda")
    host, out = X.copy(), np.zeros_like(X)
    assert kernel(host, out=out) is out
    assert (out == X + 1).all() and (host == X).all()


def test_wrong_arguments_are_refused_by_name(scaled):
    array = on_gpu(X)
    for options, reason in [
        ({"out": on_gpu(X.T)}, r"output Y must be float32\[6, 8\], but is float32\[8, 6\]"),
        ({"out": Tensor(on_gpu(X.astype(np.int32)))}, "but is int32"),
        ({"out": Immutable(array)}, "Y is read-only"),
        ({"out": Interface(array, strides=(0, 4))}, "elements of the output Y share memory"),
        ({"out": Interface(array, strides=(32, 3))}, "elements of Y are misaligned"),
        ({"out": Interface(array, mask=array)}, "its mask would be ignored"),
        ({"out": Interface(array, data=(X.ctypes.data, False))}, "Y is not on the first GPU"),
        ({"stream": "default"}, "stream must be a CUDA stream"),
        ({"device": 1}, "device= is not accepted"),
    ]:
        with pytest.raises(autotune.InputError, match=reason):
            scaled(array, 2, **options)
    with pytest.raises(autotune.InputError, match='target must be "cpu" or "cuda"'):
        autotune.define("Y = X", {"X": "float32"}, {"Y": "float32"}, target="gpu")


def test_a_gpu_kernel_has_the_methods_of_any_other(scaled):
    assert scaled.plan(on_gpu(X), 2).origin == "default"
    assert ".entry launch0" in scaled.show(X, 2, stage="asm")
    written = pickle.loads(pickle.dumps(scaled.with_schedule("bind(block=i, thread=j)")))
    with autotune.profile() as profile:
        assert (written(X, 2) == 2 * X).all()
    assert written.plan(X, 2).origin == "manual" and profile.rows[0]["count"] == 1


def test_a_kernel_pickled_beside_another_gpu_or_none_runs_on_this_one(scaled):
    scaled.cpu = Gpu.of("sm_75")
    assert (pickle.loads(pickle.dumps(scaled))(X, 2) == 2 * X).all()


@pytest.mark.parametrize("copy", [pickle.dumps, np.asarray])
def test_a_result_is_not_copied_as_a_bare_address(scaled, copy):
    with pytest.raises(TypeError, match=r"Use numpy\(\)"):
        copy(scaled(on_gpu(X), 2))


def test_a_driver_that_is_older_than_the_bindings_is_named(monkeypatch):
    monkeypatch.setattr(bindings(), "CUDA_VERSION", 99_000)
    with pytest.raises(autotune.InputError, match=r"pip install 'cuda-bindings==\d+\.\*'"):
        bindings.__wrapped__()


def test_a_driver_that_lacks_a_function_is_not_called_missing(monkeypatch):
    monkeypatch.setattr(bindings(), "cuInit", Mock(side_effect=RuntimeError('No "cuInit" found')))
    with pytest.raises(autotune.InputError, match=r'could not load it \(No "cuInit" found\)'):
        bindings.__wrapped__()
    with pytest.raises(autotune.Error, match='could not call cuInit: No "cuInit" found'):
        call("cuInit", 0)


def test_pytorch_lends_and_borrows_on_its_current_stream(scaled, gpu):
    if "Mock" in gpu.model or not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("needs PyTorch on a GPU")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        x = torch.rand(1000, 1001, device="cuda")
        result = scaled(x[1:, 1:].T, 2)
        assert result.stream == stream.cuda_stream
        assert torch.equal(torch.from_dlpack(result), 2 * x[1:, 1:].T)
