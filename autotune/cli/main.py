"""The command line. Each command imports what it needs, so that the light ones start quickly."""

import gc
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from autotune import __version__
from autotune.cli import log, output
from autotune.cli.options import (
    CpuName,
    Db,
    Fastmath,
    Json,
    Kernel,
    OnlyCpu,
    OnlyKernel,
    OnlySizes,
    OnlyThreads,
    ScheduleName,
    Sizes,
    Target,
    Threads,
    processor,
)
from autotune.cli.streams import checked_streams
from autotune.system.descriptors import name_shortage
from space.errors import Error, InputError

app = typer.Typer(
    help="Tuned machine code for NumPy loop nests.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(log.app, name="log")


def _print_version(wanted: bool) -> None:
    if wanted:
        output.say(f"autotune {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    kernel: Kernel,
    size: Sizes = None,
    threads: Threads = None,
    trials: Annotated[int | None, Option(min=1, help="New trials for each workload.")] = None,
    seconds: Annotated[float | None, Option(help="Seconds for each workload.")] = None,
    workers: Annotated[int | None, Option(min=1, help="Default: one per core.")] = None,
    seed: Annotated[int | None, Option(min=0, help="Makes the random draws repeatable.")] = None,
    strategy: Annotated[str | None, Option(metavar="bayes|random", help="Default: bayes.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds for one candidate's check.")] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers do the work.")
    ] = None,
    db: Db = None,
    cpu: CpuName = None,
    target: Target = "cpu",
    fastmath: Fastmath = None,
    json: Json = False,
) -> None:
    """Tune each workload until its budget is spent, or with none until little is left to gain."""
    started = time.monotonic()
    gc.set_threshold(50_000)  # the imports make many objects and no garbage
    from autotune.measure.children import start_ahead

    if cluster is None:
        start_ahead()
    from autotune.cli import programs
    from autotune.cli.selection import select
    from autotune.runtime.kernel_file import IsProgram, TuneOptions
    from autotune.system.resources import usable_cores

    flags = TuneOptions(trials, seconds, threads, workers, seed, strategy)
    cpu = processor(cpu, target)
    try:
        selection = select(kernel, size, db, cpu, fastmath)
    except IsProgram as found:
        others = {"size": size, "cpu": cpu, "timeout": timeout, "cluster": cluster}
        programs.tune_program(programs.report_of(found, db, threads, **others), flags, json)
    else:
        if cluster is None and 1 not in (workers, trials, selection.file.tune.workers):
            start_ahead(min(2, usable_cores()))  # by now the first has left its core free
        from autotune.cli.run import tune_all

        tune_all(selection, flags, timeout, started, json, cluster)


@app.command()
def profile(
    script: Annotated[Path, Argument(metavar="SCRIPT", help="A Python file.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="[-- ARGS...]", help="The script's own.")
    ] = None,
    tune: Annotated[
        float | None, Option(metavar="SECONDS", help="Tune its kernels, in this time in all.")
    ] = None,
    workers: Annotated[int | None, Option(min=1, help="Default: one per core.")] = None,
    threads: Threads = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Run a script and show where its time in kernels goes. Then, if asked, tune them."""
    from autotune.cli.profile import profile_script

    # They are the defaults of the kernels that the script makes.
    settings = {"AUTOTUNE_THREADS": threads, "AUTOTUNE_DB": db and db.absolute()}
    os.environ.update({name: str(value) for name, value in settings.items() if value})
    profile_script(script, arguments or [], tune, workers, json)


@app.command()
def best(
    kernel: OnlyKernel = None,
    top: Annotated[int, Option(min=1, help="Schedules for each workload.")] = 1,
    size: OnlySizes = None,
    threads: OnlyThreads = None,
    db: Db = None,
    cpu: OnlyCpu = None,
    target: Target = "cpu",
    fastmath: Fastmath = None,
    json: Json = False,
) -> None:
    """Print the best schedule of each logged workload and machine."""
    from autotune.cli.best import print_best
    from autotune.cli.log_filter import log_filter

    print_best(log_filter(kernel, size, threads, db, processor(cpu, target), fastmath), top, json)


@app.command()
def query(
    sql: Annotated[str, Argument(metavar="SQL", help="For example: SELECT * FROM best")],
    db: Db = None,
    json: Json = False,
) -> None:
    """Run read-only SQL on the log."""
    from autotune.log import reader
    from autotune.runtime.settings import log_path

    rows = reader.query(log_path(db), sql)
    if json:
        output.print_json(rows)
    elif rows:
        output.print_table(rows)
    else:
        output.note("No rows.")


@app.command()
def bench(
    kernel: Kernel,
    size: Sizes = None,
    threads: Threads = None,
    schedule: Annotated[
        list[str] | None, Option(metavar="NAME", help="Time only this one. Repeatable.")
    ] = None,
    db: Db = None,
    cpu: CpuName = None,
    target: Target = "cpu",
    fastmath: Fastmath = None,
    json: Json = False,
) -> None:
    """Time the tuned, default and named schedules, and NumPy where it has the operation."""
    from autotune.cli.bench import bench_all
    from autotune.cli.selection import select

    bench_all(
        select(kernel, size, db, processor(cpu, target), fastmath), threads, schedule or [], json
    )


@app.command()
def show(
    kernel: Kernel,
    stage: Annotated[
        str | None,
        Option(
            help="source, stages, space, schedule, loops (the default), a pass, llvm, "
            "llvm_optimized, asm (the default for a GPU: PTX) or all."
        ),
    ] = None,
    dump: Annotated[
        Path | None, Option(metavar="DIR", help="Write a folder of listings for each variant.")
    ] = None,
    schedule: ScheduleName = None,
    size: Sizes = None,
    threads: Threads = None,
    db: Db = None,
    cpu: CpuName = None,
    target: Target = "cpu",
    fastmath: Fastmath = None,
    json: Json = False,
) -> None:
    """Print the kernel at a stage of its compilation."""
    from autotune.cli import programs
    from autotune.cli.selection import select
    from autotune.cli.show import show_all
    from autotune.runtime.kernel_file import IsProgram

    stage = stage or ("all" if dump else "asm" if target == "cuda" else "loops")
    cpu = processor(cpu, target)
    try:
        selection = select(kernel, size, db, cpu, fastmath)
    except IsProgram as found:
        others = {"size": size, "cpu": cpu, "schedule": schedule, "dump": dump}
        programs.print_listing(programs.report_of(found, db, threads, **others), stage, json)
    else:
        show_all(selection, threads, schedule, stage, dump, json)


@app.command()
def explain(
    kernel: Kernel,
    schedule: ScheduleName = None,
    measure: Annotated[bool, Option(help="Time it against this machine's limits.")] = True,
    size: Sizes = None,
    threads: Threads = None,
    db: Db = None,
    cpu: CpuName = None,
    target: Target = "cpu",
    fastmath: Fastmath = None,
    json: Json = False,
) -> None:
    """Say which loops were vectorized, unrolled or made parallel, or why not."""
    from autotune.cli import programs
    from autotune.cli.explain import explain_all
    from autotune.cli.selection import select
    from autotune.runtime.kernel_file import IsProgram

    cpu = processor(cpu, target, only_cpu="explain")
    try:
        selection = select(kernel, size, db, cpu, fastmath)
    except IsProgram as found:
        report = programs.report_of(found, db, threads, size=size, cpu=cpu, schedule=schedule)
        programs.print_explanation(report, measure, json)
    else:
        explain_all(selection, threads, schedule, measure, json)


@app.command()
def report(
    kernel: OnlyKernel = None,
    out: Annotated[Path, Option(metavar="FILE.html", help="The page.")] = Path("report.html"),
    size: OnlySizes = None,
    threads: OnlyThreads = None,
    db: Db = None,
    cpu: OnlyCpu = None,
    target: Target = "cpu",
    fastmath: Fastmath = None,
    json: Json = False,
) -> None:
    """Write the log, or one kernel's part of it, as a self-contained HTML page."""
    from autotune.cli.log_filter import log_filter
    from autotune.cli.report import write_report

    write_report(log_filter(kernel, size, threads, db, processor(cpu, target), fastmath), out, json)


@app.command()
def export(
    kernel: Kernel,
    out: Annotated[Path, Option(metavar="DIR", help="Where NAME.o and NAME.h go.")],
    name: Annotated[str | None, Option(help="The C function. Default: the label.")] = None,
    schedule: ScheduleName = None,
    size: Sizes = None,
    threads: Threads = None,
    db: Db = None,
    cpu: CpuName = None,
    target: Target = "cpu",
    fastmath: Fastmath = None,
    json: Json = False,
) -> None:
    """Write an object file and a header for each workload, for a program in C or C++."""
    from autotune.cli import programs
    from autotune.cli.export import export_all, export_program
    from autotune.cli.selection import select
    from autotune.cli.subjects import subjects_of
    from autotune.runtime.kernel_file import IsProgram

    cpu = processor(cpu, target, only_cpu="export")
    try:
        selection = select(kernel, size, db, cpu, fastmath)
    except IsProgram as found:
        report = programs.report_of(found, db, threads, size=size, schedule=schedule)
        return export_program(report, cpu, out, name, json)
    return export_all([*subjects_of(selection, threads, schedule, as_stated=True)], out, name, json)


def _run_app() -> None:
    try:
        app(prog_name="autotune")
    except Exception as error:
        name_shortage(error)
        raise


def main() -> None:
    warnings.showwarning = lambda message, *where: output.note(f"Warning: {message}")
    with checked_streams():
        try:
            _run_app()
        except Error as error:
            output.note(str(error))
            sys.exit(2 if isinstance(error, InputError) else 1)
