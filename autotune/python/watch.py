"""Notices when something that a traced function could have read has changed."""

import operator
import sys
from array import array
from collections import UserDict, deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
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
from space.errors import InputError
from space.frontend.tracing.array import Array
from space.frontend.tracing.scalar import Scalar

_MISSING = object()
# Code that names one of these can read any attribute.
_REFLECTION = {"getattr", "vars", "__dict__", "asdict", "astuple"}


class Watch:
    """Follows globals, closures, containers, and those attributes that the code has a name for."""

    def __init__(self, function: FunctionType, arguments: Iterable[Any], stood_in: bool) -> None:
        self._package = str(function.__module__).partition(".")[0]
        self._names: set[str] = set()
        objects, known = [each for each in arguments if not isinstance(each, np.ndarray)], -1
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
        if isinstance(value, Array | Scalar):
            raise InputError(
                "It stores a value in a variable or an object outside itself, where a traced "
                "value has no numbers. Return it, and store it outside."
            )
        if function := helper(value):
            self._function(function, stood_in)
            self._follow(function.__defaults__, function.__kwdefaults__)
            return
        match value:
            case np.ndarray() if stood_in and becomes_input(value):
                self._same(lambda: (value.shape, value.dtype))
            case np.ndarray() | np.void() | array() | bytearray() | memoryview():
                self._same(partial(_elements, value))
            case dict() | UserDict() | MappingProxyType():
                self._items(lambda: [*value, *value.values()])
            case list() | set() | deque():
                self._items(partial(list, value))
            case tuple():
                self._follow(*value)
            case partial():
                self._follow(value.func, value.args, value.keywords)
            case MethodType():
                self._follow(value.__func__, value.__self__)
            case BuiltinMethodType():
                self._follow(value.__self__)
            case staticmethod() | classmethod():
                self._follow(value.__func__)
            case property():
                self._follow(value.fget)
            case ModuleType() if is_library(value.__name__):
                pass
            case _:
                self._attributes(value)
                if hasattr(type(value), "__array__") and not isinstance(value, np.generic):
                    self._same(partial(_elements, value))

    def _function(self, function: FunctionType, stood_in: bool) -> None:
        stood_in = stood_in and can_replace_captures(function)
        for cell in function.__closure__ or ():
            self._binding(partial(_contents, cell), stood_in)
        if self._is_foreign(function.__globals__.get("__name__", "")):
            return
        for code in code_objects(function.__code__):
            self._names.update(code.co_names, [c for c in code.co_consts if isinstance(c, str)])
        for name in global_names(function.__code__, "LOAD_GLOBAL"):
            self._binding(partial(function.__globals__.get, name, _MISSING), stood_in)
        for name in global_names(function.__code__, "IMPORT_NAME"):
            relative = f"{function.__globals__.get('__package__')}.{name}".rstrip(".")
            self._follow(sys.modules.get(name), sys.modules.get(relative))

    def _attributes(self, value: Any) -> None:
        classes = value.__mro__ if isinstance(value, type) else type(value).__mro__
        foreign = [each for each in classes if self._is_foreign(each.__module__)]
        own = [each for each in classes if not (each in foreign or is_library(each.__module__))]
        spaces: list[Mapping[str, Any]] = [*map(vars, own), getattr(value, "__dict__", {})]
        is_instance = not isinstance(value, type | ModuleType)
        reads_any = is_instance and bool(foreign or self._names & _REFLECTION)
        for name in {name for each in spaces for name in each}:
            # Python calls `__init__` and its kin with no mention of them.
            is_special = name.startswith("__")
            is_called = is_special and any(helper(each.get(name)) for each in spaces)
            if not (name in self._names or is_called or (reads_any and not is_special)):
                continue
            for each in spaces:
                if isinstance(each.get(name), MemberDescriptorType):  # one of its __slots__
                    self._binding(partial(getattr, value, name, _MISSING))
                else:
                    self._binding(partial(each.get, name, _MISSING))

    def _is_foreign(self, module: str) -> bool:
        """Another installed package's code is too much to follow. Its objects are watched whole."""
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        is_installed = "site-packages" in file or "dist-packages" in file
        return is_installed and module.partition(".")[0] not in (self._package, "autotune")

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


def _elements(value: Any) -> object:
    """A PyTorch tensor that records gradients shows its elements only once it is detached."""
    elements = np.asarray(value.detach() if hasattr(value, "detach") else value)
    return elements.shape, elements.dtype, elements.tobytes()


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING
