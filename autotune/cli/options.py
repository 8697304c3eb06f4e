"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from space.cpu import GPU_NAMES
from space.errors import InputError


def processor(cpu: str | None, target: str, only_cpu: str = "") -> str | None:
    """The name that `--cpu` and `--target` give together. `only_cpu` is a command for no GPU."""
    if target not in ("cpu", "cuda"):
        raise InputError(f"There is no --target {target}. Choose from cpu, cuda.")
    named_gpu = (cpu or "").startswith(GPU_NAMES)
    if target == "cuda" and cpu and not named_gpu:
        raise InputError(f"With --target cuda, --cpu is a GPU such as sm_90, not {cpu}.")
    if only_cpu and (named_gpu or target == "cuda"):
        raise InputError(f"{only_cpu} is only for CPUs. `show --target cuda` lists a GPU's code.")
    return cpu or ("cuda" if target == "cuda" else None)


KERNEL_HELP = "A kernel file, file.py:function, or a name in the log."
Kernel = Annotated[str, Argument(metavar="KERNEL", help=KERNEL_HELP)]
Sizes = Annotated[
    list[str] | None,
    Option("--size", metavar="NAME=N", help="Set a size, or a range such as M=1..512. Repeatable."),
]
Threads = Annotated[int | None, Option(min=1, help="The most threads that the kernel may use.")]
Db = Annotated[Path | None, Option(help="The log. Default: AUTOTUNE_DB, else one per user.")]
CpuName = Annotated[str | None, Option(metavar="NAME", help="An LLVM CPU, or a GPU such as sm_90.")]
Target = Annotated[str, Option(metavar="cpu|cuda", help="The kind of device.")]
Fastmath = Annotated[
    bool | None, Option(help="Allow rewrites that round differently. Default: as the kernel says.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON array and nothing else.")]
ScheduleName = Annotated[
    str | None, Option(metavar="NAME", help="tuned, default, or one of the file's.")
]

# For a command that reads the log, they narrow what it shows.
OnlyKernel = Annotated[str | None, Argument(metavar="[KERNEL]", help=KERNEL_HELP)]
OnlySizes = Annotated[
    list[str] | None,
    Option(metavar="NAME=N", help="Only workloads that have this size. Repeatable."),
]
OnlyThreads = Annotated[int | None, Option(min=1, help="Only workloads tuned for so many.")]
OnlyCpu = Annotated[
    str | None, Option(metavar="NAME", help="Only this machine's records for this LLVM CPU.")
]
