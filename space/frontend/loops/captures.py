"""What a function takes from outside: its arguments, and the values that it captures."""

import builtins
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.properties import getter_of, has_effect
from space.frontend.loops.recorder import Recorder
from space.frontend.loops.sequences import Borrowed, like
from space.frontend.loops.views import ArrayRef
from space.frontend.terms.nodes import Position, Read, Tensor, affine, position, stem
from space.frontend.terms.promotion import number, type_name
from space.ir.types import NumpyNumber, is_integer, is_plain_array

Get = Callable[[Any, Any], Any]


def hidden_name(name: str, owner: object, key: Hashable) -> str:
    """An argument of this name is read in place of the captured value."""
    return f"{name if name.isidentifier() else 'captured'}#{id(owner)}.{key!r}"


@dataclass(frozen=True)
class Item:
    """In a container that is an argument: a value that comes as the argument of this name."""

    name: str


class Captured(ABC):
    """Reads globals, closures and attributes, and records each read for the guards."""

    def __init__(self) -> None:
        # A name, `get`, `owner`, `key` and `get(owner, key)`.
        self.reads: dict[Hashable, tuple[str, Get, Any, Hashable, Any]] = {}
        self._given: dict[str, Any] = {}

    @abstractmethod
    def numeric(self, name: str, value: Any) -> Any:
        """A number or an array that is captured, as a value of the function's variables."""

    def variable(self, function: FunctionType, name: str) -> Any:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if name in cells:
            return self._capture(name, getattr, cells[name], "cell_contents")
        namespace = function.__globals__
        if name not in namespace:
            self._read(name, operator.contains, namespace, name)
            namespace = vars(builtins)
        return self._capture(name, operator.getitem, namespace, name)

    def attribute(self, owner: Any, name: str) -> Any:
        package = owner.__name__ if isinstance(owner, ModuleType) else None
        is_settled = package in ("numpy", "math") or isinstance(
            owner, np.dtype | np.finfo | np.iinfo
        )
        if is_settled and hasattr(owner, name):
            return self.lift(name, getattr(owner, name))
        if (getter := getter_of(owner, name)) and has_effect(owner, getter):
            raise InputError(f"Reading {name} changes something. Read it outside, and pass it in.")
        return self._capture(name, getattr, owner, name)

    def item(self, owner: dict[Any, Any], key: Any) -> Any:
        if key not in owner and type(owner) is not Counter:  # reading it might add it
            raise InputError(f"{key} is not defined.")
        return self._capture(str(key), operator.getitem, owner, key)

    def truth(self, value: object) -> bool:
        return bool(self._read(f"the truth of a {type(value).__name__}", _truth, value, bool))

    def lift(self, name: str, value: Any) -> Any:
        """A Python object as a value of the function's variables."""
        if isinstance(value, int | float | complex | NumpyNumber | np.bool | np.ndarray):
            return self.numeric(name, value)
        if isinstance(value, Item) and value.name in self._given:
            return self._given[value.name]
        if isinstance(value, tuple | list) and not _is_plain_sequence(value):
            raise InputError(f"{name} has its own way of indexing. Use tuple({name}).")
        if isinstance(value, list):
            self._read(name, _items, value, tuple)
        function = getattr(value, "py_func", value) if callable(value) else None
        if isinstance(function, FunctionType):
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                self._read(f"{name}.{part}", getattr, function, part)
            if function.__kwdefaults__:
                self._read(f"{name}.__kwdefaults__", _items, function.__kwdefaults__, tuple)
        if isinstance(value, tuple | list):
            items = [self.lift(name, item) for item in value]
            return Borrowed(items) if isinstance(value, list) else like(value, items)
        return value

    def _capture(self, name: str, get: Get, owner: Any, key: Hashable) -> Any:
        value = self._read(name, get, owner, key)
        hidden = self._given.get(hidden_name(name, owner, key))
        return self.lift(name, value) if hidden is None else hidden

    def _read(self, name: str, get: Get, owner: Any, key: Hashable) -> Any:
        if (id(owner), get, key) not in self.reads:
            try:
                value, again = get(owner, key), get(owner, key)
            except (AttributeError, KeyError, ValueError):
                raise InputError(f"{name} is not defined.") from None
            except Exception as error:  # of a property, in a line that may never run
                raise InputError(f"Reading {name} raises {type(error).__name__}.") from None
            is_numeric = isinstance(value, int | float | complex | NumpyNumber | np.ndarray)
            if is_numeric and value is not again and not np.array_equal(value, again, True):
                raise InputError(
                    f"{name} has another value each time that it is read. Read it outside, and "
                    "pass the value in."
                )
            self.reads[id(owner), get, key] = name, get, owner, key, value
        return self.reads[id(owner), get, key][-1]


class Captures(Captured):
    """Numbers that are captured become constants, and arrays become further inputs."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.arguments: dict[Tensor, str] = {}  # the inputs that are parameters, with their names
        self.arrays: dict[int, tuple[Tensor, Any]] = {}  # the other inputs, by the array's id
        self.fixed: set[str] = set()  # the parameters whose values the formula depends on

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters' values."""
        for name, value in arguments.items():
            self._given[name] = self._argument(name, value)
        return {name: self._filled(value) for name, value in self._given.items()}

    def _filled(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return like(value, map(self._filled, value))
        return self._given[value.name] if isinstance(value, Item) else value

    def _argument(self, name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            tensor = self._tensor(name, value)
            self.arguments[tensor] = name
            return ArrayRef.of(tensor)
        if isinstance(value, bool | np.bool) or not isinstance(
            value, int | float | complex | NumpyNumber
        ):
            self.fixed.add(name)
            return self.lift(name, value)
        given = number(value)
        if name in self.recorder.learnt.constants:
            self.fixed.add(name)
            return given
        if name in self.recorder.learnt.counts and is_integer(given.type):
            if given.value < 0 or given.type not in ("int32", "int64"):
                self.fixed.add(name)
                return given
            index = affine(self.recorder.sizes.declare_count(name, given.value, name))
            if given.weak:
                return position(index)
            return Position(index, given.type, weak=False) if index.terms else given
        tensor = Tensor(name, given.type, is_input=True, is_final=True)
        self.arguments[tensor] = name
        if is_integer(given.type):
            self.recorder.integers.add(tensor)
        return Read(tensor, (), given.weak)

    def numeric(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return number(value)
        if id(value) not in self.arrays:
            self.arrays[id(value)] = self._tensor(f"{name}#array{len(self.arrays)}", value), value
        return ArrayRef.of(self.arrays[id(value)][0])

    def _tensor(self, name: str, array: Any) -> Tensor:
        if not is_plain_array(array):
            raise InputError(f"{stem(name)} has operations of its own. Use a plain array.")
        declare = self.recorder.sizes.declare
        shape = [
            declare(f"{stem(name)}{axis}#{name}", extent, f"{stem(name)}.shape[{axis}]")
            for axis, extent in enumerate(array.shape)
        ]
        try:
            return Tensor(name, type_name(array.dtype), tuple(shape), is_input=True)
        except InputError as error:
            raise InputError(f"{stem(name)} is an array of {array.dtype}. {error}") from None


def _items(container: Any, _: object) -> tuple[Any, ...]:
    return tuple(container.items() if isinstance(container, dict) else container)


def _truth(value: object, _: object) -> bool:
    return bool(value)


def _is_plain_sequence(value: Any) -> bool:
    base = list if isinstance(value, list) else tuple
    methods = ("__getitem__", "__iter__", "__len__")
    return all(getattr(type(value), name) is getattr(base, name) for name in methods)
