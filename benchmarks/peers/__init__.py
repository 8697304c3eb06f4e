"""The contenders, one file each. A file offers `versions(job)`: its ways to compute a case.

Within a file, a function named after a kernel file computes that kernel. `NAME_by_METHOD` is
another way to do so, and a function's docstring becomes its footnote in the table. A folder of
further kernel files brings its own `with_numpy.py`, `with_torch.py` and `with_numba.py`, which
hold only such functions.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.cases import Array, Case

# Returns the result, or None if it wrote the result into the job's outputs.
Call = Callable[[], Any]

RECIPROCAL = "multiplies by a reciprocal where the formula divides"


@dataclass(frozen=True)
class Setup:
    """What stays the same from case to case."""

    threads: int
    cache: Path  # for what peers compile
    db: Path | None = None  # our tuning log
    # Bytes from a cache line's start to an array's, as in NumPy's large arrays. Small ones start
    # wherever malloc has room, which would favour one process over another.
    offset: int = 16
    fastmath: bool = False  # for our kernels


@dataclass(frozen=True)
class Job:
    case: Case
    setup: Setup
    inputs: list[Array]
    outputs: list[Array]


@dataclass(frozen=True)
class Version:
    column: str  # the table shows the fastest version of each column
    name: str
    build: Callable[[], Call]
    note: str | None = None
    schedule: str | None = None


def functions(peer: str, case: Case) -> dict[str, Callable[..., Any]]:
    """The peer's functions for a case, from beside its kernel file or else from this folder."""
    beside = case.file.with_name(f"with_{peer}.py")
    name = f"{beside.parent.name}_{beside.stem}"
    if not beside.exists():
        name = f"{__name__}.with_{peer}"
    elif name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, beside)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    members = vars(importlib.import_module(name))
    return {key: members[key] for key in members if key.split("_by_")[0] == case.operation}
