"""Memory on the GPU, which is taken, filled and given back in the order of a stream."""

import weakref
from contextlib import suppress
from functools import cache
from typing import Any

from autotune.compiler.cuda.driver import DriverError, bindings, call, current
from autotune.runtime.arguments import Array

Stream = int  # the driver's handle
DEFAULT_STREAM = 1  # the legacy one, as the driver, DLPack and the array interface all spell it
KEPT_BYTES = 1 << 30  # of freed memory, for later calls; the rest goes back to other libraries


class Allocation:
    """Aligned to 256 bytes. Once it is dropped, it is freed behind the stream's earlier work."""

    def __init__(self, size: int, stream: Stream) -> None:
        with current():
            self.pointer = int(call("cuMemAllocFromPoolAsync", max(1, size), _pool(), stream))
        weakref.finalize(self, _free, self.pointer, stream).atexit = False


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
        with current():
            event = call("cuEventCreate", int(bindings().CUevent_flags.CU_EVENT_DISABLE_TIMING))
            call("cuEventRecord", event, earlier)
            call("cuStreamWaitEvent", stream, event, 0)
            call("cuEventDestroy", event)


@cache
def _pool() -> Any:
    """The device's own pool gives its memory back at each wait, and is slow to get it again."""
    driver = bindings()
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = 0
    pool = call("cuMemPoolCreate", properties)
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call("cuMemPoolSetAttribute", pool, threshold, driver.cuuint64_t(KEPT_BYTES))
    return pool


def _free(pointer: int, stream: Stream) -> None:
    with suppress(DriverError), current():
        call("cuMemFreeAsync", pointer, stream)
