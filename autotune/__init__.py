"""Tuned machine code for NumPy loop nests."""

from importlib import import_module
from typing import TYPE_CHECKING

from space.errors import Error, InputError, ScheduleError

if TYPE_CHECKING:
    from autotune.library import Kernel, Plan, define, load
    from autotune.profiler.profile import Profile, profile

__all__ = [
    "Error",
    "InputError",
    "Kernel",
    "Plan",
    "Profile",
    "ScheduleError",
    "define",
    "load",
    "profile",
]


def __getattr__(name: str) -> object:
    """Import the library on first use, so that commands and workers start without it."""
    if name not in __all__:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    globals()[name] = value = getattr(
        import_module(
            "autotune.profiler.profile" if name.lower() == "profile" else "autotune.library"
        ),
        name,
    )
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
