"""Calls a kernel in a loop of machine code, since ctypes costs more than a small kernel."""

import ctypes
import time
from functools import cache, lru_cache
from typing import Any

from autotune.measure.operands import Operands
from autotune.runtime.constants import address_of
from autotune.runtime.jit import failure, load_object
from autotune.runtime.linker import Library, assemble
from autotune.system.pages import aligned_bytes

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
        self.prepared = [  # from the constants, outside the clock
            operands.prepared.setdefault(each, aligned_bytes(each.bytes))
            for each in self._kernel.buffers
        ]
        self._prepared_at = -1

    def _pointers(self) -> Any:
        operands, kernel = self._operands, self._kernel
        if not self.prepared:
            return operands.pointers
        if self._prepared_at != operands.constant_loads:
            arrays = [operand.array for operand in operands.values()]
            for buffer, memory in zip(kernel.buffers, self.prepared, strict=True):
                memory.fill(0)  # of what another candidate has left
                kernel.preparers[buffer.key].run([*buffer.sources_in(arrays), memory])
            self._prepared_at = operands.constant_loads
        words = list(operands.pointers)
        words[len(operands) : len(operands)] = map(address_of, self.prepared)
        return (ctypes.c_void_p * len(words))(*words)

    def __call__(self, count: int = 1) -> float:
        """Make that many calls. Returns the seconds that they took."""
        kernel, pointers = self._kernel.address, self._pointers()
        start = time.perf_counter()
        status = self._repeat(kernel, pointers, count)
        seconds = time.perf_counter() - start
        if status:
            raise failure(status)
        return seconds


@cache
def repeat_loop() -> Library:
    return Library(assemble(SOURCE), ["repeat"], {})
