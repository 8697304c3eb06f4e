"""`autotune.constant`: weights that kernels may pack, transform and fold once."""

from typing import Any

import numpy as np

from autotune.python.containers import Structure, flatten, is_array
from autotune.runtime.constants import as_constant
from autotune.runtime.dlpack import viewed
from space.errors import InputError
from space.ir.types import is_plain_array

MOST_ITEMS = 1 << 16


def constant(value: Any) -> Any:
    """A read-only snapshot of an array, which is usable wherever an array is.

    What a kernel computes from constants alone is computed on the first call, and kept for as long
    as they are. Of a tuple, list, dict or dataclass with arrays in it, it gives a new one in which
    each is a constant.
    """
    if isinstance(value, np.ndarray):
        return _snapshot(value)
    if not (flat := flatten([value], most=MOST_ITEMS)):
        return _snapshot(value)
    structure, leaves = flat
    arrays = {id(leaf): leaf for leaf in leaves if is_array(leaf)}  # tied weights stay tied
    made = {key: _snapshot(array) for key, array in arrays.items()}
    return Structure(structure).build([made.get(id(leaf), leaf) for leaf in leaves])[0]


def _snapshot(value: Any) -> Any:
    value = viewed("A constant", value.detach() if hasattr(value, "detach") else value)
    if isinstance(value, np.ndarray) and not is_plain_array(value):
        raise InputError(
            f"A {type(value).__name__} has operations of its own, which a constant would lose. "
            "Pass a plain array."
        )
    try:
        array = np.asarray(value)
    except ValueError:  # rows of different lengths
        array = np.empty((), object)
    if array.dtype.kind in "OSUTMm" or array.dtype.names:
        raise InputError(
            f"A constant holds numbers, and this {type(value).__name__} has elements of type "
            f"{array.dtype.name}. Pass an array, or a tuple, list, dict or dataclass of arrays."
        )
    return as_constant(array)
