"""`file.py:function`: the kernel that a decorated function is for its example's arguments."""

import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from autotune.log.rows import box_of
from autotune.python.function import DecoratedFunction
from autotune.runtime.constants import snapshot_of
from autotune.runtime.kernel_file import IsProgram, KernelFile
from autotune.runtime.size_ranges import sizes_within
from autotune.runtime.toml_source import no_such_file
from space.errors import Error, InputError, suggest


def find_function(
    path: Path, name: str | None, sizes: Mapping[str, object] | None, fastmath: bool | None = None
) -> KernelFile:
    """With `sizes`, the example's arrays are resized and the function is translated again."""
    function = _chosen(path, name, _run(path))
    if fastmath is not None:
        function = function.with_options(fastmath=fastmath)
    arguments = _example(path, function)
    try:
        translation, kernel, values = function.specialize(list(arguments.values()))
    except InputError as error:
        found = IsProgram(str(error))
        found.report = partial(_report, path, function, arguments)
        raise found from None
    source = translation.source
    if sizes:
        (stated,) = source.sizes_with(sizes)
        wanted = sizes_within(source.definition, box_of(stated), source.common_sizes)
        flat, leaves = function.flattened(list(arguments.values()))
        resized = _resized(dict(zip(flat.parameters, leaves, strict=True)), source, wanted)
        source = flat.translate(resized, counts=translation.counts).source
    given = zip(kernel.source.definition.inputs, translation.inputs(values), strict=True)
    constants = [each.name for each, value in given if snapshot_of(value)]
    return replace(source.with_constants(constants), path=path)


def _report(
    path: Path,
    function: DecoratedFunction,
    arguments: Mapping[str, Any],
    db: Path | None,
    threads: int | None,
) -> Any:
    again = function.with_options(db=db, threads=threads)
    with _users_code(path):
        return again.fallback.report(list(arguments.values()))


def _run(path: Path) -> dict[str, Any]:
    """As Python runs a script, but not as `__main__`. What it prints must not mix with results."""
    if not path.is_file():
        raise no_such_file(path, "*.py")
    sys.path.insert(0, str(path.parent.resolve()))
    with _users_code(path):
        return runpy.run_path(str(path), run_name=path.stem)


def _chosen(path: Path, name: str | None, members: Mapping[str, Any]) -> DecoratedFunction:
    known = {key: value for key, value in members.items() if isinstance(value, DecoratedFunction)}
    if name and name in known:
        return known[name]
    if not name and len(known) == 1:
        return next(iter(known.values()))
    if name in members:
        raise InputError(f"{path}: {name} is not decorated with @autotune.kernel or autotune.fuse.")
    problem = f"there is no kernel {name}" if name else f"name a kernel, as in {path}:function"
    raise InputError(f"{path}: {problem}. {suggest(name or '', known)}")


def _example(path: Path, function: DecoratedFunction) -> dict[str, Any]:
    with _users_code(path):
        example = function.example() if callable(function.example) else function.example
    if example is None:
        raise InputError(
            f"{path}: {function.name} has no example to show its arguments' types. Give the "
            f"decorator example=lambda: ({', '.join(function.parameters)}), with values for them."
        )
    arguments, _ = function.bind(example if isinstance(example, tuple | list) else [example], {})
    return dict(zip(function.parameters, arguments, strict=True))


def _resized(
    arguments: Mapping[str, Any], source: KernelFile, sizes: Mapping[str, int]
) -> dict[str, Any]:
    resized = dict(arguments)
    for name in arguments.keys() & sizes.keys():
        resized[name] = type(arguments[name])(sizes[name])
    for parameter in source.definition.inputs:
        if isinstance(given := arguments.get(parameter.name), np.ndarray):
            shape = parameter.tensor(sizes).shape
            resized[parameter.name] = np.broadcast_to(np.zeros((), given.dtype), shape)
    return resized


@contextmanager
def _users_code(path: Path) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InputError(
            f"{path}{lines[-1] if lines else ''}: it raised {type(error).__name__}: {error}\n"
            'Put what only a script should do under `if __name__ == "__main__":`.'
        ) from None
