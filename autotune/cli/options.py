"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from space.errors import InputError


def _only_cpu(target: str) -> str:
    if target != "cpu":
        raise InputError(f"--target {target}: code is only made for CPUs. Use --target cpu.")
    return target


KERNEL_HELP = "A kernel file, or a name in the log."
Kernel = Annotated[str, Argument(metavar="KERNEL", help=KERNEL_HELP)]
Sizes = Annotated[
    list[str] | None, Option("--size", metavar="NAME=N", help="Set a size. Repeatable.")
]
Threads = Annotated[int | None, Option(min=1, help="The most threads that the kernel may use.")]
Db = Annotated[Path | None, Option(help="The log. Default: AUTOTUNE_DB, else one per user.")]
CpuName = Annotated[str | None, Option(metavar="NAME", help="An LLVM CPU to compile for.")]
Target = Annotated[str, Option(metavar="cpu", callback=_only_cpu, help="The kind of device.")]
Json = Annotated[bool, Option("--json", help="Print one JSON array and nothing else.")]
