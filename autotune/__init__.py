"""Tuned machine code for NumPy loop nests."""

from importlib import import_module
from typing import TYPE_CHECKING

from autotune.system.boundary import boundary as _boundary
from autotune.system.collector import collector_paused as _collector_paused
from space.errors import BoundsError, Error, InputError, ScheduleError

if TYPE_CHECKING:
    from autotune.library import Kernel, Plan
    from autotune.loading import define, load
    from autotune.profiler.profile import Profile, profile
    from autotune.python.constant import constant
    from autotune.python.einsum import einsum
    from autotune.python.fuse import fuse
    from autotune.python.loops import kernel, static

__version__ = "0.1.0"

__all__ = [
    "BoundsError",
    "Error",
    "InputError",
    "Kernel",
    "Plan",
    "Profile",
    "ScheduleError",
    "constant",
    "define",
    "einsum",
    "fuse",
    "kernel",
    "load",
    "profile",
    "static",
]

_MODULES = {
    **dict.fromkeys(["Kernel", "Plan"], "library"),
    **dict.fromkeys(["define", "load"], "loading"),
    **dict.fromkeys(["Profile", "profile"], "profiler.profile"),
    "constant": "python.constant",
    "einsum": "python.einsum",
    "fuse": "python.fuse",
    **dict.fromkeys(["kernel", "static"], "python.loops"),
}


def __getattr__(name: str) -> object:
    """Import each part on first use, so that commands and workers start without it."""
    if name == "torch":  # not in `__all__` or `dir`, since PyTorch is optional
        return import_module("autotune.torch")
    if name not in _MODULES:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    with _boundary, _collector_paused():
        globals()[name] = value = getattr(import_module(f"autotune.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
