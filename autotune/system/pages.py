"""Memory for weights, in huge pages where the system has them.

A stream from main memory stalls at every small page, for its address and for the prefetcher. Most
weights are smaller than a huge page, so neighbours share one.
"""

import mmap
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.system.forks import GuardedLock
from space.cpu import CACHE_LINE

HUGE_PAGE, CHUNK = 2 << 20, 32 << 20  # bytes
SMALLEST = 128 << 10  # bytes. Less is not worth the half-empty huge page at a chunk's end


class _Chunk:
    """Address space that is handed out once, from its start. It goes with its last array."""

    def __init__(self, size: int) -> None:
        self.memory = mmap.mmap(-1, size + HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self.memory.madvise(mmap.MADV_HUGEPAGE)
        self.used = -np.frombuffer(self.memory, np.uint8).ctypes.data % HUGE_PAGE

    def take(self, count: int) -> NDArray[Any] | None:
        start, size = self.used, count + -count % mmap.PAGESIZE
        if start + size > len(self.memory):
            return None
        self.used += size
        array = np.frombuffer(self.memory, np.uint8, count, start)
        weakref.finalize(array, self._give_back, start, size).atexit = False
        return array

    def _give_back(self, start: int, size: int) -> None:
        self.memory.madvise(mmap.MADV_DONTNEED, start, size)


_lock, _chunks = GuardedLock(), weakref.WeakSet[_Chunk]()


def aligned_bytes(count: int) -> NDArray[Any]:
    """Zeros that start a cache line."""
    if count >= SMALLEST and hasattr(mmap, "MADV_HUGEPAGE"):
        try:
            return _in_huge_pages(count)
        except OSError:  # the kernel has none, or there is no room for a chunk
            pass
    memory = np.zeros(count + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:count]


def _in_huge_pages(count: int) -> NDArray[Any]:
    with _lock:
        for chunk in list(_chunks):
            if (array := chunk.take(count)) is not None:
                return array
        _chunks.add(chunk := _Chunk(max(CHUNK, count + mmap.PAGESIZE)))
        array = chunk.take(count)
        assert array is not None, "it was made large enough"
        return array
