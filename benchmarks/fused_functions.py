"""Twelve functions of several stages, fused, against plain NumPy: untuned, and after tuning.

`python -m benchmarks.fused_functions --seconds 20 --out FILE` takes about five minutes, and with
`--seconds 0` it only times the defaults. It starts from an empty log and an empty code cache.
"""

import argparse
import os
import random
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import autotune
from autotune.measure.library_benchmark import warm_blas
from benchmarks.options import positive
from benchmarks.page import add_out, opening, publish
from benchmarks.paired import environment, speedup
from benchmarks.peers import Setup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import figure, head, row

ROUND_SECONDS = 0.01
SETTLE_SECONDS = 0.1  # for the last contender's threads to stop spinning


def chain(a, b, c, d):
    return a @ b @ c @ d


def sandwich(a, p, q):
    return a @ p @ a.T + q


def low_rank_update(x, w, down, up):
    return x @ w + 0.5 * ((x @ down) @ up)


def perceptron(x, w1, b1, w2, b2, w3, b3):
    h = np.maximum(x @ w1 + b1, 0)
    h = np.maximum(h @ w2 + b2, 0)
    return h @ w3 + b3


def gated_block(x, gain, gate, up, down):
    h = x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5) * gain
    g = h @ gate
    return x + (g / (1 + np.exp(-g)) * (h @ up)) @ down


def normal_equations(x, y):
    return x.T @ x, x.T @ y


def ridge_gradient(x, y, w):
    return x.T @ (x @ w - y) + 0.1 * w


def smoothing(u):
    for _ in range(8):
        u = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def corners(image):
    def box(a):
        rows = a[:-2] + a[1:-1] + a[2:]
        return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]

    dx, dy = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
    xx, xy, yy = box(dx * dx), box(dx * dy), box(dy * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def layers(rows, *widths):
    weights = [[(m, n), (n,)] for m, n in pairwise(widths)]
    return [(rows, widths[0]), *[shape for pair in weights for shape in pair]]


CASES = {
    "chain": (chain, "float64", [(900, 900)] * 4),
    "small_chain": (chain, "float32", [(200, 300), (300, 150), (150, 400), (400, 250)]),
    "sandwich": (sandwich, "float64", [(500, 500)] * 3),
    "low_rank_update": (
        low_rank_update,
        "float32",
        [(256, 1024), (1024, 1024), (1024, 16), (16, 1024)],
    ),
    "perceptron_8": (perceptron, "float32", layers(8, 784, 1024, 512, 10)),
    "perceptron_1024": (perceptron, "float32", layers(1024, 784, 1024, 512, 10)),
    "narrow_perceptron": (perceptron, "float32", layers(20_000, 32, 128, 128, 16)),
    "gated_block": (
        gated_block,
        "float32",
        [(128, 512), (512,), (512, 1376), (512, 1376), (1376, 512)],
    ),
    "normal_equations": (normal_equations, "float64", [(20_000, 200), (20_000,)]),
    "ridge_gradient": (ridge_gradient, "float32", [(4000, 500), (4000, 64), (500, 64)]),
    "smoothing": (smoothing, "float32", [(1500, 1500)]),
    "corners": (corners, "float32", [(1080, 1920)]),
}


def arguments_of(name):
    _, dtype, shapes = CASES[name]
    rng = np.random.default_rng(0)
    return [(rng.standard_normal(shape, dtype) / shape[0] ** 0.5) for shape in shapes]


def time_paired(calls, rounds, threads):
    """Each one's seconds a call, in each round, once its results are known to be NumPy's."""
    expected, counts = calls["NumPy"](), {}
    for name, call in calls.items():
        results = call()
        for got, wanted in zip(
            *[r if isinstance(r, tuple) else [r] for r in (results, expected)], strict=True
        ):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4 * abs(wanted).max())
        start = time.perf_counter()
        call()
        counts[name] = max(1, round(ROUND_SECONDS / (time.perf_counter() - start)))
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name in random.sample(list(calls), len(calls)):
            time.sleep(SETTLE_SECONDS * (threads > 1))
            start = time.perf_counter()
            for _ in range(counts[name]):
                calls[name]()
            times[name].append((time.perf_counter() - start) / counts[name])
    return times


def compare(flags, folder):
    command = f"fused_functions --seconds {flags.seconds:g} --threads {flags.threads}"
    yield opening(
        "Functions of several stages against NumPy", command + " --no-blas" * flags.no_blas
    )
    yield head(
        "function", "NumPy, ms", "first call, s", "untuned over NumPy", "tuned over NumPy", "trials"
    )
    ratios = {"untuned": [], "tuned": []}
    warm_blas()
    for name in flags.cases or CASES:
        function, arguments = CASES[name][0], arguments_of(name)
        fuse = partial(autotune.fuse, function, threads=flags.threads)
        versions, start = (
            {"NumPy": function, "untuned": fuse(db=folder / "empty.db")},
            time.perf_counter(),
        )
        versions["untuned"](*arguments)
        first_s, trials = time.perf_counter() - start, "-"
        if flags.seconds:
            versions["tuned"] = fuse(db=folder / f"{name}.db")
            trials = versions["tuned"].tune(*arguments, seconds=flags.seconds, seed=0).trials
        calls = {key: partial(each, *arguments) for key, each in versions.items()}
        times = time_paired(calls, flags.rounds, flags.threads)
        for key in times.keys() & ratios.keys():
            ratios[key].append(speedup(times[key], times["NumPy"]))
        cells = [figure(each[-1] if each else None, "{:.2f}") for each in ratios.values()]
        yield row(name, f"{1e3 * median(times['NumPy']):.2f}", f"{first_s:.2f}", *cells, trials)
    for label, summary in (("least", min), ("geometric mean", geometric_mean)):
        cells = [figure(summary(each) if each else None, "**{:.2f}**") for each in ratios.values()]
        yield row(label, "", "", *cells, "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="NAME", help=f"of {', '.join(CASES)}")
    parser.add_argument("--seconds", type=float, default=20, help="of tuning for each; 0 for none")
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--rounds", type=positive, default=11)
    parser.add_argument("--no-blas", action="store_true", help="let no product go to BLAS")
    add_out(parser)
    flags = parser.parse_args()
    if unknown := set(flags.cases) - set(CASES):
        parser.error(f"there is no function {', '.join(sorted(unknown))}")
    variables = environment("numpy", Setup(flags.threads, Path(), Path()))
    if variables.items() - os.environ.items():  # malloc and BLAS read them as the process starts
        os.execve(sys.executable, sys.orig_argv, variables)
    with scratch_folder() as folder:
        os.environ["AUTOTUNE_LIBRARY"] = "0" if flags.no_blas else "1"
        publish(compare(flags, folder), flags.out)


if __name__ == "__main__":
    main()
