"""Labels, counts and quantities as text for people."""

import re
from collections.abc import Mapping

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A label or a logged schedule may come from anyone, and must not drive the terminal."""
    return _CONTROLS.sub(lambda control: f"\\x{ord(control[0]):02x}", text)


def one_line(label: str) -> str:
    """A label that cannot start a line of its own either."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in label)


def sizes_text(sizes: Mapping[str, int | str]) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


def workload_title(label: str, sizes: Mapping[str, int | str], threads: int) -> str:
    name = " ".join(filter(None, [one_line(label), sizes_text(sizes)]))
    return f"{name}, {counted(threads, 'thread')}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.2f} s"


def byte_size(count: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> shift:
            return f"{round(count / (1 << shift), 1):g} {unit}"
    return counted(count, "byte")
