"""`autotune bench`. Every contender is called from Python, on the same arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

from threadpoolctl import threadpool_limits

from autotune.cli import output
from autotune.cli.numpy_product import numpy_product
from autotune.cli.selection import Selection
from autotune.log.rows import box_of
from autotune.measure.library_benchmark import warm_blas
from autotune.measure.paired_benchmark import PairedBenchmark, WrongResult
from autotune.measure.samples import samples_of
from autotune.runtime.kernel import CallableKernel
from autotune.runtime.planner import Planner
from autotune.runtime.size_classes import Box
from autotune.runtime.variant import Variant
from space.errors import Error
from space.frontend.formula.definition import Definition
from space.ir.program import Workload

SECONDS_EACH = 0.3


def bench_all(selection: Selection, threads: int | None, wanted: list[str], json: bool) -> None:
    workloads = selection.workloads_as_tuned(threads)
    schedules = [selection.schedules(workload, wanted) for workload in workloads]
    rows: list[output.Row] = []
    for workload, named in zip(workloads, schedules, strict=True):
        if not selection.record(workload):
            output.note(f"{selection.title(workload)} is not tuned yet. Use `autotune run`.")
        samples = [s for s in samples_of(selection.file.definition, workload) if s.is_timed]
        scaled = []
        for sample in samples:
            call = sample.workload
            with threadpool_limits(workload.threads):
                times = _times(selection, workload, call, named)
            rows += [_row(selection, call, name, time_s) for name, time_s in times.items()]
            scaled.append({name: time_s / sample.scale for name, time_s in times.items()})
            if not json:
                output.say(selection.title(call))
                _print_table(call, times)
        if workload.dynamic and not json:
            names = [name for name in scaled[0] if all(name in times for times in scaled)]
            output.say(f"{selection.title(workload)}: geometric means, scaled to its typical call")
            _print_table(workload, {n: geometric_mean([t[n] for t in scaled]) for n in names})
    if json:
        output.print_json(rows)


def _times(
    selection: Selection, workload: Workload, call: Workload, schedules: dict[str, str]
) -> dict[str, float]:
    """Of the code for a workload, or for the range that it was tuned in, at one call's sizes."""
    if selection.cpu.gpu:
        from autotune.measure.gpu_runner import time_schedules

        return time_schedules(workload, selection.cpu, schedules, SECONDS_EACH)
    benchmark, contenders = PairedBenchmark(call), {}
    source = replace(selection.file, sizes=[dict(call.sizes)])
    for name, schedule in schedules.items():
        record = selection.record(workload) if name == "tuned" else None
        threads = record.threads if record else workload.threads
        kernel = _FixedKernel(source, selection.db, threads, selection.cpu.name, schedule, True)
        kernel.box = box_of(record.sizes if record else workload.stated_sizes)
        contenders[name] = benchmark.calling(kernel)
    if product := numpy_product(call.program, benchmark.arrays):
        warm_blas()
        contenders["numpy"] = product
    try:
        return benchmark.times(contenders, SECONDS_EACH)
    except WrongResult as error:
        raise Error(f"{selection.title(call)}: {error}") from None


@dataclass(frozen=True)
class _FixedPlanner(Planner):
    box: Box

    def variant(
        self, exact: Workload, box: Box | None = None, facts: Sequence[str] = ()
    ) -> Variant:
        return super().variant(exact, self.box, facts)


class _FixedKernel(CallableKernel):
    """Its code is for these sizes, and not for the class of a call's."""

    box: Box

    def _planner(self, definition: Definition) -> Planner:
        return _FixedPlanner(**vars(super()._planner(definition)), box=self.box)


def _row(selection: Selection, workload: Workload, name: str, time_s: float) -> output.Row:
    return {
        "name": name,
        "kernel": selection.file.name,
        "sizes": dict(workload.sizes),
        "threads": workload.threads,
        "time_s": time_s,
        "gflops": workload.operations / time_s / 1e9,
    }


def _print_table(workload: Workload, times: dict[str, float]) -> None:
    baseline = next((name for name in ("numpy", "default") if name in times), next(iter(times)))
    rows = [
        {
            "name": name,
            "time": output.duration(time_s),
            "GFLOPS": f"{workload.operations / time_s / 1e9:.1f}",
            f"vs {baseline}": f"{times[baseline] / time_s:.2f}x",
        }
        for name, time_s in sorted(times.items(), key=lambda entry: -entry[1])
    ]
    output.print_table(rows, right=list(rows[0])[1:])
