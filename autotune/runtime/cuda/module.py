"""Loads a kernel's PTX, which the driver assembles for its GPU, and launches it."""

import ctypes
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from autotune.compiler.cuda.driver import DriverError, call, current
from autotune.compiler.cuda.host import KERNEL, Host
from autotune.runtime.cuda.memory import Allocation, Stream


class Module:
    """Its methods need the context to be `current`."""

    def __init__(self, ptx: bytes) -> None:
        self._host = Host.of(ptx)
        handle = call("cuModuleLoadData", ptx + b"\0")
        weakref.finalize(self, _unload, handle).atexit = False
        self._functions = {
            number: call("cuModuleGetFunction", handle, KERNEL.format(number).encode())
            for repeat in self._host.repeats
            for number, _, _ in repeat.launches
        }

    def run(self, pointers: Sequence[int], stream: Stream, count: int = 1) -> None:
        """Queue that many calls, unchecked, on one address for each of the program's arguments."""
        scratch = [Allocation(size, stream) for size in self._host.scratch]
        self._launch([*pointers, *[buffer.pointer for buffer in scratch]], stream, count)

    def time(self, pointers: Sequence[int], stream: Stream, count: int = 1) -> float:
        """The same, and wait for them. Returns the seconds that the GPU took."""
        scratch = [Allocation(size, stream) for size in self._host.scratch]
        start, end = call("cuEventCreate", 0), call("cuEventCreate", 0)
        call("cuEventRecord", start, stream)
        self._launch([*pointers, *[buffer.pointer for buffer in scratch]], stream, count)
        call("cuEventRecord", end, stream)
        call("cuEventSynchronize", end)
        milliseconds: float = call("cuEventElapsedTime", start, end)
        call("cuEventDestroy", start)
        call("cuEventDestroy", end)
        return max(milliseconds / 1000, 1e-9)

    def _launch(self, pointers: list[int], stream: Stream, count: int) -> None:
        """The driver takes the address of each parameter, and copies them before it returns."""
        values = (ctypes.c_int64 * (len(pointers) + 1))(*pointers)
        first = ctypes.addressof(values)
        addresses = (ctypes.c_void_p * len(values))(*range(first, first + 8 * len(values), 8))
        table = ctypes.addressof(addresses)
        for start, stop, launches in self._host.repeats * count:
            for time in range(start, stop):
                values[-1] = time
                for number, blocks, threads in launches:
                    shape = (blocks, 1, 1, threads, 1, 1)
                    call("cuLaunchKernel", self._functions[number], *shape, 0, stream, table, 0)


def _unload(handle: Any) -> None:
    """Its launches may still be queued, on any stream."""
    with suppress(DriverError), current():
        call("cuCtxSynchronize")
        call("cuModuleUnload", handle)
