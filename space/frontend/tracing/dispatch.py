"""The table of NumPy's functions that can be traced, and the refusal of all others."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from types import MethodType
from typing import Any, TypeVar

import numpy as np

from space.errors import InputError
from space.frontend.tracing.graph import Refusal
from space.frontend.tracing.proxy import is_inert

Handler = TypeVar("Handler", bound=Callable[..., Any])

# By the name under `np`: "sum", "linalg.norm", "add.reduce". Parameters have NumPy's names.
HANDLERS: dict[str, Callable[..., Any]] = {}
MOVE_IT_OUT = "Call it outside the fused function, and pass its result in."


_signature = cache(inspect.signature)


def implements(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def function_name(function: Callable[..., Any]) -> str:
    """With its module under `np`, since np.emath.sqrt is not np.sqrt."""
    module, name = function.__module__, function.__name__
    return (
        name if getattr(np, name, None) is function else f"{module}.{name}".removeprefix("numpy.")
    )


def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        if method == "outer":
            return call("ufunc.outer", (ufunc, *args), kwargs)
        return call(name if method == "__call__" else f"{name}.{method}", args, kwargs)
    is_scipy = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    if is_scipy and method == "__call__":
        return call(f"scipy.special.{name}", (ufunc, *args), kwargs)
    raise Refusal(f"The ufunc {name} cannot be traced. {MOVE_IT_OUT}")


def handle(name: str, /, *args: Any, **options: Any) -> Any:
    """Run a handler, with `sys.settrace` off if none of the user's code can run in it.

    A trace function halves the speed of all Python. From 3.12 on, setting one is costly itself.
    """
    recorder = sys.gettrace() if sys.version_info < (3, 12) else None
    if not (isinstance(recorder, MethodType) and is_inert((*args, *options.values()))):
        return HANDLERS[name](*args, **options)
    try:
        sys.settrace(None)
        return HANDLERS[name](*args, **options)
    finally:
        sys.settrace(recorder)


@cache
def _binding_error(handler: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> str:
    try:
        _signature(handler).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError as error:
        return str(error)
    return ""


def call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    label = name if name.startswith("scipy") else f"np.{name}"
    if name not in HANDLERS:
        raise Refusal(f"{label} cannot be traced. {MOVE_IT_OUT}")
    options = dict(kwargs)
    out = options.pop("out", None)
    signature = _signature(HANDLERS[name])
    if unknown := [keyword for keyword in options if keyword not in signature.parameters]:
        near = get_close_matches(unknown[0], signature.parameters, n=1)
        fix = f"Did you mean {near[0]}=?" if near else "Write that step with other functions."
        raise Refusal(f"{label} cannot be traced with {unknown[0]}=. {fix}")
    if problem := _binding_error(HANDLERS[name], len(args), tuple(options)):
        raise Refusal(f"{label}: {problem}. Give its options by keyword.")
    try:
        result = handle(name, *args, **options)
    except Refusal:
        raise
    except InputError as error:
        raise Refusal(*error.args) from None
    except (TypeError, ValueError, IndexError, OverflowError) as error:  # as NumPy would raise
        raise Refusal(f"{label}: {error}") from error
    return result if out is None else HANDLERS["out="](out, result)
