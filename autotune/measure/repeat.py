"""Calls a kernel in a loop of machine code, since ctypes costs more than a small kernel."""

import ctypes
import time
from functools import cache, lru_cache

from autotune.measure.operands import Operands
from autotune.runtime.jit import failure, load_object
from autotune.runtime.linker import Library, assemble

SOURCE = """
define i32 @repeat(ptr %kernel, ptr %args, i64 %count) {
entry:
  br label %loop
loop:
  %done = phi i64 [0, %entry], [%next, %loop]
  %status = call i32 %kernel(ptr %args)
  %next = add i64 %done, 1
  %passed = icmp eq i32 %status, 0
  %more = icmp slt i64 %next, %count
  %again = and i1 %passed, %more
  br i1 %again, label %loop, label %exit
exit:
  ret i32 %status
}
"""
SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)

_load = lru_cache(16)(load_object)  # code for a range has a repeater for each size


class Repeater:
    def __init__(self, code: bytes, operands: Operands) -> None:
        self._kernel = _load(code)
        self._operands = operands
        self._repeat = SIGNATURE(repeat_loop().addresses["repeat"])

    def __call__(self, count: int = 1) -> float:
        """Make that many calls. Returns the seconds that they took."""
        kernel, pointers = self._kernel.address, self._operands.pointers
        start = time.perf_counter()
        status = self._repeat(kernel, pointers, count)
        seconds = time.perf_counter() - start
        if status:
            raise failure(status)
        return seconds


@cache
def repeat_loop() -> Library:
    return Library(assemble(SOURCE), ["repeat"], {})
