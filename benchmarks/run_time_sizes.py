"""Code for ranges of sizes against exact code and BLAS, and the compiles that new shapes cost.

Usage: python -m benchmarks.run_time_sizes [--against CHECKOUT] [--only NAME ...] [--out FILE]

Everything runs on one thread, under default schedules.
"""

import argparse
import io
import pickle
import random
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import autotune
from autotune.runtime.jit import load_object
from benchmarks.cases import CONFIGS, ROOT, Array, Case, Operand, read_cases, select
from benchmarks.options import absolute, positive
from benchmarks.page import add_out, opening, publish
from benchmarks.scratch import scratch_folder
from benchmarks.tables import figure, table

RELEASE = "53d13aa"
ROUNDS, BLOCK_S = 7, 0.004
MOST_COMPILES = 36  # a kernel that has needed this many is not called with more shapes
# Each with the sizes that are drawn from 20 to 500.
VARYING = {
    "product": (
        "C[m, n] = sum(A[m, k] * B[k, n] for k in range(K))",
        {"A": "float32[M, K]", "B": "float32[K, N]"},
        {"C": "float32[M, N]"},
    ),
    "attention scores": (
        "S[h, i, j] = sum(Q[h, i, d] * K[h, j, d] for d in range(64)) / 8",
        {"Q": "float32[4, M, 64]", "K": "float32[4, N, 64]"},
        {"S": "float32[4, M, N]"},
    ),
    "image filter": (
        "Y[y, x] = sum(edge(X)[y + r - 1, x + s - 1] * F[r, s]\n"
        "for r in range(3) for s in range(3))",
        {"X": "float32[M, N]", "F": "float32[3, 3]"},
        {"Y": "float32[M, N]"},
    ),
}
PAGE = """\
All is on one thread, with default schedules. Above 1x is faster.

## Against exact code

Each workload ran at {} random sizes, from half to 1.25 times those of its file. The last column is
exact code at the file's own sizes, over the same from the earlier checkout.

{}

## Random shapes from 20 to 500

{}
"""
# Run in the other checkout. Its machine code is then timed in this process.
COMPILE_THERE = """
import pickle, sys, numpy as np, autotune
from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
codes = []
for file, inputs in pickle.load(sys.stdin.buffer):
    kernel, arrays = autotune.load(file, threads=1), [np.empty(*each) for each in inputs]
    workload, schedule = kernel.workload(*arrays), kernel.plan(*arrays).schedule
    codes.append(compile_object(workload, schedule, target_cpu()))
pickle.dump(codes, sys.stdout.buffer)
"""


def speed(of: Callable[[], object], against: Callable[[], object]) -> float:
    """The median, over alternating rounds, of how many times as fast one is as the other."""
    calls = 1
    while seconds(of, calls) + seconds(against, calls) < BLOCK_S:
        calls *= 2
    return median(seconds(against, calls) / seconds(of, calls) for _ in range(ROUNDS))


def seconds(call: Callable[[], object], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return time.perf_counter() - start


def arrays(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> tuple[list[Array], Array]:
    rng = np.random.default_rng(0)
    return [each.random(rng) for each in inputs], outputs[0].empty(16)


def resized(case: Case, kernel: autotune.Kernel, rng: random.Random) -> Case:
    """With each size from half of the file's to one and a quarter of it. A size of 1 stays."""
    sizes = {k: n if n == 1 else round(n * rng.uniform(0.5, 1.25)) for k, n in case.sizes.items()}
    definition = kernel.source.definition
    inputs, outputs = (
        tuple(Operand.parse(each.name, str(each), sizes) for each in side)
        for side in (definition.inputs, definition.outputs)
    )
    return replace(case, sizes=sizes, inputs=inputs, outputs=outputs)


def against_exact(case: Case, draws: int) -> tuple[list[float], float, float]:
    """The speed at each draw of sizes, and the seconds of the first compile of either kind."""
    exact, ranged = (autotune.load(case.file, threads=1, dynamic=d) for d in (False, True))
    rng, speeds, compiles = random.Random(case.id), [], []
    for _ in range(draws):
        drawn = resized(case, exact, rng)
        inputs, out = arrays(drawn.inputs, drawn.outputs)
        compiles += [seconds(partial(kernel.plan, *inputs)) for kernel in (exact, ranged)]
        assert ranged.plan(*inputs).dynamic, f"{case.id} has no run-time size"
        expected = exact(*inputs)
        tolerance = 1e-4 * float(np.abs(expected).max())
        np.testing.assert_allclose(ranged(*inputs), expected, rtol=1e-3, atol=tolerance)
        speeds.append(speed(partial(ranged, *inputs, out=out), partial(exact, *inputs, out=out)))
    return speeds, compiles[0], compiles[1]


def against_checkout(cases: Sequence[Case], checkout: Path) -> Iterator[float]:
    """The speed of exact code, over that of the other checkout's."""
    jobs = [(str(case.file), [(each.shape, each.dtype) for each in case.inputs]) for case in cases]
    command = [sys.executable, "-c", COMPILE_THERE]
    done = subprocess.run(
        command, input=pickle.dumps(jobs), stdout=subprocess.PIPE, cwd=checkout, check=True
    )
    for case, code in zip(cases, pickle.loads(done.stdout), strict=True):
        inputs, out = arrays(case.inputs, case.outputs)
        ours = autotune.load(case.file, threads=1, dynamic=False).variant(*inputs).object_file
        new, old = (partial(load_object(each).run, [*inputs, out]) for each in (ours, code))
        yield speed(new, old)


def released(folder: Path) -> Path | None:
    """The release's sources, from the repository's history if that has them."""
    done = subprocess.run(["git", "archive", RELEASE], capture_output=True, cwd=ROOT, check=False)
    if done.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def random_shapes(name: str, count: int) -> list[object]:
    """A row of the table: a kernel that is given no option, called with shape after shape."""
    compute, inputs, outputs = VARYING[name]
    kernel = autotune.define(compute, inputs=inputs, outputs=outputs, threads=1)
    rng, shapes, speeds = random.Random(name), 0, []
    while shapes < count and len(kernel.variants()) < MOST_COMPILES:
        given, out = _operands(inputs, outputs, {size: rng.randint(20, 500) for size in "MNK"})
        kernel(*given, out=out)
        if name == "product":
            speeds.append(
                speed(partial(kernel, *given, out=out), partial(np.matmul, *given, out=out))
            )
        shapes += 1
    compiles = len(kernel.variants())
    ratios = [geometric_mean(speeds), min(speeds)] if speeds else [None, None]
    extra = f"{1e6 * new_shape_seconds(kernel, inputs, outputs):.2f}"
    return [name, shapes, compiles, extra, *[figure(ratio, "{:.2f}x") for ratio in ratios]]


def new_shape_seconds(kernel: autotune.Kernel, inputs: Any, outputs: Any) -> float:
    """A shape's first call less its second, at small sizes, where the difference can be seen."""
    known, known_out = _operands(inputs, outputs, {"M": 19, "N": 19, "K": 18})
    extras = []
    for n in range(20, 50):
        given, out = _operands(inputs, outputs, {"M": n, "N": 19, "K": 18})
        call = partial(kernel, *given, out=out)
        for array in (*given, out):
            array[...] = 1  # into the cache
        kernel(*known, out=known_out)  # and the code too
        extras.append(seconds(call) - seconds(call))
    return median(extras)


def _operands(inputs: Any, outputs: Any, sizes: dict[str, int]) -> tuple[list[Array], Array]:
    ins, outs = (
        [Operand.parse(*each, sizes) for each in side.items()] for side in (inputs, outputs)
    )
    return arrays(ins, outs)


def report(cases: Sequence[Case], checkout: Path | None, draws: int, shapes: int) -> str:
    results = [against_exact(case, draws) for case in cases]
    before = list(against_checkout(cases, checkout)) if checkout else []
    columns = [
        [geometric_mean(speeds) for speeds, _, _ in results],
        [min(speeds) for speeds, _, _ in results],
        [exact for _, exact, _ in results],
        [ranged for _, _, ranged in results],
        before,
    ]
    styles = ["{:.2f}x", "{:.2f}x", "{:.2f}", "{:.2f}", "{:.2f}x"]
    cells = [
        [style.format(value) for value in (*column, geometric_mean(column))]
        if column
        else ["not run"] * (len(cases) + 1)
        for column, style in zip(columns, styles, strict=True)
    ]
    names = [*[case.id for case in cases], "**geometric mean**"]
    heads = ["workload", "over exact", "at worst", "exact compile, s", "range's compile, s"]
    against = table([*heads, "exact over earlier"], zip(names, *cells, strict=True))
    heads = ["kernel", "shapes", "compiles", "a new shape adds, µs", "over BLAS", "at worst"]
    return PAGE.format(draws, against, table(heads, [random_shapes(n, shapes) for n in VARYING]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--against", type=absolute, help=f"a checkout; by default, {RELEASE}")
    parser.add_argument("--only", nargs="+", help="workloads")
    parser.add_argument("--draws", type=positive, default=3, help="of sizes, for each workload")
    parser.add_argument("--shapes", type=positive, default=200)
    add_out(parser, ROOT / "results" / "run_time_sizes.md")
    options = parser.parse_args()
    with scratch_folder() as folder, threadpool_limits(1):
        checkout = options.against or released(folder / "release")
        autotune.load(CONFIGS / "gelu.toml").plan(np.ones((3, 3), "f"))  # imports the compiler
        text = report(
            select(read_cases(CONFIGS), options.only), checkout, options.draws, options.shapes
        )
    publish([opening("Sizes at run time", "run_time_sizes"), text], options.out)


if __name__ == "__main__":
    main()
