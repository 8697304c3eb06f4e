"""Finds the arrays that a traced function can reach behind objects, and the objects on the way."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np

from autotune.python.containers import entries_of, shape_of
from autotune.python.origin import Origin, origin
from autotune.python.tracing.proxies import can_clone, helper, names_used
from autotune.runtime.constants import snapshot_of

MOST_OBJECTS = 10_000
LONGEST = 4096  # items. A longer container, such as a vocabulary, is not looked into


class Weights:
    """What it misses stays a real array in the trace, and is then guarded as any other is."""

    def __init__(self, function: FunctionType, arguments: Iterable[Any]) -> None:
        pending = [function, *[each for each in arguments if not isinstance(each, np.ndarray)]]
        seen, holders = dict[int, Any](), defaultdict[int, list[int]](list)
        while pending and len(seen) < MOST_OBJECTS:
            if id(value := pending.pop()) in seen:
                continue
            seen[id(value)] = value
            if own := function if value is function else helper(value):
                pending += _captured(own)
                continue
            for item in _items(value):
                holders[id(item)].append(id(value))
                pending.append(item)
        arrays = [each for each in seen.values() if type(each) in (np.ndarray, np.memmap)]
        self.has_constants = any(map(snapshot_of, arrays))
        self.ids: set[int] = set()
        reached = list(map(id, arrays))
        while reached:
            if (key := reached.pop()) not in self.ids:
                self.ids.add(key)
                reached += holders[key]
        self._kept = seen  # so that the ids stay theirs


def _captured(function: FunctionType) -> list[Any]:
    names = function.__globals__
    found = [names[name] for name in names_used(function.__code__, "LOAD_GLOBAL") & names.keys()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            found.append(cell.cell_contents)
    return found


def _items(value: Any) -> list[Any]:
    kind: Any = type(value)
    is_own = origin(kind) in (Origin.USER, Origin.INSTALLED) and not issubclass(kind, type)
    if not (shape_of(kind) or (is_own and can_clone(value))):
        return []
    items = entries_of(value)[1]
    return list(items) if len(items) <= LONGEST else []
