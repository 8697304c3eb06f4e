"""`autotune bench`. Every contender is called from Python, on the same arrays."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from threadpoolctl import threadpool_limits

from autotune.cli import output
from autotune.cli.numpy_product import numpy_product, warm_blas
from autotune.cli.selection import Selection
from autotune.measure.cases import make_cases
from autotune.measure.checker import check
from autotune.measure.operands import Operands
from autotune.measure.outcome import Failure
from autotune.measure.timer import Run, Timer
from autotune.runtime.kernel import CallableKernel
from space.errors import Error
from space.ir.program import Workload

SECONDS_EACH = 0.3
SETTLE_S = 0.005
THREADED_SETTLE_S = 0.15  # BLAS's idle threads spin for about a tenth of a second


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
    program, operands = workload.program, Operands(workload)
    arrays = {name: operand.array for name, operand in operands.items()}
    inputs, outputs = (
        [arrays[name] for name in each] for each in (program.inputs, program.outputs)
    )
    source = replace(selection.file, sizes=[dict(workload.sizes)])
    runs: dict[str, Run] = {}
    for name, schedule in schedules.items():
        record = selection.record(workload) if name == "tuned" else None
        threads = record.threads if record else workload.threads
        kernel = CallableKernel(source, selection.db, threads, selection.cpu.name, schedule)
        out = tuple(outputs) if len(outputs) > 1 else outputs[0]
        runs[name] = _looped(partial(kernel, *inputs, out=out))
    if product := numpy_product(program, arrays):
        warm_blas()
        runs["numpy"] = _looped(product)

    cases = make_cases(workload)
    for name, run in runs.items():
        for case in cases:
            if isinstance(outcome := check(partial(run, 1), operands, case), Failure):
                raise Error(f"{selection.title(workload)}: {name} is wrong. {outcome.error}")

    timer = Timer(operands, cases[-1].inputs, set(program.inputs) & set(program.outputs))
    settle_s = THREADED_SETTLE_S if workload.threads > 1 else SETTLE_S
    times = timer.race_in_blocks(list(runs.values()), SECONDS_EACH * len(runs), settle_s)
    return dict(zip(runs, times, strict=True))


def _looped(call: Callable[[], object]) -> Run:
    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return time.perf_counter() - start

    return run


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
