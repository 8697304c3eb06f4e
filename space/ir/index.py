"""Integer expressions over loop variables, kept as sums so that equal ones compare equal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal


@dataclass(frozen=True, slots=True)
class Piece:
    """A term that is not affine. The right side of `//` and `%` is a positive constant."""

    op: Literal["//", "%", "min", "max"]
    left: Index
    right: Index

    def __str__(self) -> str:
        if self.op in ("min", "max"):
            return f"{self.op}({self.left}, {self.right})"
        return f"{self.left.name or f'({self.left})'} {self.op} {self.right}"


@dataclass(frozen=True, slots=True)
class Indirect:
    """Stands for an index from data, which is from 0 to `last`. The `gather` around it has it."""

    dim: int
    along: frozenset[str]  # the variables with which it changes
    last: Index

    def __str__(self) -> str:
        return f"?{self.dim}"

    def substitute(self, values: Mapping[str, Index]) -> Index:
        along = [values[name].variables() if name in values else {name} for name in self.along]
        return Index(((Indirect(self.dim, frozenset().union(*along), self.last), 1),))


Atom = str | Piece | Indirect
Terms = tuple[tuple[Atom, int], ...]


@dataclass(frozen=True, slots=True)
class Index:
    """`const` plus each atom times its coefficient. As a condition it means `index >= 0`."""

    terms: Terms = ()
    const: int = 0

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.const + other)
        if not (self.terms and other.terms):
            return Index(self.terms or other.terms, self.const + other.const)
        return linear(self.terms + other.terms, self.const + other.const)

    def __mul__(self, factor: int) -> Index:
        if factor == 0:
            return Index()
        return Index(tuple([(atom, c * factor) for atom, c in self.terms]), self.const * factor)

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __floordiv__(self, divisor: int) -> Index:
        return piece("//", self, constant(divisor))

    def __mod__(self, divisor: int) -> Index:
        return piece("%", self, constant(divisor))

    @property
    def name(self) -> str | None:
        """The variable, if this index is one and nothing more."""
        match self.terms, self.const:
            case ((str(name), 1),), 0:
                return name
        return None

    def coefficient(self, atom: Atom) -> int:
        for known, c in self.terms:
            if known == atom:
                return c
        return 0

    def stride(self, name: str) -> int | None:
        """How far the index moves per step of a variable, or None if that varies."""
        for atom, _ in self.terms:
            if not isinstance(atom, str) and name in atom_variables(atom):
                return None
        return self.coefficient(name)

    def variables(self) -> set[str]:
        return {name for atom, _ in self.terms for name in atom_variables(atom)}

    def pieces(self) -> Iterator[Piece]:
        for atom, _ in self.terms:
            if isinstance(atom, Piece):
                yield atom
                yield from atom.left.pieces()
                yield from atom.right.pieces()

    def substitute(self, values: Mapping[str, Index]) -> Index:
        terms: list[tuple[Atom, int]] = []
        const = self.const
        for atom, c in self.terms:
            if isinstance(atom, Piece):
                value = piece(atom.op, atom.left.substitute(values), atom.right.substitute(values))
            elif isinstance(atom, Indirect):
                value = atom.substitute(values)
            elif atom in values:
                value = values[atom]
            else:
                terms.append((atom, c))
                continue
            terms += [(inner, c * k) for inner, k in value.terms]
            const += c * value.const
        return linear(terms, const)

    def __str__(self) -> str:
        text = ""
        for atom, c in sorted(self.terms, key=lambda term: (term[1] < 0, -abs(term[1]))):
            word = str(atom)
            if isinstance(atom, Piece) and atom.op in ("//", "%") and c != 1:
                word = f"({word})"
            text += (" - " if c < 0 else " + ") + (word if abs(c) == 1 else f"{abs(c)} * {word}")
        if text.startswith(" - "):
            return f"{self.const}{text}" if self.const else f"-{text[3:]}"
        if text and self.const:
            text += f" {'-' if self.const < 0 else '+'} {abs(self.const)}"
        return text[3:] or str(self.const)


def constant(value: int) -> Index:
    return Index((), value)


def variable(name: str) -> Index:
    return Index(((name, 1),))


def linear(terms: Iterable[tuple[Atom, int]], const: int = 0) -> Index:
    """Sum terms that come in any order and may repeat."""
    sums: dict[Atom, int] = {}
    for atom, c in terms:
        sums[atom] = sums.get(atom, 0) + c
    return Index(tuple([(atom, sums[atom]) for atom in sorted(sums, key=str) if sums[atom]]), const)


def atom_variables(atom: Atom) -> set[str]:
    if isinstance(atom, Indirect):
        return set(atom.along)
    return {atom} if isinstance(atom, str) else atom.left.variables() | atom.right.variables()


def flattened(indices: tuple[Index, ...], strides: tuple[int, ...]) -> Index:
    const = sum([index.const * stride for index, stride in zip(indices, strides, strict=True)])
    return _flattened_terms(tuple([index.terms for index in indices]), strides) + const


@lru_cache(1024)  # the elements of an unrolled tile differ only in their constants
def _flattened_terms(sums: tuple[Terms, ...], strides: tuple[int, ...]) -> Index:
    scaled = [
        (a, c * stride) for terms, stride in zip(sums, strides, strict=True) for a, c in terms
    ]
    return _recombined(linear(scaled))


def _recombined(index: Index) -> Index:
    """Undo `fuse` where an address allows: `d * (x // d) + x % d` is `x`."""
    for atom, c in index.terms:
        if isinstance(atom, Piece) and atom.op == "%":
            quotient = Piece("//", atom.left, atom.right)
            if index.coefficient(quotient) == c * atom.right.const:
                rest = linear([t for t in index.terms if t[0] not in (atom, quotient)], index.const)
                return _recombined(rest + atom.left * c)
    return index


def minimum(left: Index, right: Index) -> Index:
    return piece("min", left, right)


def maximum(left: Index, right: Index) -> Index:
    return piece("max", left, right)


def piece(op: Literal["//", "%", "min", "max"], left: Index, right: Index) -> Index:
    """Apply `op`, leaving as little as possible inside the piece."""
    if op in ("min", "max"):
        if left.terms == right.terms:
            return left if (left.const <= right.const) == (op == "min") else right
        return Index(((Piece(op, left, right), 1),))
    divisor = right.const
    quotient, remainder = divmod(left.const, divisor)
    whole = Index(tuple([(a, c // divisor) for a, c in left.terms if c % divisor == 0]), quotient)
    rest = Index(tuple([(a, c) for a, c in left.terms if c % divisor]), remainder)
    if not rest.terms:
        return whole if op == "//" else rest
    inside = Index(((Piece(op, rest, right), 1),))
    return whole + inside if op == "//" else inside
