"""Sizes that have both a value and a name, and what the traced code has assumed about them.

Each axis of an input starts with a name of its own. Two become one only where the code needs them
equal, and one becomes a number where the code depends on its value. The formula is therefore right
at every size that its declarations accept.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from space.frontend.tracing.text import placeholders, simplify, substitute, terms


@dataclass(frozen=True)
class Size:
    value: int
    text: str

    @staticmethod
    def of(size: Size | int) -> Size:
        return size if isinstance(size, Size) else Size(size, str(size))

    def __str__(self) -> str:
        return f"({self.text})"

    def __add__(self, other: Size | int) -> Size:
        return Size(self.value + Size.of(other).value, simplify(f"{self} + {other}"))

    def __sub__(self, other: Size | int) -> Size:
        return Size(self.value - Size.of(other).value, simplify(f"{self} - {other}"))

    def __mul__(self, other: Size | int) -> Size:
        return Size(self.value * Size.of(other).value, simplify(f"{self} * {other}"))

    def __floordiv__(self, other: Size | int) -> Size:
        return Size(self.value // Size.of(other).value, simplify(f"{self} // {other}"))


Shape = tuple[Size, ...]
ZERO, ONE = Size.of(0), Size.of(1)


def product(shape: Sequence[Size]) -> Size:
    return product(shape[:-1]) * shape[-1] if shape else ONE


def extents(shape: Sequence[Size]) -> tuple[int, ...]:
    return tuple(size.value for size in shape)


class Sizes:
    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self._solved: dict[str, str] = {}  # in terms of names that are not solved

    def new(self, value: int) -> Size:
        name = f"_s{len(self.values)}"
        self.values[name] = value
        return Size(value, name)

    def resolve(self, text: str) -> str:
        return substitute(text, self._solved)

    def is_one(self, size: Size) -> bool:
        """At every size, and not only in this call."""
        return size.value == 1 and simplify(self.resolve(size.text)) == "1"

    def pin(self, text: str) -> None:
        """Fix every size in `text` at its present value."""
        for name in set(placeholders("s", self.resolve(text))):
            self._solve(name, str(self.values[name]))

    def equate(self, one: Size, other: Size) -> None:
        """Record that two sizes, whose values are equal, have to be."""
        if one == other:
            return
        difference = simplify(self.resolve(f"{one} - {other}"))
        names, counts = placeholders("s", difference), terms(difference)
        for name in reversed(self.values):
            if names.count(name) == 1 and counts.get(name) in (1, -1):
                self._solve(name, f"{name} - {counts[name]} * ({difference})")
                return
        self.pin(difference)

    def broadcast(self, one: Size, other: Size) -> Size | None:
        """The size of two axes together, or None if they do not broadcast."""
        for short, long in ((one, other), (other, one)):
            if self.is_one(short) or (short.value == 1 and long.value != 1):
                self.pin(short.text)
                return long
        if one.value != other.value:
            return None
        self.equate(one, other)
        return one

    def _solve(self, name: str, text: str) -> None:
        solved = self._solved | {name: name}
        self._solved = {n: simplify(substitute(old, {name: text})) for n, old in solved.items()}
