"""`load` and `define`: a kernel from a file, a Python function, a name in the log or a formula."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from autotune.library import Kernel
from autotune.log import reader
from autotune.runtime.kernel_file import KernelFile, checked_sizes, read_kernel_file
from autotune.runtime.settings import Dynamic, PathLike, checked_dynamic, log_path
from autotune.system.boundary import boundary
from space.errors import InputError, prefixed, suggest
from space.frontend.formula.definition import Definition


@boundary
def load(
    file_or_name: PathLike,
    *,
    sizes: Mapping[str, int | str | range] | None = None,
    db: PathLike | None = None,
    threads: int | None = None,
    target: str = "cpu",
    dynamic: Iterable[str] | bool | None = None,
    fastmath: bool | None = None,
) -> Kernel:
    """The kernel in a file, or the one that was last tuned under this name.

    `sizes` sets those that no input's shape shows, `threads` is an upper bound, and `target`
    is "cpu" or "cuda". `dynamic` names the sizes that are read at run time; by default they are
    those that calls are seen to vary. `fastmath` allows rewrites that round differently; by
    default the file says.
    """
    source = find_kernel(file_or_name, db, sizes, fastmath)
    source = replace(source, sizes=source.sizes_with(sizes or {}))
    return _kernel(source, db, threads, target, checked_dynamic(dynamic))


@boundary
def define(
    compute: str,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    intermediates: Mapping[str, str] | None = None,
    *,
    name: str = "kernel",
    sizes: Mapping[str, int | str | range] | None = None,
    db: PathLike | None = None,
    threads: int | None = None,
    target: str = "cpu",
    dynamic: Iterable[str] | bool | None = None,
    fastmath: bool = False,
    constants: Collection[str] = (),
) -> Kernel:
    """A kernel from what a kernel file would hold."""
    if not isinstance(name, str) or not name.strip():
        raise InputError(f'name must be text, such as "gemm", not {name!r}.')
    definition = Definition.parse(
        compute, inputs, outputs, intermediates or {}, fastmath, constants
    )
    source = KernelFile(name, definition)
    source = replace(source, sizes=source.sizes_with(sizes or {}))
    return _kernel(source, db, threads, target, checked_dynamic(dynamic))


def find_kernel(
    file_or_name: PathLike,
    db: PathLike | None = None,
    sizes: Mapping[str, object] | None = None,
    fastmath: bool | None = None,
) -> KernelFile:
    """A kernel file, `file.py:function`, or else the kernel that was last run under this name.

    A function's formula can depend on its sizes, so it is translated for `sizes`.
    """
    if not isinstance(file_or_name, str | os.PathLike):
        raise InputError(f"Expected a kernel file's path or a name, not {file_or_name!r}.")
    path, name, log = Path(file_or_name), str(file_or_name), log_path(db)
    if function := re.fullmatch(r"(.*\.py)(?::([^/\\]*))?", name, re.IGNORECASE):
        from autotune.python.loader import find_function

        return find_function(Path(function[1]), function[2], sizes, fastmath)
    if path.suffix.lower() == ".toml" or _is_file(path):
        file = read_kernel_file(path)
        return replace(file, definition=file.definition.with_fastmath(fastmath))
    known = reader.names(log)
    if name not in known:
        fix = suggest(name, [*known, *map(str, path.parent.glob("*.toml"))])
        raise InputError(f"{name} is neither a kernel file nor a name in the log {log}. {fix}")
    text, logged = reader.definition_and_sizes(log, known[name])
    with prefixed(f"{log}, kernel {name}: "):
        definition = Definition.from_json(text).with_fastmath(fastmath)
        return KernelFile(name, definition, [checked_sizes(definition, one) for one in logged])


def _kernel(
    source: KernelFile, db: PathLike | None, threads: int | None, target: str, dynamic: Dynamic
) -> Kernel:
    if target == "cuda":
        from autotune.gpu_kernel import GpuKernel

        return GpuKernel(source, db, 1, target, dynamic=dynamic)
    if target != "cpu":
        raise InputError(f'target must be "cpu" or "cuda", not {target!r}.')
    return Kernel(source, db, threads, dynamic=dynamic)


def _is_file(path: Path) -> bool:
    try:
        return path.exists() and not path.is_dir()
    except OSError:  # a name that is too long for a file's
        return False
