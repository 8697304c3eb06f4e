import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune

VECTOR = "float32[N]"


class Tensor:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.fixture
def add():
    inputs, outputs = {"X": VECTOR, "Y": VECTOR}, {"Y": VECTOR, "Z": VECTOR}
    return autotune.define("Y[i] = Y[i] + X[i]\nZ[i] = -X[i]", inputs, outputs, name="add")


def test_tensors_are_read_and_written_where_they_lie(add):
    x, y, z = np.arange(14, dtype=np.float32)[::2], np.zeros(7, "f4"), np.zeros(7, "f4")
    given, out = Tensor(y), Tensor(z)
    assert add(Tensor(x), given, out=(None, out)) == (given, out)
    assert_array_equal(z, -x)
    for _ in range(2):
        assert type(add(Tensor(x), given)[1]) is np.ndarray
    assert_array_equal(y, 3 * x)
    assert add.workload(Tensor(x), given).strides["X"] == (2,)


def test_a_tensor_is_checked_as_an_array_is(add):
    x = np.ones(3, np.float32)
    with pytest.raises(autotune.InputError, match=r"add: X must be float32\[N\], but is float64"):
        add(Tensor(np.ones(3)), x)
    with pytest.raises(autotune.InputError, match="add: Y cannot be used through DLPack"):
        add(x, Tensor(np.ones(3, ">f4")))
    with pytest.raises(autotune.InputError, match="got 3"):
        add(x, x, Tensor(x))


class Copied(Tensor):
    def __dlpack__(self, copy=None, **options):
        if copy is False:
            raise BufferError("it has to be copied")
        return self.array.copy().__dlpack__(**options)


class Old(Tensor):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("kind", [Copied, Old])
def test_a_tensor_that_may_be_a_copy_is_read_but_never_written(add, kind):
    x, y = np.ones((2, 3), np.float32)
    assert_array_equal(add(kind(x), y)[0], 2)
    with pytest.raises(autotune.InputError, match="Y is read-only"):
        add(x, kind(y))


def test_pytorchs_tensors_work_and_those_that_cannot_are_refused(add):
    torch = pytest.importorskip("torch")
    x, y = torch.arange(6.0), torch.ones(6)
    assert add(x, y)[0] is y
    assert torch.equal(y, x + 1)
    for bad in (x.half(), x.clone().requires_grad_(), (x * 1j).conj().imag, x.to("meta")):
        with pytest.raises(autotune.InputError, match="add: X "):
            add(bad, y)
