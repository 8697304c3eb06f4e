"""A call on a GPU: what has to be copied there before its launches, and back after them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from autotune.runtime.arguments import Call, Strides, element_strides, overlaps_itself, share_memory
from autotune.runtime.cuda.array import DeviceArray
from autotune.runtime.cuda.borrowed import BorrowedBuffers, is_read_only
from autotune.runtime.cuda.memory import upload
from autotune.runtime.pytorch import mark_written
from space.errors import InputError
from space.ir.program import row_major


@dataclass(frozen=True)
class DeviceCall(Call):
    borrowed: BorrowedBuffers

    def __post_init__(self) -> None:
        """Refuse what only the arrays themselves show, and not their proxies."""
        outputs = {n: each for n, each in self.borrowed.arrays.items() if n in self.program.outputs}
        for name, array in outputs.items():
            if is_read_only(self.borrowed.given[name]):
                raise InputError(f"the output {name} is read-only. Pass one that can be written.")
            if overlaps_itself(array.unreadable()):
                raise InputError(f"elements of the output {name} share memory. Pass a dense array.")
        for one, other in combinations(outputs, 2):
            if _meet(outputs[one], outputs[other]):
                raise InputError(f"the outputs {one} and {other} overlap. Give each its own array.")

    @property
    def strides(self) -> tuple[Strides, ...]:
        return tuple(map(self._strides, self.arrays))

    def _strides(self, name: str) -> Strides:
        if array := self.borrowed.arrays.get(name):
            return element_strides(array.shape, array.strides, array.dtype.itemsize)
        return row_major(self.arrays[name].shape)

    def on_gpu(self) -> dict[str, DeviceArray]:
        """What the code runs on. An input that an output would overwrite is read from a copy."""
        arrays, theirs, stream = {}, self.borrowed.arrays, self.borrowed.stream
        outputs = [theirs[name] for name in self.program.outputs if name in theirs]
        for name, array in self.arrays.items():
            if name in theirs:
                under = any(out is not theirs[name] and _meet(theirs[name], out) for out in outputs)
                arrays[name] = theirs[name].copy() if under else theirs[name]
            else:
                arrays[name] = DeviceArray.empty(array.shape, array.dtype, stream)
                if name in self.program.inputs:
                    upload(arrays[name].pointer, np.asarray(array, order="C"), stream)
        return arrays

    def finish(self, arrays: Mapping[str, DeviceArray]) -> Any:
        """The outputs. Those that were not given stay on the GPU if any argument is there."""
        results: list[object] = []
        for name in self.program.outputs:
            given = self.given[name]
            if not isinstance(given, np.ndarray):
                results.append(arrays[name] if self.borrowed.arrays else arrays[name].numpy()[()])
                continue
            if name not in self.borrowed.arrays:
                np.copyto(given, arrays[name].numpy())
            mark_written(self.borrowed.given[name])
            results.append(self.borrowed.given[name])
        self.borrowed.hand_back()
        return tuple(results) if len(results) > 1 else results[0]


def _meet(one: DeviceArray, other: DeviceArray) -> bool:
    (start, end), (other_start, other_end) = one.span, other.span
    near = start < other_end and other_start < end
    return near and share_memory(one.unreadable(), other.unreadable())
