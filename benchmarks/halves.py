"""Half floats against float32, and small calls against PyTorch's: `python -m benchmarks.halves`."""

import argparse
import random
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

import ml_dtypes  # noqa: F401
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import autotune
from benchmarks.options import positive
from benchmarks.page import add_out, opening, publish
from benchmarks.paired import speedup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import head, row

Call = Callable[[], Any]

BLOCK_S = 0.02
NOTES = """
No kernel is tuned, and every call allocates its result. Each time is the median of {rounds}
shuffled rounds in one process, and each speed the median of the rounds' ratios.

A product is `w @ x` or `x @ w` under `fuse`, with a `float32` vector. Both sides are autotune's,
but for the rows against NumPy. A small call takes PyTorch's tensors on one thread. A kernel returns
a NumPy array, and an operator of `autotune.torch.op` a tensor.
"""


def add(x: Any, y: Any) -> Any:
    return x + y


def layer_norm(x: Any, gain: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias


def swiglu(x: Any, y: Any) -> Any:
    return x / (1 + np.exp(-x)) * y


def raced(calls: Sequence[Call], rounds: int) -> list[list[float]]:
    """The seconds of each call in each round."""
    repeats = [max(1, int(BLOCK_S / (timeit.timeit(call, number=3) / 3))) for call in calls]
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for n in random.sample(range(len(calls)), len(calls)):
            calls[n]()  # the others have had the caches
            times[n].append(timeit.timeit(calls[n], number=repeats[n]) / repeats[n])
    return times


def compared(what: str, threads: int, peer: str, theirs: list[float], ours: list[float]) -> str:
    times = [
        f"{median(each) * 1e6:,.{2 if median(each) < 1e-4 else 0}f}" for each in (theirs, ours)
    ]
    return row(what, threads, peer, *times, f"{speedup(ours, theirs):.2f}x")


def products(size: int, threads: Sequence[int], rounds: int) -> Iterator[str]:
    generator = np.random.default_rng(0)
    x = generator.standard_normal(size, np.float32)
    w = generator.integers(-128, 128, (size, size), np.int8) * np.float32(2**-7)  # exact in all
    matrices = [w, w.astype("float16"), w.astype("bfloat16")]
    forms = {"w @ x": lambda w, x: w @ x, "x @ w": lambda w, x: x @ w}
    for text, function in forms.items():
        with threadpool_limits(1):
            wanted = function(w, x)
        for count in threads:
            fused = autotune.fuse(function, threads=count)
            calls = [partial(fused, matrix, x) for matrix in matrices]
            for call in calls:
                np.testing.assert_allclose(call(), wanted, atol=1e-5 * size)
            with threadpool_limits(1):  # a pool of BLAS's would spin while ours runs
                wide, *others = raced(calls + [partial(function, w, x)] * (count == 1), rounds)
            what = f"`{text}`, {size} x {size}"
            for matrix, times in zip(matrices[1:], others, strict=False):
                yield compared(f"{what}, `{matrix.dtype}`", count, "`float32`", wide, times)
            if count == 1:
                yield compared(f"{what}, `float16`", 1, "NumPy's `float32`", others[2], others[0])


def small_calls(rounds: int) -> Iterator[str]:
    torch.set_num_threads(1)
    x, y, (gain, bias) = torch.randn(8, 384), torch.randn(8, 384), torch.randn(2, 384)
    functional = torch.nn.functional
    cases = [
        (add, (x[0, :16], y[0, :16]), "torch.add", torch.add),
        (swiglu, (x, y), "silu(x) * y", lambda x, y: functional.silu(x) * y),
        (layer_norm, (x, gain, bias), "layer_norm", lambda x, *w: torch.layer_norm(x, (384,), *w)),
    ]
    for function, tensors, peer, theirs in cases:
        fused = autotune.fuse(function, threads=1)
        calls = [partial(each, *tensors) for each in (theirs, fused, autotune.torch.op(fused))]
        for call in calls:
            torch.testing.assert_close(torch.as_tensor(call()), theirs(*tensors))
        own, *ours = raced(calls, rounds)
        shape = " x ".join(map(str, tensors[0].shape))
        for kind, times in zip(("kernel", "operator"), ours, strict=True):
            yield compared(f"{function.__name__}, {shape}, {kind}", 1, f"`{peer}`", own, times)


def lines(options: argparse.Namespace) -> Iterator[str]:
    yield opening("Half floats, and calls with tensors", "halves")
    yield head("call", "threads", "against", "its µs", "our µs", "speed")
    for size in options.sizes:
        yield from products(size, options.threads, options.rounds)
    yield from small_calls(options.rounds)
    yield NOTES.format(rounds=options.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=positive, nargs="*", default=[4096, 8192])
    parser.add_argument("--threads", type=positive, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=positive, default=11)
    add_out(parser)
    options = parser.parse_args()
    with scratch_folder():
        publish(lines(options), options.out)


if __name__ == "__main__":
    main()
