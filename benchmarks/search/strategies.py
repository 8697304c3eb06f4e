"""Compares the strategies on the recordings, and writes a table and a plot."""

import argparse
from collections.abc import Mapping, Sequence
from math import inf
from pathlib import Path

import numpy as np

from autotune.search import forest
from autotune.search.encoding import merits
from autotune.search.history import telling
from autotune.search.other_kernels import KERNELS, MOST_TRIALS
from autotune.search.pool import Candidate, Draw, Times
from autotune.search.prior import fit_effects
from autotune.search.strategies import BayesianSearch, RandomSearch
from autotune.search.surrogate import Surrogate
from benchmarks.cases import ROOT, Array
from benchmarks.search.evolution import Evolution
from benchmarks.search.recorded_pool import Landscape
from benchmarks.search.recording import FOLDER, HELD_OUT, Recording
from benchmarks.search.replay import Contender, Curve, replay
from benchmarks.tables import table

TRIALS = (12, 25, 50)
RANDOM_TRIALS = 200  # what the others are to match
FEWEST_SCHEDULES = 300  # a shorter recording only serves as a log of another kernel
LONG_RUN = 100
# Whether the default and the prior guide the search, and the trials that it has to match in.
SETTINGS = {"As shipped": (True, 25), "Without the default and the prior": (False, 50)}
COLOURS = {"bayes": "C0", "bayes, with a log": "C2", "evolution": "C1", "random": "C7"}

Landscapes = Mapping[str, Landscape]
Curves = Mapping[str, Mapping[str, list[Curve]]]  # by strategy and workload, one for each seed


def replays(landscapes: Landscapes, logs: Mapping[str, Times], guided: bool, seeds: int) -> Curves:
    curves = {strategy: {} for strategy in COLOURS}
    for name, landscape in landscapes.items():
        effects = fit_effects([times for other, times in logs.items() if other != name][:KERNELS])
        contenders = [
            (Contender(BayesianSearch, guided), TRIALS[-1]),
            (Contender(BayesianSearch, guided, effects), TRIALS[-1]),
            (Contender(Evolution, guided), TRIALS[-1]),
            (Contender(RandomSearch, guided), RANDOM_TRIALS),
        ]
        for own, (contender, trials) in zip(curves.values(), contenders, strict=True):
            own[name] = [replay(landscape, contender, trials, seed) for seed in range(seeds)]
    return curves


def logged(landscape: Landscape, guided: bool) -> Times:
    """What a later run reads of a search in the log."""
    times = replay(landscape, Contender(BayesianSearch, guided), TRIALS[-1], seed=0).times
    passed = sorted([each for each in times if times[each] < inf], key=times.__getitem__)
    return {each: times[each] for each in telling(passed, MOST_TRIALS)}


def log_speeds(curves: Mapping[str, list[Curve]]) -> Array:
    """By workload, seed and trial."""
    return np.log([[curve.speeds for curve in own] for own in curves.values()])


def section(curves: Curves, goal: int) -> str:
    def seconds(strategy: str, name: str) -> float:
        return np.mean([curve.seconds[TRIALS[-1] - 1] for curve in curves[strategy][name]])

    def row(strategy: str) -> list[str]:
        logs = log_speeds(curves[strategy])
        means = [f"{np.exp(logs[..., trials - 1].mean()):.4f}" for trials in TRIALS]
        ratios = (logs[..., goal - 1] - bar).mean(axis=0)
        error = ratios.std() / np.sqrt(len(ratios))
        cost = np.mean([seconds(strategy, name) / seconds("random", name) for name in names])
        return [strategy, *means, f"{np.exp(ratios.mean()):.4f} ± {error:.4f}", f"{cost:.2f}"]

    names, bar = [*curves["random"]], log_speeds(curves["random"])[..., -1]
    header = ["strategy", *[f"{trials} trials" for trials in TRIALS]]
    header += [f"{goal} trials / random's {RANDOM_TRIALS}", "time a trial"]
    ends = {f"{s}, {goal}": log_speeds(own)[..., goal - 1] for s, own in curves.items()}
    each = [
        [label, *[f"{speed:.3f}" for speed in np.exp([*logs.mean(axis=1), logs.mean()])]]
        for label, logs in (ends | {f"random, {RANDOM_TRIALS}": bar}).items()
    ]
    return (
        f"{table(header, map(row, curves))}\n\n{table(['strategy, trials', *names, 'all'], each)}"
    )


def forecasts(landscapes: Landscapes, seeds: int) -> str:
    """How well the model foretells the schedules that a long run has not tried."""

    def correlations(landscape: Landscape, seed: int) -> list[float]:
        times = replay(landscape, Contender(BayesianSearch), LONG_RUN, seed).times
        tried, analyses = {each.schedule for each in times}, landscape.analyses[True]
        rest = [timed for timed in landscape.recording.schedules if timed.schedule not in tried]
        waiting = [
            Candidate(t.schedule, analyses[t.schedule], Draw(t.space, t.point)) for t in rest
        ]
        true = merits(np.array([timed.time or inf for timed in rest]))
        beliefs = [Surrogate(times, {}, waiting, None, f).merits for f in (None, forest.predict)]
        return [np.corrcoef(true, [own[each.draw] for each in waiting])[0, 1] for own in beliefs]

    found = [[correlations(own, seed) for seed in range(seeds)] for own in landscapes.values()]
    rows = zip(("Gaussian process", "with the forest"), np.mean(found, axis=1).T, strict=True)
    return table(["model", *landscapes], [[name, *map("{:.2f}".format, own)] for name, own in rows])


def recordings(landscapes: Landscapes) -> str:
    def row(name: str, landscape: Landscape) -> Sequence[object]:
        recording, schedules = landscape.recording, landscape.recording.schedules
        use = "choosing" if len(schedules) >= FEWEST_SCHEDULES else "choosing; not replayed"
        median = np.median([each.time for each in schedules if each.time])
        return [
            name,
            "held out" if name in HELD_OUT else use,
            " ".join(f"{size}={value}" for size, value in recording.sizes.items()),
            recording.machine,
            f"{sum(space.size for space in landscape.spaces.values()):,}",
            len(schedules),
            *[f"{landscape.best / time:.3f}" for time in (schedules[0].time, median)],
            f"{1e3 * recording.trial_s:.0f}",
        ]

    header = "workload, use, sizes, machine, points, recorded, default, median, ms a trial"
    return table(header.split(", "), [row(*each) for each in landscapes.items()])


def plot(results: Mapping[tuple[str, str], Curves], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 7), layout="constrained")
    for axes, (titles, curves) in zip(figure.subplots(2, 2).flat, results.items(), strict=True):
        speeds = {s: np.exp(log_speeds(own).mean(axis=(0, 1))) for s, own in curves.items()}
        for strategy, own in speeds.items():
            shown = range(8, TRIALS[-1] + 1)
            axes.plot(shown, own[7 : TRIALS[-1]], label=strategy, color=COLOURS[strategy])
        label = f"random, {RANDOM_TRIALS} trials"
        axes.axhline(speeds["random"][-1], label=label, color=COLOURS["random"], linestyle="--")
        axes.set(title="\n".join(titles), xlabel="trials", ylabel="share of the best speed")
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=80)


def main(seeds: int, out: Path) -> None:
    paths = sorted(FOLDER.glob("*.json.gz"))
    landscapes = {path.name.split(".")[0]: Landscape(Recording.read(path)) for path in paths}
    held_out = {name: landscapes[name] for name in HELD_OUT}
    others = {name: own for name, own in landscapes.items() if name not in HELD_OUT}
    replayed = {name: own for name, own in others.items() if len(own.timed) >= FEWEST_SCHEDULES}
    logs = {g: {name: logged(own, g) for name, own in others.items()} for g in (True, False)}
    groups = {"Held out": (held_out, 2 * seeds), "Used for choosing constants": (replayed, seeds)}

    results, parts = {}, [INTRODUCTION.format(seeds=seeds, twice=2 * seeds)]
    for group, (own, count) in groups.items():
        parts.append(f"## {group}")
        for setting, (guided, goal) in SETTINGS.items():
            results[group, setting] = curves = replays(own, logs[guided], guided, count)
            parts += [f"### {setting}", section(curves, goal)]
    parts += [f"![Curves]({out.with_suffix('.png').name})", FOREST]
    parts += [forecasts(held_out, max(1, seeds // 5)), RECORDINGS, recordings(landscapes)]
    out.with_suffix(".md").write_text("\n\n".join(parts) + "\n")
    plot(results, out.with_suffix(".png"))


INTRODUCTION = """# The strategies on recorded timings

From `python -m benchmarks.search.strategies`. Each figure is the best speed found, as a share of
the recording's best: a geometric mean over the workloads and {seeds} seeds ({twice} where held
out). A strategy sees each trial's quick time. It is scored on the best that it tried, as if its
re-measurement never erred. The errors are standard errors over the seeds, for these workloads.

*As shipped*, every strategy starts with the default and the spaces' first points. *Without the
default and the prior*, it has neither those nor the rules' modelled cost, but keeps the features.
*With a log*, `bayes` also reads a search of 50 trials on each of eight other kernels, none of them
held out. *Time a trial* is over random search's, and counts the analyses and the model."""

FOREST = f"""## The forest

After {LONG_RUN} trials on a held-out recording: the correlation of the foretold and the recorded
merits of its other schedules."""

RECORDINGS = """## The recordings

Each holds the spaces' first points and uniform draws, on one thread. Its leaders were timed again
in a longer paired benchmark. Those that are not of `znver1` were recorded on a Zen 5 with two
cores, while other work ran at lower priority. The held-out ones were named before they were
recorded, and first replayed once the constants were fixed. No constant of the model has changed
since."""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "replay")
    main(**vars(parser.parse_args()))
