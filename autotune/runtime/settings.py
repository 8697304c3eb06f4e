"""What the environment decides unless an argument does: folders, threads and the library."""

import os
from collections.abc import Callable
from numbers import Integral
from pathlib import Path

import platformdirs

from autotune.system.resources import usable_cores
from space.errors import InputError

PathLike = str | os.PathLike[str]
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
