"""The least time that this machine needs for a case, from its measured peak and bandwidth."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from autotune.measure.limits import streams_of, traffic_of
from autotune.measure.probes import bandwidth, peak
from benchmarks.cases import Case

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
    traffic = traffic_of(read, written)
    rate = bandwidth(streams_of(read, written), read + written, threads)
    bounds = {traffic: (read + written) / rate}
    gflops = None
    if case.operation in TERMS:
        step, factor = TERMS[case.operation]
        steps = peak(step, case.outputs[0].dtype, threads)
        bounds[step] = factor(case.sizes) * math.prod(case.sizes.values()) / steps
        gflops = 2 * steps / 1e9
    bound = max(bounds, key=lambda name: bounds[name])
    return Limit(bounds[bound], bound, rate / 1e9, gflops)
