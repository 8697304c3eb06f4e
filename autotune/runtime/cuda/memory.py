"""Memory on the GPU, which is taken, filled and given back in the order of a stream."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from autotune.compiler.cuda.driver import DriverError, attribute, bindings, call, context, current
from autotune.runtime.arguments import Array

Stream = int  # the driver's handle
DEFAULT_STREAM = 1  # the legacy one, as the driver, DLPack and the array interface all spell it
THREADS_STREAM = 2  # another stream in each thread
CONTEXT_EVENTS = 12_050  # the first driver with cuCtxRecordEvent
KEPT_BYTES = 1 << 30  # of freed memory, for later calls; the rest goes back to other libraries


class Allocation:
    """Aligned to 256 bytes. Once it is dropped, it is freed behind the work that may use it."""

    def __init__(self, size: int, stream: Stream) -> None:
        with current():
            if (pool := _pool()) is None:
                self.pointer = int(call("cuMemAlloc", max(1, size)))
            else:
                self.pointer = int(call("cuMemAllocFromPoolAsync", max(1, size), pool, stream))
        self._users: set[Stream | None] = {stream}
        weakref.finalize(self, _free, self.pointer, stream, self._users).atexit = False

    def used_on(self, stream: Stream | None) -> None:
        """Note a borrower's stream, or None for one that it does not tell."""
        self._users.add(stream)


def upload(pointer: int, array: Array, stream: Stream) -> None:
    """The array, which is contiguous, is the caller's to change as soon as this returns."""
    if array.nbytes:
        call("cuMemcpyHtoDAsync", pointer, array.ctypes.data, array.nbytes, stream)
        if array.ndim:  # a pinned array is read later, and a scalar's is never pinned
            call("cuStreamSynchronize", stream)


def download(array: Array, pointer: int, stream: Stream) -> None:
    if array.nbytes:
        call("cuMemcpyDtoHAsync", array.ctypes.data, pointer, array.nbytes, stream)
    call("cuStreamSynchronize", stream)


def wait(stream: Stream, earlier: Stream) -> None:
    """Make a stream's later work follow what another has been given so far."""
    if stream != earlier:
        with current(), _awaited_event(stream) as event:
            call("cuEventRecord", event, earlier)


def _wait_for_all(stream: Stream) -> None:
    """The same for every stream of the context. An old driver can only make the host wait."""
    if call("cuDriverGetVersion") < CONTEXT_EVENTS:
        call("cuCtxSynchronize")
    else:
        with _awaited_event(stream) as event:
            call("cuCtxRecordEvent", context(), event)


@contextmanager
def _awaited_event(stream: Stream) -> Iterator[Any]:
    event = call("cuEventCreate", int(bindings().CUevent_flags.CU_EVENT_DISABLE_TIMING))
    try:
        yield event
        call("cuStreamWaitEvent", stream, event, 0)
    finally:
        call("cuEventDestroy", event)


@cache
def _pool() -> Any:
    """The device's own pool gives its memory back at each wait, and is slow to get it again."""
    if not attribute("MEMORY_POOLS_SUPPORTED"):  # as on many virtual GPUs
        return None
    driver = bindings()
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = 0
    pool = call("cuMemPoolCreate", properties)
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call("cuMemPoolSetAttribute", pool, threshold, driver.cuuint64_t(KEPT_BYTES))
    return pool


def _free(pointer: int, stream: Stream, users: set[Stream | None]) -> None:
    with suppress(DriverError), current():
        if _pool() is None:
            call("cuCtxSynchronize")  # cuMemFree may wait, but does not promise to
            call("cuMemFree", pointer)
            return
        if users != {stream} or stream == THREADS_STREAM:
            _wait_for_all(stream)  # a borrower's handle is no use: its stream may be destroyed
        call("cuMemFreeAsync", pointer, stream)
