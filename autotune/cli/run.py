"""`autotune run`."""

import atexit
import gc
import time
from dataclasses import asdict, replace

from autotune.cli import output
from autotune.cli.progress import progress_bar
from autotune.cli.selection import Selection
from autotune.compiler.target import require_runnable
from autotune.measure.memory import affordable_workers
from autotune.measure.samples import samples_of
from autotune.phrases import sizes_text
from autotune.runtime.kernel_file import TuneOptions
from autotune.runtime.planner import LIBRARY_LEAD
from autotune.search.tune import Interrupted, Job, Result, tune
from autotune.search.written import parsed_spaces, written_schedules
from space.ir.program import Workload

EXIT_S = 0.35  # for the interpreter to start and stop, and the workers to end


def tune_all(
    selection: Selection,
    flags: TuneOptions,
    timeout: float | None,
    started: float,
    json: bool,
    cluster: str | None = None,
) -> None:
    if cluster is None:
        require_runnable(selection.cpu)
    atexit.register(gc.freeze)  # or the interpreter takes 0.3 s of the budget to collect at exit
    given = {name: value for name, value in asdict(flags).items() if value is not None}
    options = replace(selection.file.tune, **given)
    # A fault in the last workload should show before the first has taken its minute.
    jobs = [_job(selection, w, options, timeout) for w in selection.workloads(options.threads)]
    if cluster is not None:
        jobs = [each for job in jobs for each in job.on_cluster(cluster)]
    jobs[-1:] = [replace(job, exit_s=EXIT_S) for job in jobs[-1:]]
    rows: list[output.Row] = []

    def title(job: Job) -> str:
        return selection.title(job.workload) + (f", on {job.key.machine}" if job.cluster else "")

    def report(job: Job, result: Result) -> None:
        rows.append(_row(job, result))
        (output.note if json else output.say)(_summary(title(job), result) + _range_note(job))

    try:
        for job in jobs:
            try:
                with progress_bar(title(job), *job.budget) as watch:
                    result = tune(replace(job, started=started), watch)
            except Interrupted as interrupted:
                output.note("Stopped. The finished trials are logged, and a new run continues.")
                report(job, interrupted.result)
                raise
            report(job, result)
            started = time.monotonic()
    finally:
        if json:
            output.print_json(rows)


def _job(
    selection: Selection, workload: Workload, options: TuneOptions, timeout: float | None
) -> Job:
    file = selection.file
    with selection.placed():
        written_schedules(workload, file.schedules)
        parsed_spaces(file.spaces)
        affordable_workers(*[sample.workload for sample in samples_of(file.definition, workload)])
    return Job(
        label=file.name,
        definition=file.definition,
        workload=workload,
        cpu=selection.cpu,
        db=selection.db,
        trials=options.trials,
        seconds=options.seconds,
        workers=options.workers,
        seed=options.seed,
        strategy=options.strategy or "bayes",
        schedules=file.schedules,
        spaces=file.spaces,
        crosscheck=file.crosscheck,
        timeout=timeout,
    )


def _row(job: Job, result: Result) -> output.Row:
    return {
        "kernel": job.label,
        "sizes": job.workload.stated_sizes,
        "threads": result.threads,
        "machine": job.key.machine,
        "schedule": result.schedule,
        "time_s": result.time_s,
        "gflops": result.gflops,
        "trials": result.trials,
        "failed": result.failed,
        "failures": dict(result.failures),
        "wall_s": result.wall_s,
        "default_time_s": result.default_time_s,
        "model_s": result.model_s,
        "ending": result.ending,
        "slice": result.slice,
        "doubt": result.doubt,
        "library_speedup": result.library_speedup,
    }


def _range_note(job: Job) -> str:
    if not (names := job.workload.dynamic):
        return ""
    calls = [s.workload for s in samples_of(job.definition, job.workload) if s.is_timed]
    *timed, typical = [sizes_text({n: w.sizes[n] for n in names}) for w in (*calls, job.workload)]
    return f"\nSpeeds are geometric means over {', '.join(timed)}. Times are scaled to {typical}."


def _summary(title: str, result: Result) -> str:
    reasons = ", ".join(f"{count} {status}" for status, count in result.failures.items())
    failed = f"{result.failed} failed ({reasons})" if result.failed else "none failed"
    lines = [
        f"{title}: {output.counted(result.trials, 'trial')} in {result.wall_s:.1f} s, {failed}"
    ]
    if result.note:
        lines.append(result.note)
    if result.slice:
        lines.append(f"Trials were timed at {sizes_text(result.slice)}, and the best at full size.")
    if result.schedule is not None and result.time_s:
        best = f"Best: {output.speed(result.time_s, result.gflops or 0)}"
        if default := result.default_time_s:
            best += f", {default / result.time_s:.2f}x the default ({output.duration(default)})"
        lines += [best, output.steps(result.schedule)]
    if result.doubt:
        lines.append(
            "The machine was too noisy to rank the finalists: another may be up to "
            f"{result.doubt:.0%} faster. A new run times them again."
        )
    if (speedup := result.library_speedup) and speedup > LIBRARY_LEAD:
        lines.append(f"NumPy's BLAS is {speedup:.2f}x as fast, so calls go to it.")
    return "\n".join(lines)
