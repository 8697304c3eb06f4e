"""The least time that this machine needs for a case, from its measured peak and bandwidth."""

import ctypes
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from benchmarks.cases import Case

SAMPLE_SECONDS = 0.01
SAMPLES = 5

FEATURES = llvm.get_host_cpu_features()
X86 = "sse2" in FEATURES
VECTOR_BYTES = 64 if FEATURES.get("avx512f") else 32 if FEATURES.get("avx") else 16
# Enough independent chains to hide any latency, and few enough to stay in registers.
CHAINS = 12 if X86 and VECTOR_BYTES < 64 else 24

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
}

# An operation's step, and how many it takes for each combination of its sizes. Any other
# operation is held against memory alone, which ignores arithmetic such as `exp`.
TERMS: dict[str, tuple[str, Callable[[dict[str, int]], int]]] = {
    "gemm": ("multiply-add", lambda _: 1),
    "gemm_f64": ("multiply-add", lambda _: 1),
    "bmm": ("multiply-add", lambda _: 1),
    "gemv": ("multiply-add", lambda _: 1),
    "dense_relu": ("multiply-add", lambda _: 1),
    "conv_nchw": ("multiply-add", lambda _: 9),
    "conv_nhwc": ("multiply-add", lambda _: 9),
    "depthwise": ("multiply-add", lambda _: 9),
    "attention": ("multiply-add", lambda sizes: 2 * sizes["T"]),
    "distances": ("subtract, multiply-add", lambda _: 1),
    "minplus": ("add, minimum", lambda _: 1),
}
# Bound by integer instructions that differ from CPU to CPU, and whose peak is not measured.
UNMEASURED = {"gemm_int8"}


@dataclass(frozen=True)
class Limit:
    seconds: float
    bound: str  # what sets it
    gigabytes_per_second: float
    gflops: float | None  # at two operations a step


def measure_limit(case: Case, threads: int) -> Limit | None:
    if case.operation in UNMEASURED:
        return None
    read, written = (sum(each.nbytes for each in side) for side in (case.inputs, case.outputs))
    traffic = "copy" if 8 * written > read else "read"
    rate = bandwidth(traffic, read + written, threads)
    bounds = {traffic: (read + written) / rate}
    gflops = None
    if case.operation in TERMS:
        step, factor = TERMS[case.operation]
        steps = peak(step, case.outputs[0].dtype, threads)
        bounds[step] = factor(case.sizes) * math.prod(case.sizes.values()) / steps
        gflops = 2 * steps / 1e9
    bound = max(bounds, key=lambda name: bounds[name])
    return Limit(bounds[bound], bound, rate / 1e9, gflops)


def peak(step: str, dtype: str, threads: int) -> float:
    """Steps a second, counting every lane, with all operands in registers."""
    lanes = VECTOR_BYTES // np.dtype(dtype).itemsize
    vector = f"<{lanes} x {'float' if dtype == 'float32' else 'double'}>"
    loop = _compile(_arithmetic_loop(STEPS[step], vector))
    return CHAINS * lanes * _repeats_per_second([loop] * threads) * threads


def bandwidth(traffic: str, footprint: int, threads: int) -> float:
    """Bytes a second, read and written, while going over `footprint` bytes again and again."""
    share = max(1, footprint // threads // 1024) * 1024
    memory = np.ones(threads * share + 64, np.uint8)
    starts = [-(-memory.ctypes.data // 64) * 64 + thread * share for thread in range(threads)]
    rates = []
    # Non-temporal stores win once the footprint is beyond the caches.
    for store in [None] if traffic == "read" else ["", ", !nontemporal !{i32 1}"]:
        loop = _compile(_memory_loop(store), ctypes.c_void_p, ctypes.c_int64)
        length = share if store is None else share // 2
        rates.append(_repeats_per_second([functools.partial(loop, at, length) for at in starts]))
    return max(rates) * share * threads


def _arithmetic_loop(step: str, vector: str) -> str:
    # Empty assembly hides a value from LLVM, which could otherwise hoist or drop the arithmetic.
    hide = f'call {vector} asm sideeffect "", "={"v" if X86 else "w"},0"'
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


def _memory_loop(store: str | None) -> str:
    """Reads `%length` bytes. Unless `store` is None, it copies them to the bytes that follow."""
    vector = f"<{VECTOR_BYTES // 4} x float>"
    body = ""
    for offset in range(0, 256, VECTOR_BYTES):
        body += f"""
        %from{offset} = getelementptr i8, ptr %here, i64 {offset}
        %value{offset} = load volatile {vector}, ptr %from{offset}"""
        if store is not None:
            body += f"""
            %to{offset} = getelementptr i8, ptr %from{offset}, i64 %length
            store {vector} %value{offset}, ptr %to{offset}{store}"""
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
        %further = add i64 %at, 256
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
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    module = llvm.parse_assembly(source)
    module.verify()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), FEATURES.flatten(), opt=3
    )
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    run: Any = ctypes.CFUNCTYPE(None, *leading, ctypes.c_int64)(engine.get_function_address("run"))
    run.engine = engine  # owns the code
    return run


def _repeats_per_second(loops: Sequence[Callable[[int], None]]) -> float:
    """The best rate at which all the loops advance together, each on a thread of its own."""
    together = threading.Barrier(len(loops))
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

    def run(index: int, repeats: int) -> tuple[float, float]:
        if len(cores) == len(loops):  # new threads may otherwise share a core for all the samples
            os.sched_setaffinity(0, [cores[index]])
        together.wait()
        start = time.perf_counter()
        loops[index](repeats)
        return start, time.perf_counter()

    repeats, rates = 1, []
    with ThreadPoolExecutor(len(loops)) as pool:
        while len(rates) < SAMPLES:
            spans = pool.map(run, range(len(loops)), [repeats] * len(loops))
            starts, ends = zip(*spans, strict=True)
            rate = repeats / (max(ends) - min(starts))
            if repeats / rate > SAMPLE_SECONDS / 2:
                rates.append(rate)
            repeats = max(repeats, math.ceil(rate * SAMPLE_SECONDS))
    return float(max(rates))
