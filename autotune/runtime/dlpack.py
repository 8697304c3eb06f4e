"""Takes other libraries' tensors, through DLPack, as NumPy arrays over the same memory."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autotune.runtime.pytorch import array_of, is_torch_tensor
from space.errors import InputError
from space.frontend.formula.definition import Definition, Parameter

Arguments = tuple[Sequence[object], object]  # the inputs, and `out`


def is_tensor(value: object) -> bool:
    return has_tensor((value,))


def has_tensor(values: Iterable[object]) -> bool:
    return any(map(_lends, map(type, values)))


@lru_cache(256)
def _lends(kind: type) -> bool:
    return not issubclass(kind, np.ndarray) and hasattr(kind, "__dlpack__")


def viewed(name: str, value: Any) -> Any:
    """A tensor as an array. Any other value is left as it is."""
    if not is_tensor(value):
        return value
    try:
        return array_of(name, value) if is_torch_tensor(value) else _imported(value)
    except InputError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} cannot be used through DLPack: {str(error).rstrip('.')}. "
            "Pass a dense tensor in the CPU's memory, of a type that NumPy has."
        ) from None


def viewed_arguments(definition: Definition, inputs: Sequence[object], out: object) -> Arguments:
    arrays = _all_viewed(definition.inputs, inputs)
    if isinstance(out, tuple):
        return arrays, _all_viewed(definition.outputs, out)
    return arrays, viewed(definition.outputs[0].name, out)


def with_tensors(results: Any, given: Iterable[object], arrays: Iterable[object]) -> Any:
    """The results of a call on `arrays`. One that is among them comes back as it was given."""
    originals = dict(zip(map(id, arrays), given, strict=True))
    if type(results) is tuple:
        return tuple(originals.get(id(result), result) for result in results)
    return originals.get(id(results), results)


def flattened(inputs: Sequence[object], out: object) -> tuple[object, ...]:
    return (*inputs, *out) if isinstance(out, tuple) else (*inputs, out)


def _imported(tensor: Any) -> Any:
    try:
        return np.from_dlpack(tensor, copy=False)
    except (BufferError, TypeError):  # it can only give a copy, or is too old to be asked
        array = np.from_dlpack(tensor)
        array.flags.writeable = False  # a result that went into a copy would be lost
        return array


def _all_viewed(parameters: Sequence[Parameter], values: Sequence[object]) -> tuple[object, ...]:
    """There may be too many values, which is for the call to refuse."""
    return tuple(
        viewed(parameters[place].name if place < len(parameters) else "an argument", value)
        for place, value in enumerate(values)
    )
