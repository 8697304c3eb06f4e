"""Times random schedules of a workload for the replay. Run it again to add more."""

import argparse
import random
import time
from math import ceil
from pathlib import Path
from statistics import median

from autotune.compiler.target import host_cpu, machine_key
from autotune.measure.measurer import Measurer
from autotune.measure.outcome import Failure
from autotune.measure.timer import steady_times
from autotune.measure.worker_pool import WorkerPool
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.search.pool import Candidate, Pool
from autotune.search.written import parsed_spaces
from benchmarks.search.jobs import config_job
from benchmarks.search.recording import FOLDER, Recording, Timed
from space.ir.program import Workload
from space.rules.spaces import generate_spaces

# Calls of under a millisecond, so that compiling is all that limits a recording's size.
WORKLOADS = {
    "gemm": {"M": 48, "N": 384, "K": 512},
    "softmax": {"M": 384, "N": 200},
    "attention": {"H": 2, "T": 64, "D": 64},
    "blur": {"H": 240, "W": 1024},
    "transpose": {"M": 512, "N": 640},
}
PROGRAMS = {path.stem: path for path in Path(__file__).parent.glob("programs/*.toml")}
BATCH = 24
LEADERS_SHARE, MOST_LEADERS = 0.15, 160
REMEASURE_SHARE = 0.1


def workload_of(name: str) -> Workload:
    if name in WORKLOADS:
        return config_job(name, WORKLOADS[name], 1, db=Path()).workload
    file = read_kernel_file(PROGRAMS[name])
    return row_major_workload(file.definition, file.sizes[0], 1)


def record(name: str, seconds: float, most: int) -> Recording:
    end = time.monotonic() + (1 - REMEASURE_SHARE) * seconds
    path, cpu, workload = FOLDER / f"{name}.json.gz", host_cpu(), workload_of(name)
    sizes = dict(workload.sizes)
    with WorkerPool(workload, cpu) as worker_pool:
        fresh = Recording(sizes, machine_key(cpu), worker_pool.size, generate_spaces(workload, cpu))
        recording = Recording.read(path) if path.exists() else fresh
        pool = Pool(parsed_spaces(recording.spaces), worker_pool.analyse, True, random.Random())
        default, *_ = pool.add(pool.first_draws())
        pool.claim(dict.fromkeys(timed.schedule for timed in recording.schedules))
        measurer = Measurer(worker_pool)
        [(_, unit_s)] = measurer.measure([default.schedule])
        added: list[Timed] = []
        while time.monotonic() < end and len(recording.schedules + added) < most:
            added += _batch(pool, measurer, recording, unit_s)
        _remeasure_leaders(
            added, default.schedule, measurer, worker_pool, REMEASURE_SHARE * seconds
        )
    recording.schedules += added
    recording.save(path)
    return recording


def _batch(pool: Pool, measurer: Measurer, recording: Recording, unit_s: float) -> list[Timed]:
    start = time.monotonic()
    pool.top_up(BATCH)
    batch, drawn = pool.take(pool.waiting), time.monotonic()
    outcomes = dict(measurer.measure([each.schedule for each in batch]))
    recording.drawing_s += drawn - start
    recording.measuring_s += time.monotonic() - drawn
    ratios = {text: s / unit_s for text, s in outcomes.items() if not isinstance(s, Failure)}
    return [_timed(each, ratios.get(each.schedule)) for each in batch]


def _remeasure_leaders(
    added: list[Timed], default: str, measurer: Measurer, worker_pool: WorkerPool, seconds: float
) -> None:
    """The best of thousands of quick times is mostly luck."""
    passed = sorted([timed for timed in added if timed.seen], key=lambda timed: timed.seen)
    leaders = passed[: min(MOST_LEADERS, ceil(LEADERS_SHARE * len(passed)))]
    codes = [measurer.codes[default]] + [measurer.codes[timed.schedule] for timed in leaders]
    rounds = worker_pool.workers_for("alone")[0].benchmark(codes, seconds, False, seconds + 60)
    default_s, *times = steady_times(rounds)
    for timed, time_s in zip(passed, times, strict=False):
        timed.time = round(time_s / default_s, 4)
    if others := passed[len(leaders) :]:
        luck = median(timed.time / timed.seen for timed in leaders)
        for timed in others:
            timed.time = round(timed.seen * luck, 4)


def _timed(candidate: Candidate, ratio: float | None) -> Timed:
    analysis, rounded = candidate.analysis, ratio and round(ratio, 4)
    features = tuple(round(feature, 2) for feature in analysis.features)
    return Timed(
        *candidate.draw,
        candidate.schedule,
        features,
        round(analysis.cost, 3),
        analysis.parallel,
        rounded,
        rounded,
        round(analysis.correction, 3),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*WORKLOADS, *PROGRAMS])
    parser.add_argument("--seconds", type=float, default=300, help="for each workload")
    parser.add_argument("--most", type=int, default=2000, help="schedules in a recording")
    options = parser.parse_args()
    for name in options.names:
        recorded = record(name, options.seconds, options.most)
        print(f"{name}: {len(recorded.schedules)} schedules")
