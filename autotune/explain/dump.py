"""Writes a variant's listings to a folder of its own, as numbered files with an index."""

from collections.abc import Sequence
from pathlib import Path

from autotune.compiler.listings import Section
from autotune.explain.subject import Subject
from autotune.phrases import printable
from space.errors import InputError

INDEX = "index.txt"
SUFFIXES = {"llvm": "ll", "gas": "s"}


def dump(subject: Subject, parent: Path, stages: Sequence[str]) -> dict[str, Path]:
    """Returns each stage's file. The index goes on listing those of an earlier dump."""
    folder, every = parent / subject.folder_name, list(subject.listings.summaries)
    earlier = [stage for stage in every if any(folder.glob(f"??-{stage}.*"))]
    wanted = map(subject.listings.section, [*stages, *earlier])
    sections = {_file_name(every.index(each.stage), each): each for each in wanted}
    texts = {INDEX: _index(subject, sections)} | {n: each.text for n, each in sections.items()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(f"{printable(text)}\n", encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"Listings cannot be written to {parent}: {error.strerror}. Name another folder."
        ) from None
    return {each.stage: folder / name for name, each in sections.items() if each.stage in stages}


def _file_name(number: int, section: Section) -> str:
    return f"{number:02}-{section.stage}.{SUFFIXES.get(section.language, 'txt')}"


def _index(subject: Subject, sections: dict[str, Section]) -> str:
    width = max(map(len, sections))
    entries = [
        f"{name:{width}}  {each.author:8}  {each.summary}{'' if each.changed else ' (no change)'}"
        for name, each in sorted(sections.items())
    ]
    return "\n".join([*subject.heading, "", *entries])
