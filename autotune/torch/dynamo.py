"""Keeps `torch.compile` from reading an operator's Python. It runs that on fake tensors instead.

Importing Dynamo takes a second, so this module is imported only by code that Dynamo is reading.
"""

from typing import Any

import torch

from autotune.torch.graph import OPERATORS


def apply(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return OPERATORS[key].apply(_plain(args), _plain(kwargs))


def _plain(value: Any) -> Any:
    """A graph has lists and dicts of its own, which a kernel would take for opaque objects."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    is_tuple = type(value) is tuple or hasattr(value, "_fields")
    return tuple.__new__(type(value), map(_plain, value)) if is_tuple else value


torch.compiler.allow_in_graph(apply)
