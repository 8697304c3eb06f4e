"""Guards: the conditions on captured state under which a translation is still right.

The front ends state theirs here. They are checked on every call, so they are compiled into one
Python function with no calls in the common cases:

    def check(args):
        if not (c0['np'] is c1): return None
        if not ((now := c2.dt) is c3 or same(now, c3)): return None
        return args
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from keyword import iskeyword
from operator import contains, getitem, is_
from types import MappingProxyType
from typing import Any

import numpy as np

from autotune.python.signature import Path, constant_signature, is_value, item_at
from space.ir.types import NumpyNumber

Arguments = Sequence[Any]


@dataclass(frozen=True, eq=False)
class Place:
    """Where a captured value is read: `get(owner, key)`."""

    name: str  # as the user would write it, such as self.dt
    get: Callable[[Any, Any], Any]
    owner: Any
    key: Hashable
    parent: "Place | None" = field(default=None, repr=False)  # where the owner was found

    def read(self) -> Any:
        return self.get(self.owner, self.key)

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.owner is other.owner and self.key == other.key


@dataclass(frozen=True, eq=False)
class ItemPlace(Place):
    """A number in a tuple that is an argument. Each call has a tuple of its own there."""

    path: Path = ()

    @staticmethod
    def of(names: Sequence[str], arguments: Arguments, path: Path) -> "ItemPlace":
        name = "_".join(map(str, [names[path[0]], *path[1:]]))
        return ItemPlace(name, getitem, {name: item_at(arguments, path)}, name, path=path)


# Captured values, and numbers in tuples, that have been seen to vary. Each call reads them and
# passes them to the kernel, after the function's own arguments.
Hidden = Mapping[Place, Any]
NOTHING_HIDDEN: Hidden = MappingProxyType({})
# A value that is set once stays a constant, and its kernel keeps the records that it was tuned to.
CHANGES_TO_HIDE = 2


def can_be_hidden(value: object) -> bool:
    if type(value) is int:
        return value.bit_length() < 32  # so that a product of two fits a kernel's 64 bits
    return type(value) in (float, complex, np.ndarray) or isinstance(value, NumpyNumber)


class Guards:
    def __init__(self, hidden: Hidden) -> None:
        self.unseen: str | None = None  # names an object whose state no guard can cover
        self.places: set[Place] = set()  # all that the translation depends on
        self.can_hide = True  # whether the next translation may make arguments of those that vary
        self._conditions: dict[str, Place | str] = {}
        self._names: dict[str, Any] = {"same": same, "same_items": same_items}
        self._names["can_be_hidden"] = can_be_hidden
        self._hidden = [f"hidden{n}" for n in range(len(hidden))]
        # For a condition: the call's arguments and then the hidden ones.
        self.values = f"(*args, {', '.join(map(self._read, hidden))})" if hidden else "args"
        for variable, (place, value) in zip(self._hidden, hidden.items(), strict=True):
            read = f"type({variable} := {self._read(place)}) is {self._constant(type(value))}"
            if isinstance(value, np.ndarray):
                layout = self._constant((value.ndim, value.dtype))
                read += f" and ({variable}.ndim, {variable}.dtype) == {layout}"
            elif type(value) is int:
                read += f" and can_be_hidden({variable})"
            self._conditions[read] = place.name

    def __len__(self) -> int:
        return len(self._conditions)

    def require(self, subject: Place | str, condition: str, *operands: object) -> None:
        """`condition` is Python, with {} for each operand. It may read the call's `args`."""
        self._conditions[condition.format(*map(self._constant, operands))] = subject
        if isinstance(subject, Place):
            self.places.add(subject)

    def binding(self, place: Place, value: object, read: str | None = None) -> None:
        """The place still holds this object, or an equal immutable value of the same type."""
        read, known = read or self._read(place), self._constant(value)
        tolerant = f"(now := {read}) is {known} or same(now, {known})"
        self._conditions[tolerant if is_value(value) else f"{read} is {known}"] = place
        self.places.add(place)

    def reads(self, reads: Iterable[tuple[str, Any, Any, Hashable, Any]], hidden: Hidden) -> None:
        """Each of `Captured.reads` still gives the same, unless its value is passed in."""
        for name, get, owner, key, value in reads:
            place = Place(name, get, owner, key)
            if place in hidden:
                self.places.add(place)
            elif get is contains:
                self.require(name, "{} not in {}", key, owner)
            else:
                self.binding(place, value)

    def attribute(self, place: Place, value: object) -> None:
        """The same for an entry of the owner's `__dict__`, which runs none of the owner's code."""
        self.binding(place, value, f"{self._constant(place.owner)}.__dict__[{place.key!r}]")

    def layout(self, name: str, array: Any) -> None:
        condition = "{0}.shape == {1} and {0}.dtype == {2}"
        self.require(name, condition, array, array.shape, array.dtype)

    def compile(self) -> Callable[[Arguments], Arguments | None]:
        """A function from a call's arguments to those and the hidden ones, or None if stale."""
        if self.unseen:
            return lambda args: None
        tests = "".join(f"\n  if not ({each}): return None" for each in self._conditions)
        result = f"(*args, {', '.join(self._hidden)})" if self._hidden else "args"
        text = f"def check(args):\n try:{tests}\n  return {result}\n except Exception: return None"
        exec(text, self._names)
        return self._names["check"]  # type: ignore[no-any-return]

    def broken(self, args: Arguments) -> list[Place | str]:
        """The subjects of the conditions that do not hold."""
        return [about for text, about in self._conditions.items() if not self._holds(text, args)]

    def _holds(self, condition: str, args: Arguments) -> bool:
        try:
            return bool(eval(condition, self._names, {"args": args}))
        except Exception:  # what was read is gone
            return False

    def _read(self, place: Place) -> str:
        if isinstance(place, ItemPlace):
            return "args" + "".join(f"[{n}]" for n in place.path)
        owner, key = self._constant(place.owner), place.key
        if place.get is getattr and _is_name(key):
            return f"{owner}.{key}"
        if place.get is getitem:
            return f"{owner}[{self._constant(key)}]"
        return f"{self._constant(place.get)}({owner}, {self._constant(key)})"

    def _constant(self, value: object) -> str:
        self._names[f"c{id(value)}"] = value
        return f"c{id(value)}"


def same(one: object, other: object) -> bool:
    if type(one) is tuple and type(other) is tuple and same_items(one, other):
        return True
    return one is other or constant_signature(one) == constant_signature(other)


def same_items(items: Sequence[object], before: Sequence[object]) -> bool:
    if len(items) != len(before):
        return False
    return all(map(is_, items, before)) or all(map(same, items, before))


def _is_name(key: object) -> bool:
    return isinstance(key, str) and key.isidentifier() and not iskeyword(key)
