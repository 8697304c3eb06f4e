"""`autotune export`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from autotune.cli import output
from autotune.compiler.target import target_cpu
from autotune.explain.subject import Subject
from autotune.export.header import header
from autotune.export.identifiers import function_names
from autotune.export.object_file import object_file
from space.errors import InputError

if TYPE_CHECKING:
    from autotune.python.whole.reports import Report


def export_all(subjects: list[Subject], out: Path, name: str | None, json: bool) -> None:
    sizes = [subject.workload.stated_sizes for subject in subjects]
    names = function_names(_checked(name) or subjects[0].source.name, sizes)
    _print([_export(*each, out) for each in zip(names, subjects, strict=True)], json)


def export_program(
    report: "Report", cpu: str | None, out: Path, name: str | None, json: bool
) -> None:
    from autotune.cli.export_program import exported

    whole, target = report.root.compiled, target_cpu(cpu)
    (name,) = function_names(_checked(name) or whole.name, [{}])
    files = _write(name, *exported(name, whole, report.arguments or (), target), out)
    _print([{"kernel": whole.name, "cpu": target.name, **files}], json)


def _checked(name: str | None) -> str | None:
    if name is not None and name != (allowed := function_names(name, [{}])[0]):
        raise InputError(
            f"--name {name}: C has no room for a function of this name. Try {allowed}."
        )
    return name


def _print(rows: list[output.Row], json: bool) -> None:
    if json:
        output.print_json(rows)
    else:
        output.say("\n".join(f"{row['object']}\n{row['header']}" for row in rows))


def _write(name: str, code: bytes, text: str, out: Path) -> output.Row:
    object_path, header_path = out / f"{name}.o", out / f"{name}.h"
    try:
        out.mkdir(parents=True, exist_ok=True)
        object_path.write_bytes(code)
        header_path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}. Name another folder.") from None
    return {"function": name, "object": str(object_path), "header": str(header_path)}


def _export(name: str, subject: Subject, out: Path) -> output.Row:
    if subject.origin == "library":  # C gets the generated code that BLAS has beaten
        subject = replace(subject, origin="tuned")
    files = _write(name, object_file(name, subject), header(name, subject), out)
    output.note(f"{name}() is {subject.title}")
    return {
        "kernel": subject.source.name,
        "sizes": subject.workload.stated_sizes,
        "threads": subject.workload.threads,
        "cpu": subject.cpu.name,
        "origin": subject.origin,
        **files,
    }
