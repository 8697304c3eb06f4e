"""An array on the GPU, which other libraries lend and borrow with no copy."""

from dataclasses import dataclass
from math import prod
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from autotune.compiler.cuda.driver import call, current
from autotune.runtime.arguments import Array
from autotune.runtime.cpython import capsule_pointer
from autotune.runtime.cuda.memory import DEFAULT_STREAM, Allocation, Stream, download, wait
from autotune.runtime.entry.structs import DLTensor
from space.ir.program import byte_span, row_major

DLPACK_CUDA = 2
DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}  # NumPy's letter for each code


def _contents(capsule: object) -> DLTensor:
    return DLTensor.from_address(capsule_pointer(capsule, b"dltensor"))


@dataclass(frozen=True, eq=False, repr=False)
class DeviceArray:
    """Pass it to `torch.from_dlpack` or `cupy.asarray`, or copy it with `numpy()`."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype[Any]
    stream: Stream  # on which its contents are ready
    owner: object  # of the memory

    @staticmethod
    def empty(shape: tuple[int, ...], type: Any, stream: Stream) -> "DeviceArray":
        dtype = np.dtype(type)
        memory = Allocation(prod(shape) * dtype.itemsize, stream)
        return DeviceArray(memory.pointer, shape, _dense(shape, dtype), dtype, stream, memory)

    @staticmethod
    def from_dlpack(value: Any, stream: Stream) -> "DeviceArray":
        """The capsule is never marked as used, so it frees the lender's record when it goes."""
        capsule = value.__dlpack__(stream=stream)
        tensor = _contents(capsule)
        if tensor.code not in DLPACK_KINDS or tensor.lanes != 1 or tensor.bits % 8:
            raise TypeError("NumPy has no such type")
        dtype = np.dtype(f"{DLPACK_KINDS[tensor.code]}{tensor.bits // 8}")
        shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
        strides = _dense(shape, dtype)
        if tensor.strides:
            strides = tuple([tensor.strides[axis] * dtype.itemsize for axis in range(tensor.ndim)])
        return DeviceArray(tensor.data + tensor.byte_offset, shape, strides, dtype, stream, capsule)

    @staticmethod
    def from_interface(value: Any, stream: Stream) -> "DeviceArray":
        interface = interface_of(value)
        if interface.get("mask") is not None:
            raise TypeError("its mask would be ignored")
        wait(stream, interface.get("stream") or stream)
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        strides = tuple(interface.get("strides") or _dense(shape, dtype))
        return DeviceArray(interface["data"][0], shape, strides, dtype, stream, value)

    def __repr__(self) -> str:
        return f"<{self.dtype.name}{list(self.shape)} on the GPU>"

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("NumPy cannot read an array on the GPU. Use numpy().")

    def __reduce__(self) -> NoReturn:
        raise TypeError("Its address would outlive its memory. Use numpy() or copy().")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._lend(None)
        return self._interface()

    def _lend(self, stream: Stream | None) -> None:
        if isinstance(self.owner, Allocation):
            self.owner.used_on(stream)

    def _interface(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "data": (self.pointer, False),
            "stream": self.stream,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, 0

    def __dlpack__(self, *, stream: int | None = None, copy: object = None, **_: object) -> Any:
        """NumPy makes the capsule and keeps this array alive. Only its device needs mending."""
        if copy:
            raise BufferError("This array is only lent, never copied.")
        self._lend(None if stream == -1 else stream or DEFAULT_STREAM)
        if stream != -1:
            wait(stream or DEFAULT_STREAM, self.stream)
        capsule = self.unreadable().__dlpack__()
        _contents(capsule).device_type = DLPACK_CUDA
        return capsule

    def numpy(self) -> Array:
        """A copy in the host's memory, once the stream has made it."""
        start, end = self.span
        copied = np.empty(end - start, np.uint8)
        with current():
            download(copied, start, self.stream)
        return np.ndarray(self.shape, self.dtype, copied, self.pointer - start, self.strides)

    def copy(self) -> "DeviceArray":
        """With the same strides."""
        start, end = self.span
        memory = Allocation(end - start, self.stream)
        with current():
            call("cuMemcpyDtoDAsync", memory.pointer, start, end - start, self.stream)
        pointer = memory.pointer + self.pointer - start
        return DeviceArray(pointer, self.shape, self.strides, self.dtype, self.stream, memory)

    @property
    def span(self) -> tuple[int, int]:
        """The addresses from its lowest byte to just past its highest."""
        low, high = byte_span(self.shape, self.strides, self.dtype.itemsize)
        return self.pointer + low, self.pointer + high

    def unreadable(self) -> Array:
        """A NumPy array at the same addresses, to ask about them. Reading it ends the process."""
        return np.asarray(SimpleNamespace(__array_interface__=self._interface(), owner=self))


def interface_of(value: Any) -> dict[str, Any]:
    """Empty if it has none. Our own calls see to their streams, so they count as no borrowers."""
    if isinstance(value, DeviceArray):
        return value._interface()
    return getattr(value, "__cuda_array_interface__", {})


def _dense(shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, ...]:
    return tuple([stride * dtype.itemsize for stride in row_major(shape)])
