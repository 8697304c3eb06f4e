"""The keywords of the decorators."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from autotune.python.guards import Arguments
from autotune.runtime.settings import PathLike, checked_dynamic
from space.errors import InputError, suggest

Example = Arguments | Callable[[], Arguments]


class Options(TypedDict, total=False):
    db: PathLike | None
    threads: int | None  # an upper bound
    example: Example | None  # the arguments for `file.py:function`, or a function that gives them
    dynamic: Iterable[str] | bool | None  # the sizes, or parameters, that are read at run time
    widen: bool  # Numba's numbers in place of the undecorated function's
    fastmath: bool  # allow rewrites that round differently
    strict: bool  # refuse a function of which any statement would stay in Python
    parallel: bool | None  # Numba's. False means `threads=1`, unless `threads` is given
    cache: bool  # Numba's, with no effect: compiled code is always cached
    nogil: bool  # Numba's, with no effect: a long kernel always releases the GIL


def checked_options(options: Options) -> dict[str, Any]:
    """As `DecoratedFunction` takes them."""
    known = Options.__annotations__
    for name in options.keys() - known:
        raise InputError(f"The decorator takes no {name}=. {suggest(name, known)}")
    for name in ("widen", "fastmath", "strict", "parallel", "cache", "nogil"):
        if not isinstance(value := options.get(name), bool | None):
            raise InputError(f"{name} must be True or False, not {value!r}.")
    threads = options.get("threads")
    if threads is None and options.get("parallel") is False:
        threads = 1
    return {
        "db": options.get("db"),
        "threads": threads,
        "example": options.get("example"),
        "widen": bool(options.get("widen")),
        "fastmath": bool(options.get("fastmath")),
        "dynamic": checked_dynamic(options.get("dynamic")),
        "strict": bool(options.get("strict")),
    }
