"""`autotune bench`. Every contender is called from Python, on the same arrays."""

from dataclasses import replace

from threadpoolctl import threadpool_limits

from autotune.cli import output
from autotune.cli.numpy_product import numpy_product
from autotune.cli.selection import Selection
from autotune.measure.library_benchmark import warm_blas
from autotune.measure.paired_benchmark import PairedBenchmark, WrongResult
from autotune.runtime.kernel import CallableKernel
from space.errors import Error
from space.ir.program import Workload

SECONDS_EACH = 0.3


def bench_all(selection: Selection, threads: int | None, wanted: list[str], json: bool) -> None:
    workloads = selection.workloads_as_tuned(threads)
    schedules = [selection.schedules(workload, wanted) for workload in workloads]
    rows: list[output.Row] = []
    for workload, named in zip(workloads, schedules, strict=True):
        if not selection.record(workload):
            output.note(f"{selection.title(workload)} is not tuned yet. Use `autotune run`.")
        with threadpool_limits(workload.threads):
            times = _times(selection, workload, named)
        rows += [_row(selection, workload, name, time_s) for name, time_s in times.items()]
        if not json:
            output.say(selection.title(workload))
            _print_table(workload, times)
    if json:
        output.print_json(rows)


def _times(selection: Selection, workload: Workload, schedules: dict[str, str]) -> dict[str, float]:
    if selection.cpu.gpu:
        from autotune.measure.gpu_runner import time_schedules

        return time_schedules(workload, selection.cpu, schedules, SECONDS_EACH)
    benchmark, contenders = PairedBenchmark(workload), {}
    source = replace(selection.file, sizes=[dict(workload.sizes)])
    for name, schedule in schedules.items():
        record = selection.record(workload) if name == "tuned" else None
        threads = record.threads if record else workload.threads
        kernel = CallableKernel(source, selection.db, threads, selection.cpu.name, schedule)
        contenders[name] = benchmark.calling(kernel)
    if product := numpy_product(workload.program, benchmark.arrays):
        warm_blas()
        contenders["numpy"] = product
    try:
        return benchmark.times(contenders, SECONDS_EACH)
    except WrongResult as error:
        raise Error(f"{selection.title(workload)}: {error}") from None


def _row(selection: Selection, workload: Workload, name: str, time_s: float) -> output.Row:
    return {
        "name": name,
        "kernel": selection.file.name,
        "sizes": dict(workload.sizes),
        "threads": workload.threads,
        "time_s": time_s,
        "gflops": workload.program.operations / time_s / 1e9,
    }


def _print_table(workload: Workload, times: dict[str, float]) -> None:
    baseline = next((name for name in ("numpy", "default") if name in times), next(iter(times)))
    rows = [
        {
            "name": name,
            "time": output.duration(time_s),
            "GFLOPS": f"{workload.program.operations / time_s / 1e9:.1f}",
            f"vs {baseline}": f"{times[baseline] / time_s:.2f}x",
        }
        for name, time_s in sorted(times.items(), key=lambda entry: -entry[1])
    ]
    output.print_table(rows, right=list(rows[0])[1:])
