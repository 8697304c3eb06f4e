"""What the environment decides unless an argument does: folders, threads and the library."""

import os
from collections.abc import Callable, Iterable
from numbers import Integral
from pathlib import Path

import platformdirs

from autotune.system.resources import usable_cores
from space.errors import InputError
from space.frontend.formula.declarations import python_name

PathLike = str | os.PathLike[str]
# The sizes that are read at run time: these, all, none, or with None those that calls vary.
Dynamic = tuple[str, ...] | bool | None
MOST_THREADS = 256  # the slots in pool.ll


def log_path(db: PathLike | None = None) -> Path:
    if not isinstance(db, str | os.PathLike | None):
        raise InputError(f"db must be the path of a log, not {db!r}.")
    chosen = db or os.environ.get("AUTOTUNE_DB")
    return _located(lambda: chosen or platformdirs.user_data_path("autotune") / "log.db").absolute()


def cache_folder() -> Path:
    chosen = os.environ.get("AUTOTUNE_CACHE")
    return _located(lambda: chosen or platformdirs.user_cache_path("autotune"))


def _located(path: Callable[[], PathLike]) -> Path:
    """With no home folder, as in some containers: a path that holds nothing and cannot be made."""
    try:
        return Path(path()).expanduser()
    except RuntimeError:
        return Path(os.devnull, "no-home-folder")


def checked_dynamic(dynamic: object) -> Dynamic:
    if dynamic is None or isinstance(dynamic, bool):
        return dynamic
    if isinstance(dynamic, Iterable) and not isinstance(dynamic, str):
        names = tuple(dynamic)
        if all(isinstance(name, str) for name in names):
            return tuple(map(python_name, names))
    raise InputError(f'dynamic must be True, False or names, as in ["M"], not {dynamic!r}.')


def is_dynamic(dynamic: Dynamic, name: str, has_varied: bool) -> bool:
    if dynamic is None:
        return has_varied
    return dynamic if isinstance(dynamic, bool) else name in dynamic


def library_allowed() -> bool:
    """Whether NumPy's BLAS may take a matrix product."""
    text = os.environ.get("AUTOTUNE_LIBRARY", "").strip()
    if text not in ("", "0", "1"):
        raise InputError(f"AUTOTUNE_LIBRARY must be 0 or 1, not {text!r}.")
    return text != "0"


def thread_limit(threads: int | None = None) -> int:
    """The most threads for a kernel: `threads`, else AUTOTUNE_THREADS, else the usable cores."""
    if threads is not None:
        if not isinstance(threads, Integral) or threads < 1:
            raise InputError(f"threads must be a whole number of 1 or more, not {threads!r}.")
    elif text := os.environ.get("AUTOTUNE_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise InputError(f"AUTOTUNE_THREADS must be a whole number of 1 or more, not {text!r}.")
        threads = int(text)
    return min(int(threads or usable_cores()), MOST_THREADS)
