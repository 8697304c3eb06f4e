"""Range analysis: what is known of indices at one place in a loop nest, as intervals."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import gcd

from space.ir.index import (
    Atom,
    Index,
    Indirect,
    Piece,
    Size,
    Terms,
    constant,
    linear,
    piece,
    variable,
)

Interval = tuple[int, int]  # both ends included
UNBOUNDED = (-(1 << 200), 1 << 200)


@dataclass(frozen=True, slots=True)
class Ranges:
    """An interval for each variable, and for the sums and pieces that a guard has tested."""

    atoms: Mapping[Atom, Interval] = field(default_factory=dict)
    sums: Mapping[Terms, Interval] = field(default_factory=dict)

    @staticmethod
    def of(extents: Mapping[str, int]) -> Ranges:
        return Ranges({name: (0, extent - 1) for name, extent in extents.items()})

    def within(self, name: str, start: Index, stop: Index) -> Ranges:
        """What holds inside `for name in range(start, stop)`."""
        interval = (self.bounds(start)[0], self.bounds(stop)[1] - 1)
        inside = Ranges({**self.atoms, name: interval}, self.sums)
        if not (start.terms or stop.terms):
            return inside
        above = [variable(name) - low for low in operands_of("max", start) if low.terms]
        below = [high - variable(name) - 1 for high in operands_of("min", stop) if high.terms]
        return inside.assume(above + below)

    def assume(self, conditions: Iterable[Index]) -> Ranges:
        """What holds where every condition does."""
        known = self
        for condition in conditions:
            for fact in _without_division(condition):
                known = known._assume(fact)
        return known

    def deny(self, conditions: tuple[Index, ...]) -> Ranges:
        """What holds where some condition does not."""
        return self.assume([-conditions[0] - 1]) if len(conditions) == 1 else self

    def _assume(self, condition: Index) -> Ranges:
        if not condition.terms:
            return self
        scale, terms = factored(condition.terms)
        low, high = self.bounds(Index(terms))
        if scale > 0:
            low = max(low, -(condition.const // scale))
        else:
            high = min(high, condition.const // -scale)
        if len(terms) == 1:
            return Ranges({**self.atoms, terms[0][0]: (low, high)}, self.sums)
        return Ranges(self.atoms, {**self.sums, terms: (low, high)})

    def fixed(self, name: str, value: int) -> Ranges:
        return Ranges({**self.atoms, name: (value, value)}, self.sums)

    def pins(self, name: str) -> bool:
        """Whether the other variables leave this one a single value."""
        return any(
            high - low < abs(Index(terms).stride(name) or 0)
            for terms, (low, high) in self.sums.items()
        )

    def decide(self, condition: Index) -> bool | None:
        """Whether `condition >= 0` always or never holds. None if it may go either way."""
        low, high = self.bounds(condition)
        return True if low >= 0 else False if high < 0 else None

    def bounds(self, index: Index) -> Interval:
        low = high = index.const
        for atom, c in index.terms:
            least, most = self._atom_bounds(atom)
            low += c * (least if c > 0 else most)
            high += c * (most if c > 0 else least)
        if len(index.terms) > 1 and (digits := _in_digits(index)):
            least, most = self.bounds(digits)
            low, high = max(low, least), min(high, most)
        if self.sums and len(index.terms) > 1:
            coefficients = dict(index.terms)
            for terms, (least, most) in self.sums.items():
                times = coefficients.get(terms[0][0], 0) // terms[0][1]
                if times and all(coefficients.get(atom) == c * times for atom, c in terms):
                    taken = dict(terms)
                    others = tuple([term for term in index.terms if term[0] not in taken])
                    rest = self.bounds(Index(others, index.const))
                    low = max(low, rest[0] + min(least * times, most * times))
                    high = min(high, rest[1] + max(least * times, most * times))
        return low, high

    def _atom_bounds(self, atom: Atom) -> Interval:
        if isinstance(atom, Size):
            return self.atoms.get(atom) or (atom.low, atom.high)
        known = self.atoms.get(atom, UNBOUNDED)
        if isinstance(atom, str):
            return known
        if isinstance(atom, Indirect):
            return 0, self.bounds(atom.last)[1]
        (low, high), (least, most) = self.bounds(atom.left), self.bounds(atom.right)
        match atom.op:
            case "min":
                low, high = min(low, least), min(high, most)
            case "max":
                low, high = max(low, least), max(high, most)
            case "*":
                corners = (low * least, low * most, high * least, high * most)
                low, high = min(corners), max(corners)
            case "//" if atom.right.terms:
                ends = [end // max(1, divisor) for end in (low, high) for divisor in (least, most)]
                low, high = min(ends), max(ends)
            case "%" if atom.right.terms:
                low, high = 0, max(1, min(most, high + 1) if low >= 0 else most) - 1
            case "//":
                low, high = low // most, high // most
            case "%" if low // most == high // most:
                low, high = low % most, high % most
            case "%":
                low, high = 0, most - 1
        return max(low, known[0]), min(high, known[1])

    def simplify(self, index: Index) -> Index:
        """An equal index without the variables and pieces that these ranges settle."""
        kept, const, changed = [], index.const, []
        for term in index.terms:
            atom, c = term
            low, high = self._atom_bounds(atom)
            if low == high and not isinstance(atom, Indirect):
                const += c * low
            elif not isinstance(atom, Piece):
                kept.append(term)
            else:
                changed.append(self._simplify_piece(atom) * c)
        return index if len(kept) == len(index.terms) else sum(changed, Index(tuple(kept), const))

    def _simplify_piece(self, atom: Piece) -> Index:
        left, right = self.simplify(atom.left), self.simplify(atom.right)
        if atom.op in ("min", "max"):
            low, high = self.bounds(right - left)
            if low >= 0 or high <= 0:
                return left if (low >= 0) == (atom.op == "min") else right
            return piece(atom.op, left, right)
        if atom.op == "*":
            return left * right
        if right.terms:
            for quotient in (0, 1, -1):
                rest = left - right * quotient
                if self.decide(rest) and self.decide(right - 1 - rest):
                    return constant(quotient) if atom.op == "//" else rest
            return piece(atom.op, left, right)
        divisor = max(1, right.const)
        low, high = self.bounds(left)
        if low // divisor == high // divisor:
            quotient = low // divisor
            return constant(quotient) if atom.op == "//" else left - quotient * divisor
        # In (8 * a + b) // 16 with b under 8, b cannot carry: the quotient is a // 2.
        for step in sorted({gcd(c, divisor) for _, c in left.terms} - {1, divisor}, reverse=True):
            small = linear([term for term in left.terms if term[1] % step], left.const % step)
            low, high = self.bounds(small)
            if low >= 0 and high < step:
                large = (left - small) // step
                reduced = self.simplify(piece(atom.op, large, constant(divisor // step)))
                return reduced if atom.op == "//" else reduced * step + small
        return piece(atom.op, left, right)


def _in_digits(index: Index) -> Index | None:
    """With `x` as `d * (x // d) + x % d`, if it stands beside one of those and partly cancels."""
    for atom, c in index.terms:
        match atom:
            case Piece(_, _, d) if d.terms:
                continue
            case Piece("//" | "%", x, d) if (times := index.coefficient(x.name or "")) * c < 0:
                return index + (x // d.const * d.const + x % d.const - x) * times
    return None


def factored(terms: Terms) -> tuple[int, Terms]:
    """A scale and the terms divided by it, so that all multiples of one sum share their terms."""
    scale = gcd(*[c for _, c in terms]) * (1 if terms[0][1] > 0 else -1)
    return scale, tuple([(atom, c // scale) for atom, c in terms])


def operands_of(op: str, index: Index) -> list[Index]:
    """The indices of which this one is the `min`, or the `max`."""
    match index.terms:
        case ((Piece(found, left, right), 1),) if found == op:
            return [part + index.const for side in (left, right) for part in operands_of(op, side)]
    return [index]


def _without_division(condition: Index) -> list[Index]:
    """The condition, and the same with `x // d` multiplied out if it has one such term.

    Of several, that which divides run-time sizes alone is taken: it counts a loop's tiles.
    """
    divisions = [
        (a, c)
        for a, c in condition.terms
        if isinstance(a, Piece) and a.op == "//" and not a.right.terms
    ]
    if len(divisions) > 1:
        divisions = [(a, c) for a, c in divisions if not a.variables]
    found = [condition]
    for atom, sign in divisions:
        if abs(sign) == 1:
            divisor = atom.right.const
            rest = (condition - Index(((atom, sign),))) * divisor
            found.append(rest + atom.left if sign > 0 else rest - atom.left + (divisor - 1))
    return found
