"""Between tensors and arrays, wherever they stand in a call's arguments or in its result."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from autotune.runtime.dlpack import viewed
from autotune.runtime.pytorch import tensor_behind

NUMERIC = (np.ndarray, np.generic, int, float, complex)  # in a result, each becomes a tensor
_HOLE = object()


@dataclass(frozen=True)
class Template:
    """Nested tuples, lists and dicts, with a hole for each item of some kind."""

    structure: Any
    leaves: Sequence[Any]

    @staticmethod
    def of(value: Any, kind: Any = torch.Tensor) -> tuple["Template", list[Any]]:
        """With the items that were taken out."""
        leaves, structure = tree_flatten(value)
        rest = [_HOLE if isinstance(each, kind) else each for each in leaves]
        return Template(structure, rest), [each for each in leaves if isinstance(each, kind)]

    @property
    def holes(self) -> list[int]:
        return [n for n, each in enumerate(self.leaves) if each is _HOLE]

    def filled(self, items: Sequence[Any]) -> Any:
        rest = iter(items)
        leaves = [next(rest) if each is _HOLE else each for each in self.leaves]
        return tree_unflatten(leaves, self.structure)


def tensor_of(value: Any) -> Any:
    """With no copy where PyTorch can take the memory, and no tensor has it already."""
    if type(value) is not np.ndarray:
        value = np.array(value)
    elif not value.flags.writeable or (
        value.base is not None
        and (tensor_behind(value) is not None or min(value.strides, default=0) < 0)
    ):
        value = value.copy()
    if value.dtype.kind == "V":
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)


def tensors_of(values: Sequence[Any]) -> list[Any]:
    """No two share memory, since autograd may keep each as a `.grad` and add to it in place."""
    tensors, arrays = [], list[Any]()
    for value in values:
        if isinstance(value, np.ndarray):
            is_shared = any(np.may_share_memory(value, each) for each in arrays)
            arrays.append(value := value.copy() if is_shared else value)
        tensors.append(tensor_of(value) if isinstance(value, NUMERIC) else value)
    return tensors


def array_of(tensor: Any, number: int, is_writable: bool) -> Any:
    own = tensor.detach()
    array = viewed(f"tensor {number}", own if is_writable else own.resolve_conj().resolve_neg())
    if not is_writable:
        array.flags.writeable = False
    return array


def run(
    function: Callable[..., Any],
    call: Template,
    tensors: Sequence[Any],
    writable: Collection[int],
) -> Any:
    """`call` has the arguments and the keywords. A tensor that is returned comes back as itself."""
    arrays = [array_of(tensor, n, n in writable) for n, tensor in enumerate(tensors)]
    args, kwargs = call.filled(arrays)
    template, results = Template.of(function(*args, **kwargs), NUMERIC)
    given = {id(arrays[n]): tensors[n] for n in writable}
    return template.filled(tensors_of([given.get(id(x), x) for x in results]))
