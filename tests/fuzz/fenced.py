"""Arrays that end at an unmapped page, or begin after one, so that a step outside is a crash."""

import ctypes
import mmap
import sys
from functools import cache

import numpy as np

from space.ir.program import byte_span

ROOM = 1 << 22  # bytes
FILL = 0xA5


class Fenced:
    """`array` touches one end of a block of memory whose neighbours cannot be read."""

    def __init__(self, number, type, shape, strides, at_end):
        item = np.dtype(type).itemsize
        strides = [stride * item for stride in strides]
        low, high = byte_span(shape, strides, item)
        length = high - low + 512  # the margin on the side that has no fence shows stray writes
        self.buffer = _block(number)[ROOM - length :] if at_end else _block(number)[:length]
        self.buffer[:] = FILL
        first = (length - high if at_end else -low) if high else 0
        self.array = np.ndarray(shape, type, self.buffer, first, strides)

    def is_clean_outside(self):
        self.array.view(f"u{self.array.itemsize}")[...] = int.from_bytes(
            [FILL] * self.array.itemsize
        )
        return (self.buffer == FILL).all()


@cache
def _block(number):
    page = mmap.ALLOCATIONGRANULARITY
    whole = np.frombuffer(mmap.mmap(-1, ROOM + 2 * page), np.uint8)
    for start in (0, page + ROOM):
        address, length = ctypes.c_void_p(whole.ctypes.data + start), ctypes.c_size_t(page)
        if sys.platform == "win32":
            old, no_access = ctypes.c_ulong(), 1
            assert ctypes.windll.kernel32.VirtualProtect(
                address, length, no_access, ctypes.byref(old)
            )
        else:
            assert ctypes.CDLL(None).mprotect(address, length, 0) == 0
    return whole[page:-page]
