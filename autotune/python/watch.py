"""Notices when something that a traced function could have read has changed."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotune.python.function import code_objects
from autotune.python.stand_ins import (
    becomes_input,
    can_replace_captures,
    global_names,
    helper,
    is_library,
)

_MISSING = object()


class Watch:
    """Follows globals, closures, containers, and those attributes that the code has a name for."""

    def __init__(self, function: FunctionType, arguments: Iterable[Any], stood_in: bool) -> None:
        self._names = {"__call__", "__getitem__", "__getattr__"}
        objects, known = [each for each in arguments if not isinstance(each, np.ndarray)], 0
        while known < len(self._names):  # a method may name attributes of an object seen earlier
            known = len(self._names)
            self._checks: list[Callable[[], bool]] = []
            self._seen: dict[tuple[int, bool], object] = {}
            self._function(function, stood_in)
            self._follow(*objects)

    def is_current(self) -> bool:
        return all(map(operator.call, self._checks))

    def _follow(self, *values: Any, stood_in: bool = False) -> None:
        for value in values:
            is_plain = value is None or type(value) in (bool, int, float, str)
            if not is_plain and (id(value), stood_in) not in self._seen:
                self._seen[id(value), stood_in] = value
                self._visit(value, stood_in)

    def _visit(self, value: Any, stood_in: bool) -> None:
        if function := helper(value):
            self._function(function, stood_in)
            self._follow(function.__defaults__, function.__kwdefaults__)
            return
        match value:
            case np.ndarray() if stood_in and becomes_input(value):
                self._same(lambda: (value.shape, value.dtype))
            case np.ndarray():
                self._same(lambda: (value.shape, value.dtype, value.tobytes()))
            case dict():
                self._items(lambda: [*value, *value.values()])
            case list() | set() | deque():
                self._items(partial(list, value))
            case tuple():
                self._follow(*value)
            case partial():
                self._follow(value.func, value.args, value.keywords)
            case MethodType():
                self._follow(value.__func__, value.__self__)
            case staticmethod() | classmethod():
                self._follow(value.__func__)
            case property():
                self._follow(value.fget)
            case ModuleType() if is_library(value.__name__):
                pass
            case _:
                self._attributes(value)

    def _function(self, function: FunctionType, stood_in: bool) -> None:
        stood_in = stood_in and can_replace_captures(function)
        for code in code_objects(function.__code__):
            self._names.update(code.co_names, [c for c in code.co_consts if isinstance(c, str)])
        for name in global_names(function.__code__, "LOAD_GLOBAL"):
            self._binding(partial(function.__globals__.get, name, _MISSING), stood_in)
        for cell in function.__closure__ or ():
            self._binding(partial(_contents, cell), stood_in)

    def _attributes(self, value: Any) -> None:
        classes = value.__mro__ if isinstance(value, type) else type(value).__mro__
        spaces: list[Mapping[str, Any]] = [vars(c) for c in classes if not is_library(c.__module__)]
        spaces.append(getattr(value, "__dict__", {}))
        for name in [name for name in self._names if any(name in each for each in spaces)]:
            for each in spaces:
                if isinstance(each.get(name), MemberDescriptorType):  # one of its __slots__
                    self._binding(partial(getattr, value, name, _MISSING))
                else:
                    self._binding(partial(each.get, name, _MISSING))

    def _binding(self, read: Callable[[], Any], stood_in: bool = False) -> None:
        value = read()
        self._checks.append(lambda: read() is value)
        self._follow(value, stood_in=stood_in)

    def _items(self, read: Callable[[], list[Any]]) -> None:
        items = read()
        self._checks.append(
            lambda: len(now := read()) == len(items) and all(map(operator.is_, now, items))
        )
        self._follow(*items)

    def _same(self, read: Callable[[], object]) -> None:
        state = read()
        self._checks.append(lambda: read() == state)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING
