"""Borrowed buffers: a call's arguments that are on the GPU already, and the stream to use."""

import sys
from collections.abc import Sequence
from math import prod
from typing import Any

from autotune.compiler.cuda.driver import bindings, call, current
from autotune.runtime.arguments import Array, Placeholder
from autotune.runtime.cuda.array import DLPACK_CUDA, DeviceArray, interface_of
from autotune.runtime.cuda.memory import DEFAULT_STREAM, Stream, wait
from autotune.runtime.dlpack import flattened
from autotune.runtime.pytorch import detached, is_torch_tensor
from space.errors import InputError
from space.frontend.formula.definition import Definition, Parameter


class BorrowedBuffers:
    """The arguments on the GPU. In `inputs` and `out`, a `Placeholder` replaces each of them.

    So types and shapes are checked just as for a CPU.
    """

    def __init__(
        self, definition: Definition, inputs: Sequence[object], out: object, stream: object
    ) -> None:
        first = next(filter(_is_on_gpu, flattened(inputs, out)), None)
        self.stream = _handle(_stream_of(first) if stream is None else stream)
        self._stream_is_named = stream is not None
        self.arrays: dict[str, DeviceArray] = {}
        self.given: dict[str, object] = {}
        self._placeholders: dict[str, Array] = {}
        self.inputs = self._replaced(definition.inputs, inputs)
        outputs = self._replaced(definition.outputs, flattened((), out))
        self.out = outputs if isinstance(out, tuple) else outputs[0]

    def hand_back(self) -> None:
        """A lender goes on to read or free its array on its own stream, so that one must wait.

        A caller who names the stream sees to that for other libraries, and keeps streams apart.
        """
        for value in map(self.given.__getitem__, self.arrays):
            if self._stream_is_named and not isinstance(value, DeviceArray):
                continue
            if (theirs := _stream_of(value)) is None:
                call("cuStreamSynchronize", self.stream)
            else:
                wait(_handle(theirs), self.stream)

    def _replaced(
        self, parameters: Sequence[Parameter], values: Sequence[object]
    ) -> tuple[object, ...]:
        """There may be too many values, which is for the call to refuse."""
        named = zip(parameters, values, strict=False)
        return (
            *[self._placeholder(p.name, value) for p, value in named],
            *values[len(parameters) :],
        )

    def _placeholder(self, name: str, value: object) -> object:
        if value is None:
            return None
        earlier, self.given[name] = self.given.get(name, value), value
        if earlier is not value and (name in self.arrays or _is_on_gpu(value)):
            raise InputError(f"on a GPU, {name} is updated where it is. Leave it out of out=.")
        if name not in self.arrays and _is_on_gpu(value):
            array = self.arrays[name] = _borrowed(name, value, self.stream)
            self._placeholders[name] = Placeholder.of(array.shape, array.dtype)
        return self._placeholders.get(name, value)


def is_read_only(value: Any) -> bool:
    """JAX says so only in its array interface, and not through DLPack."""
    interface = interface_of(value)
    return bool(interface and interface["data"][1])


def _is_on_gpu(value: Any) -> bool:
    if hasattr(type(value), "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA:
        return True
    return hasattr(value, "__cuda_array_interface__")


def _stream_of(value: Any) -> object:
    """The one that an array's library is using, if it tells."""
    if is_torch_tensor(value):  # its interface names no stream
        return sys.modules["torch"].cuda.current_stream(value.device)
    return interface_of(value).get("stream")


def _handle(stream: Any) -> Stream:
    """Of PyTorch's stream, of CuPy's, or of one that follows cuda.core's protocol."""
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if hasattr(handle, "__cuda_stream__"):
        handle = handle.__cuda_stream__()[1]
    if handle is not None and not (type(handle) is int and handle >= 0):
        raise InputError(f"stream must be a CUDA stream or its handle, not {stream!r}.")
    return handle or DEFAULT_STREAM


def _borrowed(name: str, value: Any, stream: Stream) -> DeviceArray:
    """A library's array, ready for work on the stream."""
    value = detached(name, value) if is_torch_tensor(value) else value
    try:
        if hasattr(type(value), "__dlpack__") and not isinstance(value, DeviceArray):
            array = DeviceArray.from_dlpack(value, stream)
        else:
            array = DeviceArray.from_interface(value, stream)
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be used on the GPU: {str(error).rstrip('.')}.") from None
    size = array.dtype.itemsize
    if not array.dtype.isnative or any(step % size for step in (array.pointer, *array.strides)):
        raise InputError(f"the elements of {name} are misaligned or byte-swapped. Pass a copy.")
    if prod(array.shape) and _device_of(array.pointer) != 0:
        raise InputError(
            f"{name} is not on the first GPU, where kernels run. Set CUDA_VISIBLE_DEVICES."
        )
    return array


def _device_of(pointer: int) -> int | None:
    ordinal = bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    with current():
        status, device = bindings().cuPointerGetAttribute(ordinal, pointer)
    return None if int(status) else int(device)
