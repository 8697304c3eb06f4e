"""Compares the strategies on the recordings, and writes a table and a plot."""

import argparse
import time
from collections.abc import Mapping
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from autotune.search.strategies import BayesianSearch, RandomSearch
from autotune.system.resources import usable_cores
from benchmarks.cases import ROOT, Array
from benchmarks.search.evolution import Evolution
from benchmarks.search.recorded_pool import Landscape
from benchmarks.search.recording import FOLDER, Recording
from benchmarks.search.replay import Contender, Curve, replay
from benchmarks.tables import table

TRIALS = (25, 50, 100, 200)
SHARES = (0.25, 0.5, 0.75, 1.0)  # of the time that random search takes for all of its trials

Curves = Mapping[str, list[Curve]]  # by workload, one for each seed
SETTINGS = {"As shipped": True, "Without the default and the prior": False}
COLOURS = {"bayes": "tab:blue", "evolution": "tab:orange", "random": "tab:gray"}


def mean(speeds: Array) -> Array:
    """Geometric, over workloads and seeds."""
    return np.exp(np.log(speeds).mean(axis=(0, 1)))


def by_trials(curves: Curves) -> Array:
    return np.array([[curve.speeds for curve in own] for own in curves.values()])


def by_time(curves: Curves, whole_s: Mapping[str, float], shares: Array) -> Array:
    def at(curve: Curve, seconds: Array) -> Array:
        done = np.searchsorted(curve.seconds, seconds, side="right")
        return np.array(curve.speeds)[np.maximum(done, 1) - 1]

    return np.array([[at(c, shares * whole_s[name]) for c in own] for name, own in curves.items()])


def section(results: Mapping[str, Curves], whole_s: Mapping[str, float]) -> str:
    header = [
        "strategy",
        *[f"{n} trials" for n in TRIALS],
        *[f"{s:.0%} of the time" for s in SHARES],
    ]
    means, each = [], []
    for name, curves in results.items():
        timed = mean(by_time(curves, whole_s, np.array(SHARES)))
        counted = mean(by_trials(curves))[[n - 1 for n in TRIALS]]
        means.append([name, *[f"{speed:.4f}" for speed in (*counted, *timed)]])
        apart = np.exp(np.log(by_trials(curves)).mean(axis=1))
        each.append([name, *[f"{own[49]:.3f}, {own[199]:.3f}" for own in apart]])
    return f"{table(header, means)}\n\n{table(['at 50 and 200 trials', *whole_s], each)}"


def plot(
    results: Mapping[str, Mapping[str, Curves]], whole_s: Mapping[str, float], path: Path
) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 6), layout="constrained")
    shares = np.linspace(0.04, 1, 200)
    for (left, right), (title, own) in zip(
        figure.subplots(2, 2, sharey="row"), results.items(), strict=True
    ):
        for name, curves in own.items():
            left.plot(range(8, 201), mean(by_trials(curves))[7:], label=name, color=COLOURS[name])
            right.plot(shares * 100, mean(by_time(curves, whole_s, shares)), color=COLOURS[name])
        left.set(title=title, xlabel="trials", ylabel="share of the best recorded speed")
        right.set(title=title, xlabel="wall time, % of what 200 random trials take")
        left.legend(loc="lower right")
    figure.savefig(path, dpi=80)


def replays(path: Path, guided: bool, seeds: int, import_s: float) -> dict[str, list[Curve]]:
    landscape = Landscape(Recording.read(path))
    contenders = {
        "bayes": Contender(BayesianSearch, guided, import_s),
        "evolution": Contender(Evolution, guided),
        "random": Contender(RandomSearch, guided),
    }
    return {
        name: [replay(landscape, contender, TRIALS[-1], seed) for seed in range(seeds)]
        for name, contender in contenders.items()
    }


def main(seeds: int, out: Path) -> None:
    paths = {path.name.split(".")[0]: path for path in sorted(FOLDER.glob("*.json.gz"))}
    landscapes = {name: Landscape(Recording.read(path)) for name, path in paths.items()}
    start = time.process_time()
    import_module("autotune.search.surrogate")
    # The import takes one core while the others go on compiling.
    workers = min(each.recording.workers for each in landscapes.values())
    import_s = (time.process_time() - start) / workers

    tasks = list(product(SETTINGS, paths))
    found = Parallel(usable_cores())(
        delayed(replays)(paths[w], SETTINGS[s], seeds, import_s) for s, w in tasks
    )
    curves = dict(zip(tasks, found, strict=True))
    results = {
        setting: {name: {w: curves[setting, w][name] for w in paths} for name in COLOURS}
        for setting in SETTINGS
    }
    whole_s = {name: TRIALS[-1] * own.recording.trial_s for name, own in landscapes.items()}
    parts = [INTRODUCTION.format(seeds=seeds, import_s=import_s), recordings(landscapes)]
    parts += [f"## {title}\n\n{section(own, whole_s)}" for title, own in results.items()]
    out.with_suffix(".md").write_text("\n\n".join([*parts, f"![Curves]({out.name}.png)"]) + "\n")
    plot(results, whole_s, out.with_suffix(".png"))


def recordings(landscapes: Mapping[str, Landscape]) -> str:
    header = ["workload", "sizes", "machine", "schedules", "default", "median", "ms a trial"]
    rows = []
    for name, own in landscapes.items():
        recording, schedules = own.recording, own.recording.schedules
        sizes = " ".join(f"{size}={value}" for size, value in recording.sizes.items())
        median = np.median([each.time for each in schedules if each.time])
        speeds = [f"{own.best / time:.3f}" for time in (schedules[0].time, median)]
        rows.append(
            [
                name,
                sizes,
                recording.machine,
                str(len(schedules)),
                *speeds,
                f"{1e3 * recording.trial_s:.0f}",
            ]
        )
    return table(header, rows)


INTRODUCTION = """# The strategies on recorded timings

Each figure is the best speed found, as a share of the recording's best: a geometric mean over the
workloads and {seeds} seeds. A strategy sees each trial's quick time. It is scored on the best that
it tried, as if its final never erred, by a long race of each recording's 160 leaders. The model's
constants were chosen on these same recordings.

*The time* is what 200 random trials take on two cores. Wall time counts the recorded cost of each
trial and each analysis, the strategy's measured time, and {import_s:.1f} s for `bayes` to import
its model. As shipped, every strategy starts with the default and the spaces' first points."""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "replay")
    main(**vars(parser.parse_args()))
