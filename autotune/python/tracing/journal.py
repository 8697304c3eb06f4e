"""An undo log of what a traced function may change outside itself.

A trace that comes to nothing is undone, so that the function can be run once in its place. Before
each line runs, the state that its names can lead to is saved. What could not be put back, such as
an iterator or a file, is refused then.
"""

import dis
import gc
import random
import sys
import threading
from array import array
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import is_
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotune.python.origin import MUTED, Origin, is_native, origin, package_of
from autotune.python.signature import slots, stored_items
from autotune.python.tracing.kinds import CACHE
from space.errors import InputError

MOST_OBJECTS = 10_000
LARGEST_ARRAY = 1 << 26  # bytes. The guards notice a write to a larger one, and it is an error
_MISSING = object()
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_HOLDERS = (partial, MethodType, property, staticmethod, classmethod)
_TRANSFERS = {"read", "recv", "set", "write", "writerow", "writerows", "send", "sendall", "execute"}
_REFLECTION = {"setattr", "delattr", "vars", "__dict__", "__setattr__"}
# With none of these, a container has been changed by another thread, and is left as it is.
_CHANGES = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem"),
    *("popleft", "remove", "reverse", "rotate", "setdefault", "sort", "update", "move_to_end"),
    *("heappop", "heappush", "heapreplace", "insort", "shuffle", "copyto", "fill", "at", "out"),
    *("__setitem__", "__delitem__", "setitem", "delitem"),
    *("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR", "+=", "-=", "*=", "/=", "|=", "&=", "^="),
}


class CannotUndo(BaseException):
    """Raised inside the function, which must not catch it. Its argument is a class."""

    def __str__(self) -> str:
        return (
            f"It uses a {self.args[0].__name__} from outside itself, which a kernel would not. "
            "Use that outside, and pass the values in."
        )


class Journal:
    def __init__(self, function: FunctionType, arguments: Iterable[Any]) -> None:
        self._names: set[str] = set()  # of attributes and operations, in the lines so far
        self._stored: set[str] = set()  # the attributes and globals that those lines assign
        self._transfers: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._owners: list[tuple[Any, dict[str, Any]]] = []  # with their attributes as they were
        self._globals: dict[tuple[int, str], tuple[dict[str, Any], Any]] = {}
        self._states: list[tuple[Callable[[], Any], Callable[[Any], Any], Any, bool]] = []
        self._pending = [function, *[x for x in arguments if not isinstance(x, np.ndarray)]]

    def before(self, line: Sequence[dis.Instruction], names: dict[str, Any] | None) -> None:
        """`names` are the line's globals, or None if it is a library's."""
        words = {word for each in line for word in _words(each)}
        self._stored |= {x.argval for x in line if x.opname.endswith(("E_ATTR", "E_GLOBAL"))}
        if names is not None:
            self._transfers |= words & _TRANSFERS
            for name in [each.argval for each in line if each.opname.endswith("_GLOBAL")]:
                saved = names, names.get(name, _MISSING)
                self._pending.append(self._globals.setdefault((id(names), name), saved)[1])
            for name in [each.argval for each in line if each.opname == "IMPORT_NAME"]:
                self._pending += map(sys.modules.get, (name, name.partition(".")[0]))
            if "rvs" in words and "numpy.random" in sys.modules:  # SciPy draws from it
                self._pending.append(np.random.rand)
        if new := words - self._names:
            self._names |= new
            self._pending += [old[name] for _, old in self._owners for name in new & old.keys()]
        while self._pending and len(self._seen) < MOST_OBJECTS:
            value = self._pending.pop()
            if type(value) not in _ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._save(value)
        for kind in map(type, self._seen.values() if self._transfers & words else ()):
            if is_native(kind) and self._transfers & words & {*dir(kind)}:
                raise CannotUndo(kind)

    @property
    def objects(self) -> Iterable[Any]:
        """Those that the lines so far can lead to."""
        return self._seen.values()

    def undo(self) -> bool:
        """Whether anything had changed."""
        steps = list(self._changes())
        for step in steps:
            step()
        return bool(steps)

    def has_changes(self) -> bool:
        return any(self._changes())

    def _changes(self) -> Iterator[Callable[[], Any]]:
        is_ours = threading.active_count() == 1 or not self._names.isdisjoint(_CHANGES)
        for read, write, old, is_container in self._states:
            if (is_ours or not is_container) and not _holds(read, old):
                yield partial(write, old)
        for (_, name), (names, old) in self._globals.items():
            if name in self._stored and names.get(name, _MISSING) is not old:
                yield partial(_put, names, name, old)
        for owner, old in self._owners:
            now = _attributes(owner)
            for name in {*old, *now} if self._names & _REFLECTION else self._stored:
                if now.get(name, _MISSING) is not old.get(name, _MISSING):
                    yield partial(_put_attribute, owner, name, old.get(name, _MISSING))

    def _save(self, value: Any) -> None:
        kind: Any = type(value)
        if package_of(kind) in MUTED or kind is object:
            return
        if issubclass(kind, Iterator):
            raise CannotUndo(kind)
        if state := _state(value):
            read, write, is_container = state
            self._states.append((read, write, read(), is_container))
        self._pending += _held(value)
        whose = origin(value if issubclass(kind, type | ModuleType) else kind)
        if issubclass(kind, ModuleType) and whose is not Origin.USER:
            if value.__name__ not in ("numpy", "numpy.random", "random"):
                return
        elif issubclass(kind, type) and is_native(value):
            return
        if _has_dict(value) or slots(kind):
            self._owners.append((value, old := _attributes(value)))
            self._pending += [old[name] for name in self._names & old.keys()]


def may_change(instruction: dis.Instruction) -> bool:
    """Whether it may be part of a change to a container's items or an object's attributes."""
    words = {*_words(instruction)}
    return bool(words & _CHANGES or words & {"STORE_ATTR", "DELETE_ATTR", *_REFLECTION})


def _words(instruction: dis.Instruction) -> Iterator[str]:
    yield instruction.argrepr if instruction.opname == "BINARY_OP" else instruction.opname
    if instruction.opcode in dis.hasname or instruction.opcode in dis.hasconst:
        value = instruction.argval
        yield from [x for x in (value if type(value) is tuple else [value]) if type(x) is str]


def _held(value: Any) -> list[Any]:
    """What it leads to, whatever names the code has."""
    kind = type(value)
    if kind is FunctionType:
        is_own = origin(value) in (Origin.USER, Origin.INSTALLED)
        return [value.__closure__, value.__defaults__, value.__kwdefaults__] * is_own
    if issubclass(kind, (*_HOLDERS, CellType)):
        return gc.get_referents(value)
    if kind is BuiltinMethodType or kind.__name__ == "cython_function_or_method":
        return [getattr(value, "__self__", None)]
    if issubclass(kind, dict | list | set | deque | tuple):
        return [kind, *stored_items(value)]
    return [*value.__bases__] if issubclass(kind, type) else [kind]


def _state(value: Any) -> tuple[Callable[[], Any], Callable[[Any], Any], bool] | None:
    """How to read and write what it holds besides attributes, and whether it is a container."""
    kind, generators = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, dict | list | set | deque):
        return partial(stored_items, value), partial(_refill, value), True
    if issubclass(kind, np.ndarray | bytearray | array):
        if (elements := np.asarray(value)).flags.writeable and elements.nbytes <= LARGEST_ARRAY:
            return elements.copy, partial(np.copyto, elements), True
    elif kind is CellType:
        return partial(gc.get_referents, value), partial(_refill, value), False
    elif kind is CACHE:  # it may have kept a traced value
        return lambda: value.cache_info().misses, lambda _: value.cache_clear(), False
    elif issubclass(kind, random.Random) and kind is not random.SystemRandom:
        return value.getstate, value.setstate, False
    elif generators and issubclass(kind, generators.RandomState):
        return partial(value.get_state, legacy=False), value.set_state, False
    elif generators and issubclass(kind, generators.Generator | generators.BitGenerator):
        bits = getattr(value, "bit_generator", value)
        return lambda: bits.state, partial(setattr, bits, "state"), False
    return None


def _holds(read: Callable[[], Any], old: Any) -> bool:
    with suppress(InputError):  # it has a traced value as a key
        return _is_same(read(), old)
    return False


def _is_same(now: Any, old: Any) -> bool:
    if type(old) is list:
        return len(now) == len(old) and all(map(is_, now, old))
    if type(old) is dict:
        return all(_is_same(now[key], old[key]) for key in old)
    return bool(now.tobytes() == old.tobytes() if isinstance(old, np.ndarray) else now == old)


def _refill(container: Any, items: list[Any]) -> None:
    """The reverse of `stored_items`."""
    if type(container) is CellType:
        return _put_attribute(container, "cell_contents", items[0] if items else _MISSING)
    base: Any = next(x for x in (OrderedDict, dict, list, set, deque) if isinstance(container, x))
    base.clear(container)
    if issubclass(base, dict):
        for key, value in zip(items, items[len(items) // 2 :], strict=False):
            base.__setitem__(container, key, value)
    else:
        (set.update if base is set else base.extend)(container, items)
    return None


def _has_dict(owner: Any) -> bool:
    kind = type(owner)
    return bool(kind.__dictoffset__) or issubclass(kind, threading.local)


def _attributes(owner: Any) -> dict[str, Any]:
    found = dict(vars(owner)) if _has_dict(owner) else {}
    kind: Any = type(owner)
    for name in () if is_native(kind) else slots(kind):
        with suppress(AttributeError):
            found[name] = object.__getattribute__(owner, name)
    return found


def _put(names: dict[str, Any], name: str, value: Any) -> None:
    if value is _MISSING:
        del names[name]
    else:
        names[name] = value


def _put_attribute(owner: Any, name: str, value: Any) -> None:
    """It runs none of the owner's code."""
    base: Any = type if isinstance(owner, type) else object
    kind: Any = type(owner)
    if base is object and _has_dict(owner) and name not in slots(kind):
        _put(vars(owner), name, value)
    elif value is _MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)
