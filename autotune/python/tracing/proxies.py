"""Proxies for what a traced function captures, which are put into a copy of the function.

A captured array becomes an input of the kernel. `np.zeros`, `math.sqrt`, `len` and SciPy's
`softmax`, which no protocol lets a traced value take over, are replaced by functions that it can.
"""

import builtins
import dis
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autotune.python.containers import Contents, blank_of, entries_of, filled, shape_of
from autotune.python.function import DecoratedFunction
from autotune.python.guards import Hidden
from autotune.python.origin import Origin, origin
from autotune.python.signature import has_native_state, is_value
from autotune.python.source import code_objects
from space.errors import InputError
from space.frontend.programs import special
from space.frontend.tracing.operands import is_traced
from space.ir.types import PARTS, TYPES


class ForwardingProxy:
    """Passes for its target in all but `is`. Only its calls and its attributes' values differ."""

    def __init__(self, target: Any, call: Any, attribute: Callable[[str], Any]) -> None:
        object.__setattr__(self, "parts", (target, call, attribute))

    def __getattribute__(self, name: str) -> Any:
        return _parts(self)[2](name)

    def __eq__(self, other: object) -> bool:
        return _parts(self)[0] is (_parts(other)[0] if type(other) is type(self) else other)

    def __hash__(self) -> int:
        return hash(_parts(self)[0])

    def __repr__(self) -> str:
        return repr(_parts(self)[0])

    def __setattr__(self, name: str, value: object) -> None:
        setattr(_parts(self)[0], name, value)


class CallableProxy(ForwardingProxy):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _parts(self)[1](*args, **kwargs)

    # These three are for `type`.
    def __getitem__(self, key: object) -> Any:
        return _parts(self)[0][key]

    def __subclasscheck__(self, kind: type) -> bool:
        return issubclass(kind, _parts(self)[0])

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, _parts(self)[0])


def _parts(proxy: object) -> Any:
    return object.__getattribute__(proxy, "parts")


class Proxies:
    """Those of one run. An object has one proxy, and none if its id is in `real`."""

    def __init__(
        self,
        functions: Mapping[Any, Callable[..., Any]],
        array: Callable[[str, Any], Any] | None = None,
        real: Collection[int] = (),
        weights: Collection[int] = (),
    ) -> None:
        """`weights` are the ids of arrays that get proxies, and of what leads to them."""
        self._functions = {id(function): proxy for function, proxy in functions.items()}
        self._array, self._real = array, real
        # Proxies, by their owner's id and their key.
        self._hidden: dict[int, dict[Any, Any]] = {key: {} for key in weights}
        self._clones: list[Contents] = []
        self.made: dict[int, tuple[Any, Any]] = {}  # each object and its proxy, by the object's id
        self.namespaces: dict[int, tuple[Any, dict[str, Any]]] = {}  # copies of globals, likewise
        self.cells: set[int] = set()  # the ids of those that were replaced

    def hide(self, hidden: Hidden) -> None:
        """Put these values in their places, in clones of the objects that lead to them."""
        for place, value in hidden.items():
            self._hidden.setdefault(id(place.owner), {})[place.key] = value
            above = place.parent
            while above:
                self._hidden.setdefault(id(above.owner), {})
                above = above.parent

    def clones(self, value: object) -> bool:
        return id(value) in self._hidden and id(value) in self.made

    def refuse_changed_clones(self) -> None:
        if any(each.has_changed() for each in self._clones):
            raise InputError("It changes an object from which it reads a varying value.")

    def function(self, function: FunctionType) -> FunctionType:
        code, real = function.__code__, function.__globals__
        if names_used(code, "STORE_GLOBAL") or names_used(code, "DELETE_GLOBAL"):
            return function  # a copy would lose the change
        names = sorted(names_used(code, "LOAD_GLOBAL"))
        visible = {"len": builtins.len, "type": builtins.type} | real
        namespace = real | {n: self._entry(real, n, n, visible[n]) for n in names if n in visible}
        self.namespaces[id(namespace)] = namespace, real
        assigned = names_used(code, "STORE_DEREF")
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = [cell if name in assigned else self._cell(name, cell) for name, cell in cells]
        copy = FunctionType(code, namespace, None, function.__defaults__, tuple(closure))
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def of(self, name: str, value: Any) -> Any:
        """The value itself if it needs no proxy."""
        if id(value) in self._real:
            return value
        if id(value) not in self.made and (proxy := self._new(name, value)) is not None:
            self.made[id(value)] = value, proxy
        return self.made[id(value)][1] if id(value) in self.made else value

    def argument(self, name: str, value: Any) -> Any:
        return self.of(name, value) if id(value) in self._hidden else value

    def _new(self, name: str, value: Any) -> Any:
        plain = partial(getattr, value)
        if override := self._override(value):
            return CallableProxy(value, override, plain)
        if _has_overrides(value):
            return ForwardingProxy(value, None, lambda name: self._member(plain(name)))
        if function := helper(value):  # copied when it is called, since it may refer to itself
            return CallableProxy(value, lambda *a, **k: self.function(function)(*a, **k), plain)
        if (
            self._array
            and type(value) in (np.ndarray, np.memmap)
            and value.dtype.name in (*TYPES, *PARTS)
        ):
            return self._array(name, value)
        return self._clone(value) if id(value) in self._hidden else None

    def _member(self, value: Any) -> Any:
        is_replaced = self._override(value) or _has_overrides(value)
        return self.of("", value) if is_replaced else value

    def _override(self, value: Any) -> Callable[..., Any] | None:
        if self._array and (own := special.override(value)):
            return lambda *a, **k: (own if is_traced([*a, *k.values()]) else value)(*a, **k)
        return self._functions.get(id(value))

    def _entry(self, owner: object, key: object, name: str, value: Any) -> Any:
        hidden = self._hidden.get(id(owner), {})
        return hidden[key] if key in hidden else self.of(name, value)

    def _cell(self, name: str, cell: CellType) -> CellType:
        with suppress(ValueError):  # it is empty
            proxy = self._entry(cell, "cell_contents", name, cell.cell_contents)
            if proxy is not cell.cell_contents:
                self.cells.add(id(cell))
                return CellType(proxy)
        return cell

    def _clone(self, value: Any) -> Any:
        kind: Any = type(value)
        if not can_clone(value):
            return None
        hidden, (keys, items) = self._hidden[id(value)], entries_of(value)
        if not issubclass(kind, tuple):
            self.made[id(value)] = value, (clone := blank_of(kind))  # its items may lead back to it
        items = [hidden.get(key, self.argument("", x)) for key, x in zip(keys, items, strict=True)]
        if issubclass(kind, tuple):
            return tuple.__new__(kind, items)
        self._clones.append(Contents(filled(clone, keys, items)))
        return clone


def can_clone(value: Any) -> bool:
    kind: Any = type(value)
    if kind is ModuleType or shape_of(kind):
        return True
    return not (has_native_state(kind) or is_value(value) or hasattr(kind, "__del__"))


def helper(value: Any) -> FunctionType | None:
    """The function behind a value, if it is traced with proxies when it is called."""
    if issubclass(type(value), DecoratedFunction) and value.is_traced:
        value = value.function
    if type(value) is FunctionType and origin(value) in (Origin.USER, Origin.INSTALLED):
        return value
    return None


def _has_overrides(value: Any) -> bool:
    is_scipy = type(value) is ModuleType and value.__name__ in ("scipy", "scipy.special")
    return is_scipy or value is np or value is math


@lru_cache(1024)
def names_used(code: CodeType, use: str) -> frozenset[str]:
    return frozenset([each.argval for each in _instructions(code) if each.opname == use])


@lru_cache(16)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for inner in code_objects(code) for each in dis.get_instructions(inner)]
