"""Five NumPy functions, fused and tuned, against themselves and numexpr.

`python -m benchmarks.numpy_functions --db LOG` prints a table. Tuning continues from the log, so
give a new one to measure a first run.
"""

import argparse
import os
import random
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numexpr
import numpy as np
from scipy.special import ndtr

import autotune
from benchmarks.paired import ROUNDS, environment, speedup
from benchmarks.peers import Setup
from benchmarks.tables import figure, table
from benchmarks.worker import Worker

SETTLE_SECONDS = 0.1  # for the last contender's threads to stop spinning


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, bias, eps=1e-5):
    mean, variance = x.mean(axis=-1, keepdims=True), x.var(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + eps) * gain + bias


def dense(x, w, b):
    return np.maximum(x @ w + b, 0)


def distances(a, b):
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=-1))


def call_price(spot, strike, years, rate, volatility):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    return spot * ndtr(d1) - strike * np.exp(-rate * years) * ndtr(d1 - spread)


# numexpr's reductions run on one thread and cannot feed an expression, and it has no product and
# no erf. So NumPy and SciPy do those parts, and numexpr the rest.
def softmax_numexpr(x):
    e = numexpr.evaluate("exp(x - top)", {"x": x, "top": x.max(axis=-1, keepdims=True)})
    return numexpr.evaluate("e / total", {"e": e, "total": e.sum(axis=-1, keepdims=True)}, out=e)


def layer_norm_numexpr(x, gain, bias, eps=1e-5):
    names = {"x": x, "gain": gain, "bias": bias, "mean": x.mean(axis=-1, keepdims=True)}
    variance = numexpr.evaluate("(x - mean) ** 2", names).mean(axis=-1, keepdims=True)
    names["spread"] = np.sqrt(variance + eps)
    return numexpr.evaluate("(x - mean) / spread * gain + bias", names)


def dense_numexpr(x, w, b):
    return numexpr.evaluate("where(y + b < 0, 0, y + b)", {"y": x @ w, "b": b})


def distances_numexpr(a, b):
    squares = numexpr.evaluate("(a - b) ** 2", {"a": a[:, None, :], "b": b[None, :, :]})
    return np.sqrt(squares.sum(axis=-1))


def call_price_numexpr(spot, strike, years, rate, volatility):
    names = {"s": spot, "k": strike, "t": years, "r": rate, "v": volatility}
    names["d1"] = numexpr.evaluate("(log(s / k) + (r + 0.5 * v**2) * t) / (v * sqrt(t))", names)
    names |= {"p1": ndtr(names["d1"]), "p2": ndtr(numexpr.evaluate("d1 - v * sqrt(t)", names))}
    return numexpr.evaluate("s * p1 - k * exp(-r * t) * p2", names)


def cases() -> list[tuple[Callable, Callable, tuple]]:
    rng = np.random.default_rng(0)
    normal = partial(rng.standard_normal, dtype=np.float32)
    options = [rng.uniform(low, high, 1_000_000) for low, high in ((50, 150), (50, 150), (0.1, 3))]
    return [
        (softmax, softmax_numexpr, (normal((1024, 1024)),)),
        (layer_norm, layer_norm_numexpr, (normal((1024, 768)), normal(768), normal(768))),
        (dense, dense_numexpr, (normal((256, 512)), normal((512, 512)), normal(512))),
        (distances, distances_numexpr, (normal((512, 32)), normal((512, 32)))),
        (call_price, call_price_numexpr, (*options, 0.03, 0.25)),
    ]


def time_paired(calls: dict[str, Callable], setup: Setup) -> dict[str, list[float]]:
    expected = calls["NumPy"]()
    for call in calls.values():
        np.testing.assert_allclose(call(), expected, rtol=1e-4, atol=1e-5 * abs(expected).max())
        assert call().dtype == expected.dtype
    worker = Worker("functions", setup)
    worker.calls = dict(enumerate(calls.values()))
    times = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for index, name in random.sample(list(enumerate(calls)), len(calls)):
            time.sleep(SETTLE_SECONDS * (setup.threads > 1))
            times[name].append(worker.time(index))
    return times


def compare(setup: Setup, seconds: float | None) -> None:
    rows, ratios = [], {"NumPy": [], "numexpr": [], "untuned": []}
    for function, with_numexpr, arguments in cases():
        fused = autotune.fuse(db=setup.db, threads=setup.threads)(function)
        untuned = autotune.fuse(db=setup.db.with_suffix(".empty"), threads=setup.threads)(function)
        trials = fused.tune(*arguments, seconds=seconds, seed=0).trials if seconds != 0 else 0
        versions = {"tuned": fused, "untuned": untuned, "NumPy": function, "numexpr": with_numexpr}
        times = time_paired(
            {name: partial(each, *arguments) for name, each in versions.items()}, setup
        )
        for peer in ("NumPy", "numexpr"):
            ratios[peer].append(speedup(times["tuned"], times[peer]))
        ratios["untuned"].append(speedup(times["untuned"], times["NumPy"]))
        arrays = [each for each in arguments if isinstance(each, np.ndarray)]
        shapes = ", ".join("x".join(map(str, array.shape)) for array in arrays[:2])
        cells = [figure(1e6 * median(each), "{:,.0f}") for each in times.values()]
        cells += [figure(each[-1], "{:.2f}") for each in ratios.values()]
        rows.append([function.__name__, f"{arrays[0].dtype} {shapes}", *cells, str(trials)])
    means = [f"**{geometric_mean(each):.2f}**" for each in ratios.values()]
    rows.append(["geometric mean", *[""] * 5, *means, ""])
    over = ["over NumPy", "over numexpr", "untuned over NumPy"]
    print(table(["function", "arguments", *versions, *over, "trials"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", type=Path, required=True, help="the tuning log")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, help="of tuning for each function; 0 for none")
    flags = parser.parse_args()
    setup = Setup(flags.threads, flags.db.parent, flags.db)
    variables = environment("numpy", setup) | {"NUMEXPR_NUM_THREADS": str(flags.threads)}
    if variables.items() - os.environ.items():  # malloc and BLAS read them as the process starts
        os.execve(sys.executable, sys.orig_argv, variables)
    compare(setup, flags.seconds)
