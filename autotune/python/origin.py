"""Whose code something is: ours or NumPy's, Python's, another library's, or the user's."""

import dis
import sys
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

# What they read decides only what is printed or imported, and not what the function computes.
MUTED = {"logging", "warnings", "importlib", "_frozen_importlib", "_frozen_importlib_external"}
_OURS = tuple(str(Path(__file__).parents[2] / name / "_")[:-1] for name in ("autotune", "space"))
_STANDARD = str(Path(dis.__file__).parent)


class Origin(Enum):
    TRUSTED = auto()  # NumPy, SciPy and autotune, whose functions depend on their arguments alone
    STANDARD = auto()
    INSTALLED = auto()
    USER = auto()


def origin(thing: Any) -> Origin:
    """Whose code a function, a class, a module or a module's namespace is."""
    if type(thing) is FunctionType:
        thing = thing.__globals__
    elif isinstance(thing, type):
        module = sys.modules.get(thing.__module__) or ModuleType(str(thing.__module__))
        # One that is made by `exec` or `make_dataclass` names a module that does not hold it.
        is_held = is_native(thing) or vars(module).get(thing.__name__) is thing
        return Origin.USER if origin(module) is Origin.STANDARD and not is_held else origin(module)
    names = vars(thing) if isinstance(thing, ModuleType) else thing
    return module_origin(str(names.get("__name__")), str(names.get("__file__") or ""))


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def is_native(kind: type) -> bool:
    """Whether the class is written in C, so that its own attributes cannot change."""
    return bool(kind.__flags__ & 1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE


@lru_cache(4096)
def module_origin(module: str, file: str) -> Origin:
    package = module.partition(".")[0]
    if package in ("numpy", "scipy", "ml_dtypes") or file.startswith(_OURS):
        return Origin.TRUSTED
    if "site-packages" in file or "dist-packages" in file:
        return Origin.INSTALLED
    is_standard = package in sys.stdlib_module_names and (not file or file.startswith(_STANDARD))
    return Origin.STANDARD if is_standard else Origin.USER
