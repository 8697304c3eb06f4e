"""PyTorch's tensors as arguments. Each call is repeated, since only the first goes to Python."""

import gc
import sys
import weakref

import numpy as np
import pytest

import autotune
from autotune.python.whole import tensor_writes
from tests.halves import needs_bfloat16

torch = pytest.importorskip("torch")
CALLS = range(3)


def update(x, y):
    y += x
    return y


def update_in_loops(x, y):
    for i in range(len(x)):
        y[i] += x[i]
    return y


def update_in_a_program(x, y):
    i = 0
    while i < len(x):
        y[i] += x[i]
        i += 1
    return y


def update_in_python(x, y):
    np.put(y, np.argsort(np.arange(len(x))), y + x)
    return y


VECTORS = dict.fromkeys("XY", "float32[N]")
UPDATES = {
    "formula": lambda: autotune.define("Y[i] += X[i]", VECTORS, {"Y": "float32[N]"}),
    "fuse": lambda: autotune.fuse(update),
    "kernel": lambda: autotune.kernel(update_in_loops),
    "program": lambda: autotune.kernel(update_in_a_program),
    "split": lambda: autotune.kernel(update_in_python),
}


@pytest.mark.parametrize("kind", UPDATES)
def test_writing_a_tensor_raises_its_version_and_reading_one_does_not(kind):
    function, a = UPDATES[kind](), torch.ones(4, requires_grad=True)
    for _ in CALLS:
        x, y = torch.arange(8.0)[::2], torch.ones(4)
        read, written = (a * x).sum(), (a * y).sum()
        assert function(x, y) is y
        assert torch.equal(y, x + 1)
        assert torch.equal(torch.autograd.grad(read, a)[0], x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            torch.autograd.grad(written, a)


def test_so_does_writing_it_in_a_container():
    function = autotune.fuse(lambda pair: update(pair["x"], pair["y"]))
    for _ in CALLS:
        pair = {"x": torch.ones(4), "y": torch.ones(4)}
        function(pair)
        assert pair["y"][0] == 2 and pair["y"]._version and not pair["x"]._version


def test_so_does_writing_it_as_out():
    both = autotune.fuse(lambda x: (x * 5, x + 1))
    one, x = autotune.fuse(lambda x, by=5: x * by), torch.ones(4)
    for _ in CALLS:
        outs = torch.zeros(3, 4).unbind()[0], torch.zeros(4), torch.zeros(4), torch.zeros(4)
        assert one(x, out=outs[0]) is outs[0] and one(x, by=5, out=outs[1]) is outs[1]
        assert both(x, out=outs[2:])[1] is outs[3]
        assert all(each._version for each in outs) and not x._version
        assert [each[0] for each in outs] == [5, 5, 5, 2]


def test_a_large_tensor_that_python_may_have_written_counts_as_written(monkeypatch):
    monkeypatch.setattr(tensor_writes, "LARGEST_COMPARED", 0)
    x, y = torch.ones(4), torch.ones(4)
    UPDATES["split"]()(x, y)
    assert x._version and y._version


def test_a_parameter_is_taken_only_while_no_gradient_is_recorded():
    function, weight = autotune.fuse(update), torch.nn.Parameter(torch.ones(4))
    for step in CALLS:
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert function(torch.ones(4), weight) is weight
        assert weight[0] == 3 + 2 * step and weight._version >= 2 + 2 * step
        with pytest.raises(autotune.InputError, match=r"x requires a gradient.*torch.no_grad"):
            function(weight, torch.ones(4))


def test_what_pytorch_holds_back_as_a_flag_is_refused_on_every_call():
    double, z = autotune.fuse(lambda x: x * 2), torch.tensor([1 + 2j, 3j])
    for _ in CALLS:
        assert double(z)[0] == 2 + 4j and double(z.imag)[1] == 6
        for lazy, fix in ((z.conj(), "resolve_conj"), (z.conj().imag, "resolve_neg")):
            with pytest.raises(autotune.InputError, match=fix):
                double(lazy)
        for unfit in (z.real.to_sparse(), z.real.to("meta"), z.real.to(torch.float8_e5m2)):
            with pytest.raises(autotune.InputError, match="x cannot be used"):
                double(unfit)


class Subclass(torch.Tensor):
    pass


@needs_bfloat16
@pytest.mark.parametrize("type", ["bfloat16", "float16", "int8", "bool"])
def test_any_type_and_layout_is_read_where_it_lies(type):
    copy = autotune.fuse(lambda x: x.astype(np.float32), dynamic=True)
    x = (torch.arange(24) % 5).to(getattr(torch, type)).reshape(4, 6)
    for each in (x.T[1:], x.clone().T[1:].as_subclass(Subclass), x[1, 2], x.T[:0]):
        for _ in CALLS:
            np.testing.assert_array_equal(copy(each), each.float().numpy())
    x.resize_(100)  # which `x.numpy()` would have ruled out


def test_a_call_keeps_no_reference_to_a_tensor():
    function, x, y = autotune.fuse(lambda x, y: (update(x, y), x + 1)), torch.ones(4), torch.ones(4)
    function(x, y)
    counts = list(map(sys.getrefcount, (x, y, np.dtype(np.float32))))
    for _ in range(50):
        function(x, y)
        with pytest.raises(autotune.InputError):
            function(x, y.to("meta"))
    assert list(map(sys.getrefcount, (x, y))) == counts[:2]
    assert abs(sys.getrefcount(np.dtype(np.float32)) - counts[2]) < 25
    gone = weakref.ref(y)
    del y
    gc.collect()
    assert gone() is None
