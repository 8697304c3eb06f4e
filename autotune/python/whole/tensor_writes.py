"""Raises the versions of the tensors that a program's Python statements write."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune.python.containers import flatten
from autotune.runtime.entry.table import TORCH
from autotune.runtime.pytorch import mark_written, tensor_behind

# Bytes. A larger tensor that Python code may write counts as written, since a copy would be slow.
LARGEST_COMPARED = 1 << 20


def run_marking_writes(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """Call Python code, of which nothing says which arrays it writes."""
    if not TORCH.mark_written:
        return function(*arguments)
    _, leaves = flatten(arguments) or ((), arguments)
    tensors = [
        (each, each.tobytes() if each.nbytes <= LARGEST_COMPARED else None)
        for each in leaves
        if isinstance(each, np.ndarray) and each.flags.writeable and tensor_behind(each) is not None
    ]
    try:
        return function(*arguments)
    finally:
        for array, before in tensors:
            if before is None or array.tobytes() != before:
                mark_written(array)
