"""`autotune export`."""

from dataclasses import replace
from pathlib import Path

from autotune.cli import output
from autotune.explain.subject import Subject
from autotune.export.header import header
from autotune.export.identifiers import function_names
from autotune.export.object_file import object_file
from space.errors import InputError


def export_all(subjects: list[Subject], out: Path, name: str | None, json: bool) -> None:
    if name is not None and name != (allowed := function_names(name, [{}])[0]):
        raise InputError(
            f"--name {name}: C has no room for a function of this name. Try {allowed}."
        )
    sizes = [subject.workload.stated_sizes for subject in subjects]
    names = function_names(name or subjects[0].source.name, sizes)
    rows = [_export(*each, out) for each in zip(names, subjects, strict=True)]
    if json:
        output.print_json(rows)
    else:
        output.say("\n".join(f"{row['object']}\n{row['header']}" for row in rows))


def _export(name: str, subject: Subject, out: Path) -> output.Row:
    if subject.origin == "library":  # C gets the generated code that BLAS has beaten
        subject = replace(subject, origin="tuned")
    code, text = object_file(name, subject), header(name, subject)
    object_path, header_path = out / f"{name}.o", out / f"{name}.h"
    try:
        out.mkdir(parents=True, exist_ok=True)
        object_path.write_bytes(code)
        header_path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}. Name another folder.") from None
    output.note(f"{name}() is {subject.title}")
    return {
        "kernel": subject.source.name,
        "sizes": subject.workload.stated_sizes,
        "threads": subject.workload.threads,
        "cpu": subject.cpu.name,
        "origin": subject.origin,
        "function": name,
        "object": str(object_path),
        "header": str(header_path),
    }
