"""Untuned products of few rows with weights from beyond the caches, as in a model.

    python -m benchmarks.constant_weights --out results/constant_weights.md

Each round takes one function through enough layers to outgrow the last cache. The limit of a row
is the longer of the times that the machine needs for its arithmetic and for reading its weights.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import autotune
from autotune.compiler.target import host_cpu
from autotune.measure.probes import bandwidth, peak
from benchmarks.options import positive
from benchmarks.page import add_out, opening, publish
from benchmarks.paired import speedup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import head, row

SHAPES = ("384x384", "384x1536", "1536x384", "3072x768")  # terms by columns


def dense(x: Any, w: Any, b: Any) -> Any:
    return x @ w + b


def transposed(x: Any, w: Any, b: Any) -> Any:
    return x @ w.T + b


def seconds(function: Callable[..., Any], x: Any, layers: Sequence[Any]) -> float:
    start = time.perf_counter()
    for w, b in layers:
        function(x, w, b)
    return (time.perf_counter() - start) / len(layers)


def rows_for(shape: str, plain: Callable[..., Any], options: argparse.Namespace) -> Iterator[str]:
    terms, columns = map(int, shape.split("x"))
    rng, threads = np.random.default_rng(0), options.threads
    w = rng.random((terms, columns) if plain is dense else (columns, terms), np.float32)
    count = -(-(options.megabytes << 20) // w.nbytes)
    layers = [(w.copy(), w[0, :1].repeat(columns)) for _ in range(count)]
    constants = autotune.constant(layers)
    ours, unpacked = (autotune.fuse(plain, threads=threads, dynamic=True) for _ in range(2))
    rate, flow = 2 * peak("multiply-add", "float32", threads), options.bandwidth
    for rows in options.rows:
        x = rng.random((rows, terms), np.float32)
        np.testing.assert_allclose(ours(x, *constants[0]), plain(x, *layers[0]), rtol=1e-4)
        runs = [(ours, constants), (plain, layers)] + [(unpacked, layers)] * options.unpacked
        rounds = [[seconds(f, x, each) for f, each in runs] for _ in range(1 + options.rounds)]
        own, *others = zip(*rounds[1:], strict=True)
        limit = max(2 * rows * w.size / rate, w.nbytes / flow)
        form, time_s = "x @ w" if plain is dense else "x @ w.T", median(own)
        figures = [f"{speedup(own, each):.2f}x" for each in others]
        share = f"{limit / time_s:.0%}"
        yield row(f"`{form}`", shape, rows, f"{time_s * 1e6:.1f}", share, *figures)


def lines(options: argparse.Namespace) -> Iterator[str]:
    yield opening("Constant weights, untuned", f"constant_weights --threads {options.threads}")
    columns = ["product", "terms x columns", "rows", "µs", "of the limit", "over NumPy"]
    yield head(*columns, *["over plain arrays"] * options.unpacked)
    for shape in options.shapes:
        for plain in (dense, transposed):
            yield from rows_for(shape, plain, options)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES)
    parser.add_argument("--rows", nargs="+", type=positive, default=[1, 8, 20, 60])
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--rounds", type=positive, default=7)
    parser.add_argument("--megabytes", type=positive, default=max(64, 3 * host_cpu().l3 >> 20))
    parser.add_argument("--unpacked", action="store_true", help="time plain arrays too")
    add_out(parser)
    options = parser.parse_args(arguments)
    options.bandwidth = bandwidth(((1, 0), (4, 0)), options.megabytes << 20, options.threads)
    with scratch_folder(), threadpool_limits(options.threads):
        publish(lines(options), options.out)


if __name__ == "__main__":
    main()
