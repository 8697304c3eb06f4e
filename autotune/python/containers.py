"""Tuples, lists, dicts and records of arrays, as a structure and its leaves.

[{"w": a, "b": b}, None]   ->   (list, 2), (dict, ("w", "b")), LEAF, LEAF, None   and   a, b
"""

import re
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import is_dataclass
from functools import lru_cache
from keyword import iskeyword
from operator import is_
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from autotune.python.origin import is_native
from autotune.python.signature import has_native_state, slots
from autotune.runtime.dlpack import is_tensor
from space.frontend.formula.declarations import python_name

MOST_ITEMS, DEEPEST = 4096, 16  # of a call's arguments. A cycle ends at the second
LEAF = 0

# In preorder. A container's has its class, and its length or its keys. None and text stand as such.
Tokens = tuple[Any, ...]


class _TooLarge(Exception):
    pass


def flatten(
    values: Sequence[Any],
    always: Collection[int] = (),
    records: bool = True,
    most: int = MOST_ITEMS,
) -> tuple[Tokens, list[Any]] | None:
    """None if nothing is opened: only a container with an array in it is, or one in `always`."""
    tokens, leaves, is_opened = list[Any](), list[Any](), False

    def visit(value: Any, depth: int) -> None:
        kind: Any = type(value)
        if value is None or kind is str:
            return tokens.append(value)
        shape = shape_of(kind)
        keys, items = entries_of(value) if shape and (records or shape != "record") else (None, ())
        if keys is None or not (shape == "sequence" or _KEY_TYPES.issuperset(map(type, keys))):
            tokens.append(LEAF)
            return leaves.append(value)
        if depth > DEEPEST or len(tokens) + len(items) > most:
            raise _TooLarge
        tokens.append((kind, len(items) if shape == "sequence" else keys))
        for item in items:
            if type(item) is np.ndarray:  # which only saves time
                tokens.append(LEAF)
                leaves.append(item)
            else:
                visit(item, depth + 1)

    for position, value in enumerate(values):
        start, first = len(tokens), len(leaves)
        kind: Any = type(value)
        if shape_of(kind):
            try:
                visit(value, 0)
            except _TooLarge:
                return None
            if tokens[start] != LEAF and (position in always or any(map(is_array, leaves[first:]))):
                is_opened = True
                continue
        tokens[start:], leaves[first:] = [LEAF], [value]
    return (tuple(tokens), leaves) if is_opened else None


_KEY_TYPES = {str, int}  # two of these are equal only if no code can tell them apart


class Structure:
    """Of several values, such as a call's arguments."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        kinds = dict.fromkeys(token[0] for token in tokens if type(token) is tuple)
        self.classes = [kind for kind in kinds if not is_native(kind)]

    def build(self, leaves: Iterable[Any]) -> list[Any]:
        """New containers around these leaves. None of their classes' code runs."""
        tokens, rest = iter(self._tokens), iter(leaves)

        def one(token: Any) -> Any:
            if type(token) is not tuple:
                return next(rest) if token == LEAF else token
            kind, keys = token[0], _keys(token)
            items = [one(next(tokens)) for _ in keys]
            if issubclass(kind, tuple):
                return tuple.__new__(kind, items)
            return filled(blank_of(kind), keys, items)

        return [one(token) for token in tokens]

    def reader(self, leaves: Sequence[Any]) -> Callable[[Sequence[Any]], Sequence[Any] | None]:
        """`flatten`, written out for values whose leaves have these classes. For others, None."""
        names: dict[str, Any] = {"entries_of": entries_of, "flatten": flatten}
        tokens, kinds, lines, found = iter(self._tokens), map(type, leaves), [], list[str]()

        def require(test: str, value: object) -> None:
            names[name := f"c{len(names)}"] = value
            lines.append(f"if not {test.format(name)}: return")

        def unpack(items: str, count: int) -> None:
            own = [f"v{len(lines)}_{n}" for n in range(count)]
            lines.append(f"[{', '.join(own)}] = {items}")
            for value in own:
                read(value, next(tokens))

        def read(value: str, token: Any) -> None:
            kind = (
                token[0] if type(token) is tuple else next(kinds) if token == LEAF else type(token)
            )
            require(f"type({value}) is {{}}", kind)
            if token == LEAF:
                found.append(value)
                if shape_of(kind):  # it may have an array in it this time
                    lines.append(f"if flatten([{value}]): return")
            elif type(token) is not tuple:
                require(f"{value} == {{}}", token)
            elif kind in (tuple, list):
                unpack(value, token[1])
            else:
                lines.append(f"keys, items = entries_of({value})")
                require("keys == {}", keys := _keys(token))
                if type(keys) is tuple and int in map(type, keys):
                    require("[*map(type, keys)] == {}", [*map(type, keys)])
                unpack("items", len(keys))

        unpack("values", len(self.build(leaves)))
        body = "".join(f"\n  {line}" for line in [*lines, f"return [{', '.join(found)}]"])
        exec(f"def read(values):\n try:{body}\n except ValueError: return", names)
        return names["read"]  # type: ignore[no-any-return]

    def contents(self, built: Iterable[Any]) -> list["Contents"]:
        """Of each container that `build` has made for these values."""
        tokens, found = iter(self._tokens), []

        def visit(value: Any) -> None:
            if type(next(tokens)) is tuple:
                found.append(Contents(value))
                for item in entries_of(value)[1]:
                    visit(item)

        for value in built:
            visit(value)
        return found

    def names(self, parameters: Sequence[str]) -> dict[str, list[str]]:
        """For each value's name, distinct names of its leaves, such as layers_0_w."""
        tokens, taken = iter(self._tokens), set(parameters)

        def paths(path: str) -> Iterator[str]:
            if type(token := next(tokens)) is tuple:
                for label in getattr(token[0], "_fields", None) or _keys(token):
                    yield from paths(f"{path}_{label}")
            elif token == LEAF:
                yield path

        def distinct(path: str) -> str:
            name = python_name(re.sub(r"[^A-Za-z0-9_]+", "_", path))[:80]
            while name in taken or iskeyword(name):
                name += "_"
            taken.add(name)
            return name

        return {p: [x if x == p else distinct(x) for x in paths(p)] for p in parameters}


class Contents:
    """What a container holds now, to tell later whether code has changed it."""

    def __init__(self, container: Any) -> None:
        self._container = container
        self._before = self._read()

    @property
    def form(self) -> object:
        """Its class and its keys, of which one that `flatten` would not take counts as None."""
        keys = entries_of(self._container)[0]
        return type(self._container), *[key if type(key) in _KEY_TYPES else None for key in keys]

    def has_changed(self) -> bool:
        (keys, items), (old_keys, old_items) = self._read(), self._before
        return keys != old_keys or not all(map(is_, items, old_items))

    def is_in(self, value: Any, depth: int = 0) -> bool:
        """Whether the container is this value, or is among its items at some depth."""
        kind: Any = type(value)
        items = entries_of(value)[1] if shape_of(kind) and depth < DEEPEST else ()
        return value is self._container or any(self.is_in(item, depth + 1) for item in items)

    def _read(self) -> tuple[Sequence[Any], list[Any]]:
        keys, items = entries_of(self._container)
        return keys if type(keys) is range else list(map(id, keys)), list(items)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


@lru_cache(1024)
def shape_of(kind: Any) -> Literal["sequence", "mapping", "record"] | None:
    """Of a class whose instances are nothing but their items."""
    if kind in (tuple, list):
        return "sequence"
    if kind in (dict, OrderedDict):
        return "mapping"
    if issubclass(kind, tuple):
        return "sequence" if hasattr(kind, "_fields") and not kind.__dictoffset__ else None
    is_plain = not (has_native_state(kind) or hasattr(kind, "__del__")) and is_dataclass(kind)
    return "record" if is_plain or kind is SimpleNamespace else None


def entries_of(value: Any) -> tuple[Sequence[Any], Collection[Any]]:
    """The keys and the items of a container, or else an object's attributes."""
    kind: Any = type(value)
    if kind is dict or kind is OrderedDict:
        return tuple(value), value.values()
    if kind is list or issubclass(kind, tuple):
        items = value if kind in (list, tuple) else [*tuple.__iter__(value)]
        return range(len(items)), items
    found = dict(vars(value)) if kind.__dictoffset__ else {}
    for name in () if is_native(kind) else slots(kind):
        try:
            found[name] = object.__getattribute__(value, name)
        except AttributeError:  # it is empty
            continue
    return tuple(found), found.values()


def blank_of(kind: Any) -> Any:
    return next(base for base in kind.__mro__ if is_native(base)).__new__(kind)


def filled(blank: Any, keys: Sequence[Any], items: Sequence[Any]) -> Any:
    """The reverse of `entries_of`."""
    kind: Any = type(blank)
    if kind is list:
        blank += items
        return blank
    for key, item in zip(keys, items, strict=True):
        if kind is dict or kind is OrderedDict:
            blank[key] = item
        elif not is_native(kind) and key in slots(kind):
            object.__setattr__(blank, key, item)
        else:
            vars(blank)[key] = item
    return blank


def _keys(token: tuple[type, Any]) -> Sequence[Any]:
    return range(token[1]) if type(token[1]) is int else token[1]
