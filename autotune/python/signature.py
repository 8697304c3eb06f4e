"""Signatures: what a translation assumes of a call's arguments, apart from their sizes."""

from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache
from struct import calcsize
from types import BuiltinMethodType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from space.ir.types import NumpyNumber, is_plain_array

_VARIABLES = (np.ndarray, int, float, complex, NumpyNumber)
DEEPEST_VALUE = 8  # below this, a nested value counts by its identity, so cycles end

Path = tuple[int, ...]  # to a number in a tuple, from the position of that argument


def is_constant(value: object) -> bool:
    """Whether it is neither an array nor a number that a dispatch table can compare."""
    return not isinstance(value, _VARIABLES) or isinstance(value, Enum)


def types_of(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        (type(x), x.ndim, x.dtype) if isinstance(x, np.ndarray) else type(x) for x in arguments
    )


def constants_of(arguments: Sequence[Any], varying: Sequence[Path] = ()) -> Hashable:
    """The signatures of the constants. The numbers at `varying` count only by their types."""
    for path in varying:
        arguments = with_item(tuple(arguments), path, type(item_at(arguments, path)))
    return tuple([(n, constant_signature(x)) for n, x in enumerate(arguments) if is_constant(x)])


def unfit_argument(name: str, value: Any) -> str | None:
    """What keeps the value from being an array, a number or a constant of a kernel."""
    if isinstance(value, np.matrix):
        return f"{name} is an np.matrix, whose * is no array's. Pass np.asarray({name})."
    if isinstance(value, np.ndarray) and not is_plain_array(value):
        kind = "masked array" if isinstance(value, np.ma.MaskedArray) else type(value).__name__
        return f"{name} is a {kind}, with operations of its own. Pass a plain array."
    try:
        is_record = is_dataclass(value) or isinstance(value, SimpleNamespace)
        if not isinstance(value, np.ndarray) and (is_value(value) or not is_record):
            hash(value)
    except TypeError:
        return (
            f"{name} is of type {type(value).__name__}. Pass np.asarray({name}), "
            "or a tuple of constants, or a tuple, list, dict or dataclass of arrays."
        )
    return None


def numbers_in(value: Any, path: Path) -> Iterator[Path]:
    """The paths to those in a tuple or a named tuple, at any depth."""
    if _is_plain_tuple(value):
        for n, item in enumerate(value):
            if isinstance(item, int | float | NumpyNumber) and not isinstance(item, bool | Enum):
                yield (*path, n)
            yield from numbers_in(item, (*path, n))


def item_at(values: Any, path: Path) -> Any:
    for n in path:
        values = values[n]
    return values


def with_item(values: Any, path: Path, item: object) -> Any:
    if not path:
        return item
    if not _is_plain_tuple(values):
        raise TypeError("only a tuple has items")
    items = list(values)
    items[path[0]] = with_item(items[path[0]], path[1:], item)
    return getattr(values, "_make", tuple)(items)


def _is_plain_tuple(value: object) -> bool:
    is_named = isinstance(value, tuple) and hasattr(value, "_make")
    return type(value) is tuple or (is_named and not hasattr(value, "__dict__"))


def is_value(value: object) -> bool:
    """Whether it hashes by its contents, which is how a class says that it is immutable."""
    hasher: object = type(value).__hash__
    return hasher is not object.__hash__ and hasher is not None and value is not None


def constant_signature(value: Any, depth: int = 0) -> Hashable:
    """Equal only if no code could tell the values apart but by `is`.

    `==` will not do: 1 == 1.0, 0.0 == -0.0, and a class may leave fields out of it. An object that
    is no value counts by its id, so whoever keeps a signature keeps the object too.
    """
    kind: Any = type(value)
    if kind in (str, int, bool, bytes):
        return kind, value
    if kind is float:
        return kind, value.hex()
    if not is_value(value) or depth > DEEPEST_VALUE:
        return id(value)
    if kind is tuple:
        return tuple([constant_signature(item, depth + 1) for item in value])
    if kind is MethodType or kind is BuiltinMethodType:
        return value, id(value.__self__)
    parts = list(getattr(value, "__dict__", {}).items()) if kind.__dictoffset__ else []
    parts += [(name, getattr(value, name, kind)) for name in slots(kind)]
    own: object = None
    if isinstance(value, tuple | frozenset):
        parts += enumerate(value)
    elif has_native_state(kind):
        own = value, repr(value)
    return kind, own, *[(name, constant_signature(part, depth + 1)) for name, part in parts]


def stored_items(container: Any) -> list[Any]:
    """A dict's keys and then its values. As they are stored, whatever methods a subclass has."""
    bases = (OrderedDict, dict, list, set, deque, tuple, frozenset)
    base: Any = next(base for base in bases if isinstance(container, base))
    items = list(base.__iter__(container))
    if base is OrderedDict:
        return items + [dict.__getitem__(container, key) for key in items]
    return items + list(dict.values(container)) if base is dict else items


@lru_cache(1024)
def slots(kind: Any) -> tuple[str, ...]:
    entries = [entry for base in kind.__mro__ for entry in vars(base).items()]
    members = [name for name, each in entries if type(each) is MemberDescriptorType]
    return tuple(name for name in members if name != "__dict__")


@lru_cache(1024)
def has_native_state(kind: Any) -> bool:
    """Whether its instances are larger than their attributes account for."""
    words = len(slots(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    visible = object.__basicsize__ + words * calcsize("P")
    return bool(kind.__basicsize__ > visible or kind.__itemsize__)


def blank(value: Any, sizes: Mapping[int, int]) -> Any:
    """An array's type and shape, with these sizes replaced, and none of its memory."""
    if not isinstance(value, np.ndarray):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), [sizes.get(n, n) for n in value.shape])
