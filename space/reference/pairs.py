"""Complex arrays as a program has them: real, with a last axis for the two parts."""

from typing import Any

import numpy as np

from space.ir.program import Tensor
from space.reference.grid import Array


def as_pairs(array: Array) -> Array:
    """A view. A real array stays as it is."""
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def stored(value: Any, tensor: Tensor) -> Array:
    """An argument's elements in its tensor's type, whether or not they are pairs already."""
    if tensor.is_complex and np.ndim(value) < len(tensor.shape):
        return as_pairs(np.asarray(value, np.result_type(tensor.type, 1j)))
    return np.asarray(value, tensor.type)


def declared(array: Array, tensor: Tensor) -> Array:
    """A view of a tensor's elements, as a caller has them."""
    if not tensor.is_complex:
        return array
    pairs = array if array.strides[-1] == array.itemsize else array.copy()
    return pairs.view(np.result_type(array, 1j))[..., 0]
