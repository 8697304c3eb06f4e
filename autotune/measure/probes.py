"""Loops that do nothing but arithmetic or nothing but move bytes, and their speed here."""

import ctypes
import functools
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from autotune.compiler.target import host_cpu
from autotune.runtime.linker import Library, assemble
from autotune.system.host import HOST
from space.cpu import CACHE_LINE
from space.ir.types import TYPES, size_of

Streams = tuple[int, int]  # how many are read, and how many written

SAMPLE_SECONDS = 0.003  # short ones fall between other programs' turns
SAMPLES = 6
STEP_BYTES = 128  # of each stream, in one turn of the loop
PREFETCH_BYTES = 1024

VECTOR_BYTES = host_cpu().vector_bytes
# Enough independent chains to hide any latency, and few enough to stay in registers.
CHAINS = host_cpu().registers * 3 // 4

# One term of a reduction, from {old} to {new}. The minimum is the bare one, which drops NaN.
STEPS = {
    "multiply-add": """
        {new} = call {vector} @llvm.fmuladd({vector} {x}, {vector} %y, {vector} {old})""",
    "subtract, multiply-add": """
        {new}.d = fsub {vector} {x}, %y
        {new} = call {vector} @llvm.fmuladd({vector} {new}.d, {vector} {new}.d, {vector} {old})""",
    "add, minimum": """
        {new}.s = fadd {vector} {x}, %y
        {new} = call nnan nsz {vector} @llvm.minnum({vector} {new}.s, {vector} {old})""",
    "integer add": """
        {new} = add {vector} {x}, {old}""",
}


def peak(step: str, dtype: str, threads: int) -> float:
    """Steps a second, counting every lane, with all operands in registers."""
    lanes = VECTOR_BYTES // size_of(dtype)
    vector = f"<{lanes} x {TYPES[dtype].stored}>"
    loop = _compile(_arithmetic_loop(STEPS[step], vector))
    return CHAINS * lanes * _repeats_per_second([loop] * threads) * threads


def bandwidth(streams: tuple[Streams, ...], footprint: int, threads: int) -> float:
    """Bytes a second, read and written, going over `footprint` bytes again and again.

    It is the best of several ways. One stream seldom keeps enough cache lines on their way.
    """
    share = max(8, footprint // threads // 1024) * 1024
    memory = np.ones(threads * share + 64, np.uint8)
    starts = [-(-memory.ctypes.data // 64) * 64 + thread * share for thread in range(threads)]
    rates, is_far = [], share > host_cpu().l2
    for reads, writes in streams:
        # An odd number of steps puts each stream in other sets of the cache.
        length = (share // (reads + writes) // STEP_BYTES - 1 | 1) * STEP_BYTES
        # Prefetches and non-temporal stores can win once the footprint is beyond a core's caches.
        for is_hinted in [False, True] if is_far else [False]:
            loop = _compile(_memory_loop(reads, writes, is_hinted), ctypes.c_void_p, ctypes.c_int64)
            rate = _repeats_per_second([functools.partial(loop, at, length) for at in starts])
            rates.append(rate * length * (reads + writes) * threads)
    return max(rates)


def _arithmetic_loop(step: str, vector: str) -> str:
    # Empty assembly hides a value from LLVM, which could otherwise hoist or drop the arithmetic.
    hide = f'call {vector} asm sideeffect "", "={"v" if host_cpu().x86 else "w"},0"'
    phis, body, uses = "", "", ""
    for i in range(CHAINS):
        phis += f"%old{i} = phi {vector} [zeroinitializer, %entry], [%new{i}, %loop]\n"
        body += f"%x{i + 1} = {hide}({vector} %x{i})\n"
        body += step.format(vector=vector, x=f"%x{i + 1}", old=f"%old{i}", new=f"%new{i}") + "\n"
        uses += f"{hide}({vector} %new{i})\n"
    return f"""
    define void @run(i64 %repeats) {{
    entry:
        %y = {hide}({vector} zeroinitializer)
        br label %loop
    loop:
        %left = phi i64 [%repeats, %entry], [%next, %loop]
        %x0 = phi {vector} [zeroinitializer, %entry], [%x{CHAINS}, %loop]
        {phis}{body}
        %next = sub i64 %left, 1
        %done = icmp eq i64 %next, 0
        br i1 %done, label %exit, label %loop
    exit:
        {uses}
        ret void
    }}"""


def _memory_loop(reads: int, writes: int, is_hinted: bool) -> str:
    """Goes through that many streams side by side, which start `%length` bytes apart."""
    vector = f"<{VECTOR_BYTES // 4} x float>"
    hint = ", !nontemporal !{i32 1}" if is_hinted else ""
    body = ""
    for stream in range(reads + writes):
        body += f"""
        %skip{stream} = mul i64 %length, {stream}
        %in{stream} = getelementptr i8, ptr %here, i64 %skip{stream}"""
        for offset in range(0, STEP_BYTES, VECTOR_BYTES):
            at = f"%at{stream}.{offset}"
            body += f"\n{at} = getelementptr i8, ptr %in{stream}, i64 {offset}\n"
            if stream >= reads:
                body += f"store volatile {vector} splat (float 1.0), ptr {at}{hint}"
                continue
            body += f"load volatile {vector}, ptr {at}"
            if is_hinted and offset % CACHE_LINE == 0:
                body += f"""
                {at}.ahead = getelementptr i8, ptr {at}, i64 {PREFETCH_BYTES}
                call void @llvm.prefetch(ptr {at}.ahead, i32 0, i32 3, i32 1)"""
    return f"""
    define void @run(ptr %start, i64 %length, i64 %repeats) {{
    entry:
        br label %pass
    pass:
        %left = phi i64 [%repeats, %entry], [%next, %passed]
        br label %loop
    loop:
        %at = phi i64 [0, %pass], [%further, %loop]
        %here = getelementptr i8, ptr %start, i64 %at
        {body}
        %further = add i64 %at, {STEP_BYTES}
        %more = icmp ult i64 %further, %length
        br i1 %more, label %loop, label %passed
    passed:
        %next = sub i64 %left, 1
        %done = icmp eq i64 %next, 0
        br i1 %done, label %exit, label %pass
    exit:
        ret void
    }}"""


@functools.cache
def _compile(source: str, *leading: Any) -> Any:
    """The function `@run`, whose last argument is a number of repeats."""
    llvm.initialize_native_asmparser()
    library = Library(assemble(source), ["run"], {})
    run: Any = ctypes.CFUNCTYPE(None, *leading, ctypes.c_int64)(library.addresses["run"])
    run.library = library  # owns the code
    return run


def _repeats_per_second(loops: Sequence[Callable[[int], None]]) -> float:
    """The best rate at which all the loops advance together, each on a thread of its own."""
    together = threading.Barrier(len(loops))

    def run(index: int, repeats: int) -> tuple[float, float]:
        HOST.spread_thread(index, len(loops))
        together.wait()
        start = time.perf_counter()
        loops[index](repeats)
        return start, time.perf_counter()

    repeats, spent_s = 1, 0.0
    rates: list[float] = []
    with ThreadPoolExecutor(len(loops)) as pool:
        while len(rates) < SAMPLES and spent_s < 4 * SAMPLES * SAMPLE_SECONDS:
            spans = pool.map(run, range(len(loops)), [repeats] * len(loops))
            starts, ends = zip(*spans, strict=True)
            rate = repeats / (max(ends) - min(starts))
            if repeats / rate > SAMPLE_SECONDS / 2:
                rates.append(rate)
                spent_s += repeats / rate if len(rates) > 1 else 0
            repeats = max(repeats, math.ceil(rate * SAMPLE_SECONDS))
    return max(rates)
