"""Arrays with a workload's strides, between guards that show a stray write."""

import ctypes
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from space.cpu import CACHE_LINE
from space.ir.program import Workload, byte_span

Array = NDArray[Any]

GUARD_BYTES = 4096
# NumPy aligns to 16 bytes, and its large arrays start this far into a cache line. Left to luck,
# an aligned array would favour a schedule that loses a third of its speed on the user's arrays.
OFFSET = 16
# From this size malloc maps fresh pages, so such arrays share their offset in a page too. That
# decides which of their elements compete for a cache set, and which loads wait for a store.
MAPPED_BYTES = 128 * 1024
PAGE_BYTES = 4096


class Operand:
    """One argument: `array` views `storage`, which lies between the two `guards`."""

    def __init__(self, workload: Workload, name: str) -> None:
        tensor = workload.program.tensors[name]
        dtype = np.dtype(tensor.type)
        strides = [stride * dtype.itemsize for stride in workload.strides_of(tensor)]
        low, high = byte_span(tensor.shape, strides, dtype.itemsize)
        span, origin = high - low, -low

        unit = PAGE_BYTES if span >= MAPPED_BYTES else CACHE_LINE
        memory = np.empty(span + 2 * GUARD_BYTES + unit, np.uint8)
        start = GUARD_BYTES + (OFFSET - GUARD_BYTES - memory.ctypes.data) % unit
        self.guards = (memory[:start], memory[start + span :])
        self.storage = memory[start : start + span]
        self.array: Array = as_strided(self.storage[origin:].view(dtype), tensor.shape, strides)
        self.has_gaps = span > tensor.bytes


class Operands(dict[str, Operand]):
    """Every argument by name, and the table that compiled code takes: pointers, then `values`."""

    def __init__(self, workload: Workload, values: tuple[int, ...] = ()) -> None:
        super().__init__({name: Operand(workload, name) for name in workload.program.arguments})
        words = [*[operand.array.ctypes.data for operand in self.values()], *values]
        self.pointers = (ctypes.c_void_p * len(words))(*words)
        self._constants = frozenset(workload.program.constants)
        self.constant_loads = 0  # what was prepared before the last of them is stale
        self.prepared = WeakValueDictionary[Hashable, Array]()  # candidates share equal buffers

    def load(self, arrays: dict[str, Array]) -> None:
        self.constant_loads += not self._constants.isdisjoint(arrays)
        for name, values in arrays.items():
            self[name].array[...] = values


def span_bytes(workload: Workload, name: str) -> int:
    """From an argument's lowest byte to its highest."""
    tensor = workload.program.tensors[name]
    item = np.dtype(tensor.type).itemsize
    low, high = byte_span(tensor.shape, [s * item for s in workload.strides_of(tensor)], item)
    return high - low
