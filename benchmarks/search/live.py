"""Live runs on workloads that are not recorded. Their winners then race in a fresh process."""

import argparse
from pathlib import Path

from autotune.measure.measurer import Measurer
from autotune.measure.timer import steady_times
from autotune.measure.worker_pool import WorkerPool
from autotune.search.tune import Job, Result, tune
from benchmarks.scratch import scratch_folder
from benchmarks.search.jobs import config_job
from benchmarks.tables import head, row
from space.rules.spaces import default_schedule

# The sizes, the threads, and the sizes that change for a run that starts from the first one's log.
WORKLOADS = {
    "conv_nhwc": ({"H": 28, "W": 28}, 1, {"H": 24, "W": 35}),
    "depthwise": ({}, 2, {"H": 96, "W": 130}),
    "gemm_int8": ({}, 1, {"M": 200, "N": 320}),
    "jacobi": ({"D": 48}, 1, {"H": 100, "W": 160}),
    "layernorm": ({}, 2, {"M": 400, "N": 1000}),
}
BENCHMARK_S = 1.0
FEW_TRIALS = 12


def fresh_times(job: Job, results: list[Result]) -> list[float]:
    """The default's, and then each winner's."""
    schedules = [default_schedule(job.workload, job.cpu), *(each.schedule for each in results)]
    with WorkerPool(job.workload, job.cpu, workers=1) as worker_pool:
        measurer = Measurer(worker_pool)
        list(measurer.measure(schedules))
        codes = [measurer.codes[schedule] for schedule in schedules]
        return steady_times(
            worker_pool.workers_for("alone")[0].benchmark(codes, BENCHMARK_S, False, 60)
        )


def compare(name: str, folder: Path) -> list[str]:
    sizes, threads, nearby = WORKLOADS[name]

    def job(log: str, sizes: dict[str, int], **options: object) -> Job:
        return config_job(name, sizes, threads, folder / f"{name}-{log}.db", **options)

    blind = tune(job("random", sizes, trials=200, strategy="random"))
    bayes = tune(job("bayes", sizes, trials=50))
    default_s, blind_s, bayes_s = fresh_times(job("", sizes), [blind, bayes])
    cold, warm = (tune(job(log, sizes | nearby, trials=FEW_TRIALS)) for log in ("cold", "bayes"))
    _, cold_s, warm_s = fresh_times(job("", sizes | nearby), [cold, warm])
    return [
        f"{name}, {threads}",
        f"{default_s / blind_s:.2f}x in {blind.wall_s:.0f} s",
        f"{default_s / bayes_s:.2f}x in {bayes.wall_s:.0f} s",
        f"{blind_s / bayes_s:.2f}",
        f"{blind_s / blind.time_s - 1:+.0%}, {bayes_s / bayes.time_s - 1:+.0%}",
        f"{cold_s / warm_s:.2f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help="default: all")
    names = parser.parse_args().names
    columns = ("random, 200", "bayes, 50", "bayes / random", "timed again", "transfer")
    print(head("workload, threads", *columns))
    with scratch_folder() as folder:
        for name in names:
            print(row(*compare(name, folder)), flush=True)
