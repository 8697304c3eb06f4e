"""Properties. A translation takes one for a constant, which is wrong if its code has a side effect
or reads an array that the function writes."""

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

import numpy as np

MOST_ITEMS = 64
_LAYOUT = ("shape", "size", "ndim", "dtype", "strides", "itemsize", "nbytes")


def getter_of(owner: Any, name: str) -> FunctionType | None:
    """The function that computes an attribute: a property's, or else `__getattr__`."""
    found = inspect.getattr_static(owner, name, None)
    if found is None:
        found = inspect.getattr_static(type(owner), "__getattr__", None)
    else:
        found = found.fget if type(found) is property and not isinstance(owner, type) else None
    return found if type(found) is FunctionType else None


def arrays_read(owner: Any, getter: FunctionType) -> list[Any]:
    """Those whose elements may decide its value."""
    return [each for each in _reached(owner, getter) if isinstance(each, np.ndarray)]


def has_effect(owner: Any, getter: FunctionType) -> bool:
    """Whether it counts or uses something up. It may fill a cache."""
    codes = [each.__code__ for each in _reached(owner, getter) if type(each) is FunctionType]
    return any(map(_updates, codes))


def _reached(owner: Any, getter: FunctionType) -> Iterator[Any]:
    """By the names in its code, and in the code that those lead to."""
    names, seen = set[str](), {id(each): each for each in (owner, getter)}
    while True:
        count = len(names), len(seen)
        for each in list(seen.values()):
            found: list[Any] = []
            if type(each) is FunctionType:
                names |= (own := _used(each.__code__))
                found = [each.__globals__.get(name) for name in own]
            elif type(each) is property:
                found = [each.fget]
            elif type(each) is dict:
                found = [each[name] for name in names & each.keys()]
            elif type(each) in (list, tuple):
                found = list(each[:MOST_ITEMS])
            elif not inspect.ismodule(each) and not isinstance(each, np.ndarray):
                for space in (getattr(each, "__dict__", {}), *map(vars, type(each).__mro__)):
                    found += [space[name] for name in names & space.keys()]
                found += [getattr(each, x, None) for x in names & {*getattr(each, "__slots__", ())}]
            seen |= {id(x): x for x in found if not _is_foreign(x)}
        if count == (len(names), len(seen)):
            return iter(seen.values())


def _is_foreign(value: Any) -> bool:
    is_numpys = type(value) is FunctionType and str(value.__module__).startswith("numpy")
    return is_numpys or value is None or isinstance(value, int | float | str)


@lru_cache(256)
def _used(code: CodeType) -> frozenset[str]:
    """The attributes and globals that it does more with than ask for their shapes or return."""
    found = set[str]()
    for each, after in pairwise(dis.get_instructions(code)):
        is_length = after.opname in ("PRECALL", "CALL") and "len" in code.co_names
        is_layout = after.opname == "LOAD_ATTR" and after.argval in _LAYOUT
        if each.opcode in dis.hasname and not (is_layout or (is_length and after.arg == 1)):
            found.add(each.argval)
    found |= {each for each in code.co_consts if type(each) is str}  # a dict's keys
    inner = [_used(each) for each in code.co_consts if isinstance(each, CodeType)]
    return frozenset(found.union(*inner))


@lru_cache(256)
def _updates(code: CodeType) -> bool:
    steps = [each for each in dis.get_instructions(code) if each.opname != "SWAP"]
    return "next" in code.co_names or any(
        each.opname == "BINARY_OP"
        and each.argrepr.endswith("=")
        and after.opname in ("STORE_ATTR", "STORE_GLOBAL")
        for each, after in pairwise(steps)
    )
