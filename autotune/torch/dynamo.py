"""Keeps `torch.compile` from reading an operator's Python. It runs that on fake tensors instead.

Importing Dynamo takes a second, so this module is imported only by code that Dynamo is reading.
"""

from typing import Any

import torch

from autotune.torch.graph import OPERATORS


def apply(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return OPERATORS[key].apply(args, kwargs)


torch.compiler.allow_in_graph(apply)
