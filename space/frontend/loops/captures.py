"""What a function takes from outside: its arguments, and the values that it captures."""

import builtins
import operator
from collections.abc import Callable, Hashable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.recorder import Recorder
from space.frontend.loops.sequences import List, like
from space.frontend.loops.views import ArrayRef
from space.frontend.terms.nodes import Position, Read, Tensor, affine, position, stem
from space.frontend.terms.promotion import number, type_name
from space.ir.types import is_integer

Fetch = Callable[[], Any]


class Captures:
    """Numbers that are captured become constants, and arrays become further inputs."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.arguments: dict[Tensor, str] = {}  # the inputs that are parameters, with their names
        self.arrays: dict[int, tuple[Tensor, Any]] = {}  # the other inputs, by the array's id
        self.fixed: set[str] = set()  # the parameters whose values the formula depends on
        self.watched: dict[Hashable, tuple[Fetch, Any]] = {}

    def argument(self, name: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            tensor = self._tensor(name, value)
            self.arguments[tensor] = name
            return ArrayRef.of(tensor)
        if isinstance(value, bool | np.bool) or not isinstance(value, int | float | np.number):
            self.fixed.add(name)
            return self.lift(name, value)
        given = number(value)
        if name in self.recorder.learnt.counts and is_integer(given.type):
            self.fixed.add(name)
            if given.value < 0 or given.type not in ("int32", "int64"):
                return given
            index = affine(self.recorder.sizes.declare(name, int(value)))
            if given.weak:
                return position(index)
            return Position(index, given.type, weak=False) if index.terms else given
        tensor = Tensor(name, given.type, is_input=True, is_final=True)
        self.arguments[tensor] = name
        if is_integer(given.type):
            self.recorder.integers.add(tensor)
        return Read(tensor, (), given.weak)

    def variable(self, function: FunctionType, name: str) -> Any:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if name in cells:
            return self._watch(name, cells[name], "cell_contents", getattr)
        if name not in function.__globals__ and hasattr(builtins, name):
            return getattr(builtins, name)
        return self._watch(name, function.__globals__, name, operator.getitem)

    def attribute(self, owner: Any, name: str) -> Any:
        package = getattr(owner, "__name__", None)
        is_settled = package in ("numpy", "math") or isinstance(
            owner, np.dtype | np.finfo | np.iinfo
        )
        if is_settled and hasattr(owner, name):
            return self.lift(name, getattr(owner, name))
        return self._watch(name, owner, name, getattr)

    def item(self, owner: dict[Any, Any], key: Any) -> Any:
        return self._watch(str(key), owner, key, operator.getitem)

    def lift(self, name: str, value: Any) -> Any:
        """A Python object as a value of the function's variables."""
        if isinstance(value, int | float | complex | np.number | np.bool):
            return number(value)
        if isinstance(value, np.ndarray):
            if id(value) not in self.arrays:
                self.arrays[id(value)] = (
                    self._tensor(f"{name}#array{len(self.arrays)}", value),
                    value,
                )
            return ArrayRef.of(self.arrays[id(value)][0])
        if isinstance(value, list):
            self.watched[id(value)] = partial(_holds, value, tuple(value)), True
        if isinstance(value, tuple | list):
            items = [self.lift(name, item) for item in value]
            return List(items) if isinstance(value, list) else like(value, items)
        return value

    def _watch(self, name: str, owner: Any, key: Hashable, get: Callable[[Any, Any], Any]) -> Any:
        fetch = partial(get, owner, key)
        try:
            value = fetch()
        except (AttributeError, KeyError, ValueError):
            raise InputError(f"{name} is not defined.") from None
        self.watched[id(owner), key] = fetch, value
        return self.lift(name, value)

    def _tensor(self, name: str, array: Any) -> Tensor:

        shape = [
            self.recorder.sizes.declare(f"{stem(name)}{axis}#{name}", extent)
            for axis, extent in enumerate(array.shape)
        ]
        try:
            return Tensor(name, type_name(array.dtype), tuple(shape), is_input=True)
        except InputError as error:
            raise InputError(f"{stem(name)} is an array of {array.dtype}. {error}") from None


def _holds(items: list[Any], before: tuple[Any, ...]) -> bool:
    return len(items) == len(before) and all(map(operator.is_, items, before))
