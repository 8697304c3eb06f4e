"""A call's arguments, of which some are on the GPU and the others have to be copied there."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from math import prod
from typing import Any

import numpy as np

from autotune.compiler.cuda.driver import bindings, current
from autotune.runtime.arguments import Call, Strides, overlaps_itself, share_memory
from autotune.runtime.cuda.array import DLPACK_CUDA, DeviceArray
from autotune.runtime.cuda.memory import DEFAULT_STREAM, Stream, upload, wait
from space.errors import InputError
from space.gpu import VECTOR_BYTES
from space.ir.program import row_major


def is_on_gpu(value: Any) -> bool:
    if hasattr(type(value), "__dlpack_device__"):
        return bool(value.__dlpack_device__()[0] == DLPACK_CUDA) or _has_interface(value)
    return _has_interface(value)


def _has_interface(value: object) -> bool:
    return hasattr(value, "__cuda_array_interface__")


def stream_for(values: Sequence[Any], given: Any) -> Stream:
    """The one that is given, else the one that the first array's library is using."""
    if hasattr(given, "__cuda_stream__"):
        given = given.__cuda_stream__()[1]
    given = getattr(given, "cuda_stream", getattr(given, "ptr", given))
    if given is None and values:
        torch = sys.modules.get("torch")
        if torch and isinstance(values[0], torch.Tensor):  # which names no stream
            given = torch.cuda.current_stream(values[0].device).cuda_stream
        elif _has_interface(values[0]):
            given = values[0].__cuda_array_interface__.get("stream")
    if given is not None and not (type(given) is int and given >= 0):
        raise InputError(f"stream must be a CUDA stream or its handle, not {given!r}.")
    return given or DEFAULT_STREAM


@dataclass(frozen=True)
class DeviceCall(Call):
    """For each argument that is on the GPU, `given` and `arrays` hold an untouched stand-in."""

    lent: Mapping[str, tuple[object, DeviceArray]]  # the caller's object, and its memory
    stream: Stream

    @property
    def strides(self) -> tuple[Strides, ...]:
        return tuple(map(self._strides, self.arrays))

    def _strides(self, name: str) -> Strides:
        shape = self.arrays[name].shape
        if name not in self.lent or not prod(shape):
            return row_major(shape)
        array = self.lent[name][1]
        steps = zip(shape, array.strides, row_major(shape), strict=True)
        return tuple([step // array.dtype.itemsize if n > 1 else usual for n, step, usual in steps])

    def on_gpu(self) -> dict[str, DeviceArray]:
        """What the code runs on. An input that an output would overwrite is read from a copy."""
        arrays, outputs = {}, self.program.outputs
        for name, array in self.arrays.items():
            if name in self.lent:
                overwritten = name not in outputs and any(self._meet(name, out) for out in outputs)
                arrays[name] = self.lent[name][1].copy() if overwritten else self.lent[name][1]
                continue
            arrays[name] = DeviceArray.empty(array.shape, array.dtype, self.stream)
            if name in self.program.inputs:
                upload(arrays[name].pointer, np.asarray(array, order="C"), self.stream)
        return arrays

    def finish(self, arrays: Mapping[str, DeviceArray]) -> Any:
        """The outputs. Those that were not given stay on the GPU if any argument is there."""
        results: list[object] = []
        for name in self.program.outputs:
            given = self.given[name]
            if name in self.lent:
                results.append(self.lent[name][0])
            elif isinstance(given, np.ndarray):
                np.copyto(given, arrays[name].numpy())
                results.append(given)
            else:
                results.append(arrays[name] if self.lent else arrays[name].numpy()[()])
        # One of our own arrays is read and freed on the stream that made it, so that must wait.
        for value, _ in self.lent.values():
            if isinstance(value, DeviceArray):
                wait(value.stream, self.stream)
        return tuple(results) if len(results) > 1 else results[0]

    def check(self, inputs: Sequence[object]) -> None:
        """Refuse what only the arrays themselves show, and not their stand-ins."""
        program = self.program
        for name, value in zip(program.inputs, inputs, strict=True):
            away = self.lent[name][0] is not value if name in self.lent else is_on_gpu(value)
            if name in program.outputs and away:
                raise InputError(f"on a GPU, {name} is updated where it is. Leave it out of out=.")
        for name in [name for name in program.outputs if name in self.lent]:
            if not self.lent[name][1].writeable:
                raise InputError(f"the output {name} is read-only. Pass one that can be written.")
            if overlaps_itself(self.lent[name][1].unreadable()):
                raise InputError(f"elements of the output {name} share memory. Pass a dense array.")
        for one, other in permutations(program.outputs, 2):
            if self._meet(one, other):
                raise InputError(f"the outputs {one} and {other} overlap. Give each its own array.")

    def _meet(self, one: str, other: str) -> bool:
        if one not in self.lent or other not in self.lent:
            return False
        first, second = self.lent[one][1], self.lent[other][1]
        near = first.span[0] < second.span[1] and second.span[0] < first.span[1]
        return near and share_memory(first.unreadable(), second.unreadable())


def is_aligned(arrays: Mapping[str, DeviceArray]) -> bool:
    return not any(array.pointer % VECTOR_BYTES for array in arrays.values())


def borrow(name: str, value: Any, stream: Stream) -> DeviceArray:
    """A library's array, ready for work on the stream."""
    # PyTorch can hold a negation back as a flag, which neither protocol shows.
    if getattr(value, "is_neg", bool)():
        raise InputError(f"{name} is a lazily negated tensor. Pass {name}.resolve_neg().")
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
