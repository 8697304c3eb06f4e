"""Lengths of axes that have both this call's value and a term, which holds at other sizes too."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

from space.frontend.terms.arithmetic import simplify
from space.frontend.terms.nodes import Term
from space.frontend.terms.operations import operation
from space.frontend.terms.promotion import number


@dataclass(frozen=True)
class Size:
    value: int
    term: Term

    @staticmethod
    def of(size: Size | int) -> Size:
        return size if isinstance(size, Size) else Size(size, number(size))

    @lru_cache(4096, typed=True)  # noqa: B019, as sizes are values
    def _apply(self, name: str, other: Size | int) -> Size:
        other = Size.of(other)
        value = getattr(operator, name)(self.value, other.value)
        return Size(value, simplify(operation(name, self.term, other.term)))

    def __add__(self, other: Size | int) -> Size:
        return self._apply("add", other)

    def __sub__(self, other: Size | int) -> Size:
        return self._apply("sub", other)

    def __mul__(self, other: Size | int) -> Size:
        return self._apply("mul", other)

    def __floordiv__(self, other: Size | int) -> Size:
        return self._apply("floordiv", other)


Shape = tuple[Size, ...]
ZERO, ONE = Size.of(0), Size.of(1)


def product(shape: Sequence[Size]) -> Size:
    return reduce(operator.mul, shape, ONE)


def extents(shape: Sequence[Size]) -> tuple[int, ...]:
    return tuple(size.value for size in shape)


def terms(shape: Sequence[Size]) -> tuple[Term, ...]:
    return tuple(size.term for size in shape)
