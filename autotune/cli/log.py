"""`autotune log` and its commands. Each imports what it needs, so that the others start quickly."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from autotune.cli import output
from autotune.cli.options import Db, Json
from space.errors import InputError

if TYPE_CHECKING:
    from autotune.log.writer import Writer

app = typer.Typer(help="Look after the log.", no_args_is_help=True)

Only = Annotated[
    list[str] | None, Option(metavar="KERNEL", help="Copy only this kernel. Repeatable.")
]


@app.command("path")
def print_path(db: Db = None) -> None:
    """Print where the log is."""
    from autotune.runtime.settings import log_path

    print(log_path(db))


@app.command("merge")
def merge_logs(
    sources: Annotated[list[Path], Argument(metavar="LOG...", help="The logs to read.")],
    only: Only = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Add other logs' trials to the log. Those that it already has are not added again."""
    from autotune.log.connection import require_log
    from autotune.log.merge import merge
    from autotune.runtime.settings import log_path

    sources = [log_path(source) for source in sources]
    for source in sources:
        require_log(source)
    chosen = [_kernels(only, source) for source in sources]
    with _writer(log_path(db)) as log:
        rows = []
        for source, kernels in zip(sources, chosen, strict=True):
            added = merge(source, log, kernels)
            rows.append({"source": str(source), "log": str(log.path), "added": added})
            if not json:
                output.say(f"Added {output.counted(added, 'trial')} from {source} to {log.path}.")
    if json:
        output.print_json(rows)


@app.command("prune")
def prune_log(
    keep: Annotated[
        int, Option("--keep", "--top", min=1, help="Schedules to keep for each workload.")
    ] = 1,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write a new log, and leave this one whole.")
    ] = None,
    only: Only = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Delete all trials but each workload's best and its default. Calls run as before."""
    from autotune.log.connection import require_log
    from autotune.log.merge import merge
    from autotune.log.prune import prune
    from autotune.log.reader import query
    from autotune.runtime.settings import log_path

    source, target = log_path(db), log_path(out or db)
    require_log(source)
    if only and not out:
        raise InputError("--only chooses what goes into a new log. Name one with --out FILE.")
    if out and target.exists():
        raise InputError(f"--out {out}: this file exists. Name a new one, or delete it first.")
    kernels = _kernels(only, source)
    with _writer(target) as log:
        merge(source, log, kernels)
        removed = prune(log, keep)
    (count,), size = query(target, "SELECT count(*) AS kept FROM trials"), target.stat().st_size
    if json:
        output.print_json([{"log": str(target), "removed": removed, **count, "bytes": size}])
    else:
        kept = output.counted(count["kept"], "trial")
        output.say(f"{target} has {kept} in {size / 1024:,.0f} KiB, after {removed} were pruned.")


def _writer(path: Path) -> "Writer":
    from autotune.log.writer import Writer

    return Writer(path, compiler=0)  # it makes no trials of its own


def _kernels(names: list[str] | None, log: Path) -> set[str] | None:
    from autotune.loading import find_kernel

    return {find_kernel(name, log).definition.identity for name in names} if names else None
