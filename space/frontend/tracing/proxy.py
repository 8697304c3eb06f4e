"""What keeps Python from telling a traced value from the real one."""

import sys
from typing import Any

import numpy as np

from space.frontend.tracing.graph import Refusal

_INERT = (int, float, bool, str, type(None), np.float32, np.float64, np.ufunc)


class Proxy:
    """It shows the real value's class, and has only that class's attributes.

    So `isinstance` and `hasattr` take the branch that they would take in the plain function.
    """

    def _real_type(self) -> type:
        raise NotImplementedError

    def __getattribute__(self, name: str) -> Any:
        if not _is_called_by_the_tracer():
            real = type(self)._real_type(self)
            if not any(name in vars(each) for each in real.__mro__):
                raise AttributeError(f"{real.__name__!r} object has no attribute {name!r}")
        return (
            type(self)._real_type(self)
            if name == "__class__"
            else object.__getattribute__(self, name)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if not _is_called_by_the_tracer():
            raise Refusal(
                f"Assigning to .{name} cannot be traced. Write y = y.reshape(shape), or "
                "y[...] = value."
            )
        object.__setattr__(self, name, value)


def is_inert(value: Any) -> bool:
    """Whether only Python's, NumPy's and the tracer's code runs, whatever is done with it."""
    if (kind := type(value)) is tuple:
        return all(map(is_inert, value))
    if issubclass(kind, Proxy):  # a real array may hold objects
        return (kind := kind._real_type(value)) is np.ndarray or kind in _INERT
    return kind in _INERT


def _is_called_by_the_tracer() -> bool:
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("space.frontend.")
