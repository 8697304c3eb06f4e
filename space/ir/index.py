"""Integer expressions over loop variables, kept as sums so that equal ones compare equal."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import gcd
from typing import Literal, NamedTuple, cast

Operator = Literal["//", "%", "*", "min", "max"]


class Size(NamedTuple):
    """A number that each call passes: a run-time size or stride. It is no loop's variable."""

    name: str
    low: int
    high: int  # its capacity
    typical: int  # what schedules are chosen for

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    """A term that is not affine.

    The right side of `*`, `//` and `%` has no variables. A divisor below 1 counts as 1.
    """

    op: Operator
    left: Index
    right: Index
    # Every question about ranges sorts, hashes and searches pieces, so these are made once.
    text: str = field(init=False, repr=False)
    variables: frozenset[str] = field(init=False, repr=False)
    sizes: frozenset[Size] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        sides = self.left, self.right
        if self.op in ("min", "max"):
            text = f"{self.op}({self.left}, {self.right})"
        else:
            text = f" {self.op} ".join([str(s) if _is_word(s) else f"({s})" for s in sides])
        object.__setattr__(self, "text", text)
        object.__setattr__(
            self, "variables", frozenset(sides[0].variables() | sides[1].variables())
        )
        object.__setattr__(self, "sizes", frozenset(sides[0].sizes() | sides[1].sizes()))

    def __str__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Piece) or self.text != other.text:
            return False
        return (self.left, self.right) == (other.left, other.right)


@dataclass(frozen=True, slots=True)
class Indirect:
    """Stands for an index from data, which is from 0 to `last`. The `gather` around it has it."""

    number: int  # among the gather's indices, whose dimensions a layout may reorder or drop
    along: frozenset[str]  # the variables with which it changes
    last: Index

    def __str__(self) -> str:
        return f"?{self.number}"

    def replaced(self, values: Mapping[Atom, Index]) -> Index:
        along = [values[name].variables() if name in values else {name} for name in self.along]
        return Index(
            ((Indirect(self.number, frozenset().union(*along), self.last.replaced(values)), 1),)
        )


Atom = str | Size | Piece | Indirect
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

    def __mul__(self, factor: Index | int) -> Index:
        if isinstance(factor, Index):
            return piece("*", self, factor)
        if factor == 0:
            return Index()
        return Index(tuple([(atom, c * factor) for atom, c in self.terms]), self.const * factor)

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.const - other)
        return self + -other if other.terms else Index(self.terms, self.const - other.const)

    def __floordiv__(self, divisor: Index | int) -> Index:
        return piece("//", self, as_index(divisor))

    def __mod__(self, divisor: Index | int) -> Index:
        return piece("%", self, as_index(divisor))

    @property
    def name(self) -> str | None:
        """The variable, if this index is one and nothing more."""
        if len(self.terms) != 1 or self.const:
            return None
        atom, c = self.terms[0]
        return atom if c == 1 and isinstance(atom, str) else None

    @property
    def indirect(self) -> Indirect | None:
        """Its part that comes from data, if it has one."""
        return next((atom for atom, _ in self.terms if isinstance(atom, Indirect)), None)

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
        found: set[str] = set()
        for atom, _ in self.terms:
            if isinstance(atom, str):
                found.add(atom)
            elif not isinstance(atom, Size):
                found |= atom_variables(atom)
        return found

    def sizes(self) -> set[Size]:
        return {size for atom, _ in self.terms for size in atom_sizes(atom)}

    @property
    def invariant(self) -> Index:
        """The part that no variable moves."""
        return Index(tuple([t for t in self.terms if not atom_variables(t[0])]), self.const)

    def at(self, sizes: Mapping[str, int]) -> Index:
        """With numbers for its run-time sizes."""
        found = self.sizes()
        return (
            self.replaced({size: constant(sizes[size.name]) for size in found}) if found else self
        )

    def value(self, sizes: Mapping[str, int]) -> int:
        """Of an index that has no variables."""
        return self.at(sizes).const

    @property
    def typical(self) -> int:
        return self.value({size.name: size.typical for size in self.sizes()})

    def pieces(self) -> Iterator[Piece]:
        for atom, _ in self.terms:
            if isinstance(atom, Piece):
                yield atom
                yield from atom.left.pieces()
                yield from atom.right.pieces()

    def substitute(self, values: Mapping[str, Index]) -> Index:
        return self.replaced(cast(Mapping[Atom, Index], values))

    def replaced(self, values: Mapping[Atom, Index]) -> Index:
        terms: list[tuple[Atom, int]] = []
        const = self.const
        for atom, c in self.terms:
            if isinstance(atom, Indirect):
                value = atom.replaced(values)
            elif atom in values:
                value = values[atom]
            elif isinstance(atom, Piece):
                value = piece(atom.op, atom.left.replaced(values), atom.right.replaced(values))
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


def of_atom(atom: Atom) -> Index:
    return Index(((atom, 1),))


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else Index((), value)


def _is_word(index: Index) -> bool:
    match index.terms, index.const:
        case ((str() | Size(), 1),), 0:
            return True
    return not index.terms


def linear(terms: Iterable[tuple[Atom, int]], const: int = 0) -> Index:
    """Sum terms that come in any order and may repeat."""
    sums: dict[Atom, int] = {}
    for atom, c in terms:
        sums[atom] = sums.get(atom, 0) + c
    return Index(tuple([(atom, sums[atom]) for atom in sorted(sums, key=str) if sums[atom]]), const)


def atom_variables(atom: Atom) -> frozenset[str]:
    if isinstance(atom, Indirect):
        return atom.along
    if isinstance(atom, Piece):
        return atom.variables
    return frozenset([atom] if isinstance(atom, str) else [])


def atom_sizes(atom: Atom) -> Collection[Size]:
    if isinstance(atom, Indirect):
        return atom.last.sizes()
    return (atom,) if isinstance(atom, Size) else atom.sizes if isinstance(atom, Piece) else ()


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
        if isinstance(atom, Piece) and atom.op == "%" and not atom.right.terms:
            quotient = Piece("//", atom.left, atom.right)
            if index.coefficient(quotient) == c * atom.right.const:
                rest = linear([t for t in index.terms if t[0] not in (atom, quotient)], index.const)
                return _recombined(rest + atom.left * c)
    return index


def minimum(left: Index, right: Index) -> Index:
    return piece("min", left, right)


def maximum(left: Index, right: Index) -> Index:
    return piece("max", left, right)


def piece(op: Operator, left: Index, right: Index) -> Index:
    """Apply `op`, leaving as little as possible inside the piece."""
    if op in ("min", "max"):
        if left.terms == right.terms:
            return left if (left.const <= right.const) == (op == "min") else right
        return Index(((Piece(op, left, right), 1),))
    if op == "*":
        return _product(left, right)
    if right.terms:
        return left if left == Index() else of_atom(Piece(op, left, right))
    divisor = max(1, right.const)
    quotient, remainder = divmod(left.const, divisor)
    whole = Index(tuple([(a, c // divisor) for a, c in left.terms if c % divisor == 0]), quotient)
    rest = Index(tuple([(a, c) for a, c in left.terms if c % divisor]), remainder)
    if not rest.terms:
        return whole if op == "//" else rest
    inside = Index(((Piece(op, rest, right), 1),))
    return whole + inside if op == "//" else inside


def _product(left: Index, right: Index) -> Index:
    """Each variable gets terms of its own, and a product of sizes stays one piece."""
    if not (left.terms and right.terms):
        return left * right.const if left.terms else right * left.const
    if right.variables():
        left, right = right, left
    fixed = left.invariant
    moving = (left - fixed).terms
    terms: list[tuple[Atom, int]] = [(atom, c * right.const) for atom, c in moving]
    terms += [
        (Piece("*", of_atom(a), of_atom(b)), c * k) for a, c in moving for b, k in right.terms
    ]
    if not fixed.terms:
        return linear(terms) + right * fixed.const
    scale, sides = 1, []
    for side in (fixed, right):
        common = gcd(side.const, *[c for _, c in side.terms]) * (1 if side.terms[0][1] > 0 else -1)
        sides.append(Index(tuple([(a, c // common) for a, c in side.terms]), side.const // common))
        scale *= common
    return linear([*terms, (Piece("*", *sorted(sides, key=str)), scale)])
