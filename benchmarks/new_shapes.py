"""What ever new shapes cost: `python -m benchmarks.new_shapes` writes results/new_shapes.md."""

import argparse
import random
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import numpy as np

import autotune
from benchmarks.cases import CONFIGS, ROOT
from benchmarks.page import add_out, opening, publish
from benchmarks.scratch import scratch_folder
from benchmarks.tables import table

Shapes = Callable[..., Sequence[tuple[int, ...]]]
TEXT = """{opening}
The log and the code cache start empty.
Each kernel is called with {count} random shapes, in which three sizes (two for the filters) vary
from 20 to 500. Every result is compared with NumPy's.

{compiles}

Then, on one thread and at sizes from 17 to 24, where the call itself is short: the first call with
a shape that the kernel has never seen, and the next call with the same arrays. Both come after a
call of a twin of the kernel, which brings the arrays into the cache. Times are medians.

{costs}
"""


def scores(q: Any, k: Any) -> Any:
    s = q @ k.T / np.sqrt(q.shape[1])
    e = np.exp(s - s.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def sharpen(image: Any) -> Any:
    h, w = image.shape
    out = np.empty((h, w), np.float32)
    for y in range(h):
        for x in range(w):
            out[y, x] = 3 * image[y, x] - image[max(y - 1, 0), x] - image[y, min(x + 1, w - 1)]
    return out


def sharpened(image: Any) -> Any:
    padded = np.pad(image, 1, "edge")
    return 3 * image - padded[:-2, 1:-1] - padded[1:-1, 2:]


def blurred(image: Any) -> Any:
    return np.lib.stride_tricks.sliding_window_view(image, (3, 3)).mean((2, 3))


def loaded(name: str) -> Callable[..., Any]:
    return lambda **options: autotune.load(CONFIGS / f"{name}.toml", **options)


CASES: dict[str, tuple[Callable[..., Any], Callable[..., Any], Shapes]] = {
    "product, from a file": (loaded("gemm"), np.matmul, lambda m, n, k: [(m, k), (k, n)]),
    "attention scores, `fuse`": (
        lambda **options: autotune.fuse(scores, **options),
        scores,
        lambda m, n, d: [(m, d), (n, d)],
    ),
    "blur, from a file": (loaded("blur"), blurred, lambda h, w, _: [(h, w)]),
    "sharpen, `kernel`": (
        lambda **options: autotune.kernel(sharpen, **options),
        sharpened,
        lambda h, w, _: [(h, w)],
    ),
}


def drawn(shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    return [np.random.default_rng(shape).random(shape, np.float32) for shape in shapes]


def compiles(name: str, count: int) -> list[object]:
    make, reference, shapes = CASES[name]
    kernel, rng = make(), random.Random(0)
    with autotune.profile() as profile:
        for _ in range(count):
            inputs = drawn(shapes(*[rng.randint(20, 500) for _ in range(3)]))
            np.testing.assert_allclose(kernel(*inputs), reference(*inputs), 1e-4, 1e-5)
    count = sum(row["compile_s"] > 0 for row in profile.rows)
    return [name, count, f"{profile.compile_s:.1f}"]


def costs(name: str) -> list[object]:
    make, _, shapes = CASES[name]
    kernel, twin = make(threads=1, dynamic=True), make(threads=1, dynamic=True)
    small = range(17, 25)
    every = {tuple(shapes(a, b, c)): None for a in small for b in small for c in small}
    times = []
    for inputs in map(drawn, every):
        twin(*inputs)
        times.append([nanoseconds(kernel, inputs) for _ in range(2)])
    first, again = (median(column) for column in zip(*times[1:], strict=True))
    added = median(new - old for new, old in times[1:])
    return [name, *[f"{each / 1000:.2f}" for each in (first, again, added)]]


def nanoseconds(kernel: Callable[..., Any], inputs: Sequence[Any]) -> int:
    start = time.perf_counter_ns()
    kernel(*inputs)
    return time.perf_counter_ns() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=200)
    add_out(parser, ROOT / "results" / "new_shapes.md")
    options = parser.parse_args()
    counts = [compiles(name, options.shapes) for name in CASES]
    text = TEXT.format(
        opening=opening("Ever new shapes", "new_shapes"),
        count=options.shapes,
        compiles=table(["kernel", "compiles", "their seconds"], counts),
        costs=table(["kernel", "new shape, µs", "again, µs", "added, µs"], map(costs, CASES)),
    )
    publish([text], options.out)


if __name__ == "__main__":
    with scratch_folder():
        main()
