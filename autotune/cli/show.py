"""`autotune show`."""

from pathlib import Path

from autotune.cli import output
from autotune.cli.selection import Selection
from autotune.compiler.compile import STAGES, listing
from space.errors import InputError
from space.ir.program import Workload

SUFFIXES = {"llvm": "ll", "asm": "s"}


def show_all(
    selection: Selection,
    threads: int | None,
    schedule: str | None,
    stage: str,
    dump: Path | None,
    json: bool,
) -> None:
    workloads = selection.workloads_as_tuned(threads)
    rows: list[output.Row] = []
    for workload in workloads:
        name = schedule or ("tuned" if selection.record(workload) else "default")
        text = selection.schedules(workload, [name])[name]
        stages = [each for each in STAGES if each != "all"] if dump and stage == "all" else [stage]
        listings = {each: _listing(selection, workload, text, each) for each in stages}
        output.note(f"{selection.title(workload)}, {name} schedule, for {selection.cpu.name}")
        paths = []
        if dump is not None:
            sizes = "_".join(f"{size}{value}" for size, value in workload.sizes.items())
            paths = _write(listings, dump / sizes if len(workloads) > 1 else dump)
        if json:
            rows += [_row(selection, workload, *each) for each in listings.items()]
        else:
            output.say("\n".join(map(str, paths)) if dump else listings[stage])
    if json:
        output.print_json(rows)


def _row(selection: Selection, workload: Workload, stage: str, text: str) -> output.Row:
    return {
        "kernel": selection.file.name,
        "sizes": dict(workload.sizes),
        "threads": workload.threads,
        "stage": stage,
        "listing": text,
    }


def _listing(selection: Selection, workload: Workload, schedule: str, stage: str) -> str:
    if stage == "space" and selection.file.spaces:
        spaces = selection.file.spaces.items()
        return "\n".join(
            ["[spaces]", *(f'"{name}" = """\n{text.strip()}\n"""' for name, text in spaces)]
        )
    return listing(workload, schedule, selection.cpu, stage).rstrip("\n")


def _write(listings: dict[str, str], folder: Path) -> list[Path]:
    paths = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for stage, text in listings.items():
            path = folder / f"{STAGES.index(stage):02}-{stage}.{SUFFIXES.get(stage, 'txt')}"
            path.write_text(f"{text}\n", encoding="utf-8")
            paths.append(path)
    except OSError as error:
        raise InputError(f"--dump {folder}: {error.strerror}. Name another folder.") from None
    return paths
