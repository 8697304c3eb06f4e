"""Proves conditions on indices, by reducing them to conditions on the sizes of the arguments.

In `for i in range(n): x[i + 1]`, the access needs `len(x) - n - 1 >= 0`. If that is true of the
arguments at hand it is assumed, and the program tests it once, when it is entered.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from space.ir.index import Atom, Index, Piece, Terms, atom_variables, constant

MOST_STEPS = 200  # of one proof; each min or max can double them
RECENT_FACTS = 6

Assumptions = list[Index]


class Bounds:
    """A condition is an `Index`, and means `index >= 0`."""

    def __init__(self, may_assume: bool) -> None:
        self.may_assume = may_assume
        self.values: dict[str, Index] = {}  # of the arguments' sizes and integers, in this call
        self._ends: dict[str, tuple[Index | None, Index | None]] = {}  # both inclusive
        self._order: dict[str, int] = {}
        self._facts: list[Index] = []
        self._assumed: dict[Terms, int] = {}
        self._steps = 0

    @property
    def assumptions(self) -> Assumptions:
        return [Index(terms, const) for terms, const in self._assumed.items()]

    def declare(self, name: str, low: Index | None, high: Index | None) -> None:
        self._ends[name], self._order[name] = (low, high), len(self._order)

    @contextmanager
    def given(self, *facts: Index) -> Iterator[None]:
        before = self._facts
        self._facts = [*before, *facts]
        try:
            yield
        finally:
            self._facts = before

    def learn(self, *facts: Index) -> None:
        """They hold until the innermost `given` ends."""
        self._facts = [*self._facts, *facts]

    def assume(self, condition: Index) -> None:
        known = self._assumed.get(condition.terms, condition.const)
        self._assumed[condition.terms] = min(known, condition.const)

    def holds(self, *conditions: Index) -> bool:
        """Whether all are true wherever this statement runs."""
        needed: Assumptions = []
        for condition in conditions:
            if (found := self._proof(condition)) is None:
                return False
            needed += found
        for each in needed:
            self.assume(each)
        return True

    def equal(self, one: Index, other: Index) -> bool:
        return one == other or self.holds(one - other, other - one)

    def known(self, index: Index) -> int | None:
        """The one value for which the program is then made, if the arguments settle it."""
        value = index.substitute(self.values)
        if value.terms:
            return None
        if index.terms:
            self.assume(index - value)
            self.assume(value - index)
        return value.const

    def _proof(self, condition: Index) -> Assumptions | None:
        self._steps = 0
        related = [f for f in self._facts if f.variables() & condition.variables()]
        if any(f.terms == condition.terms and f.const <= condition.const for f in related):
            return []
        for fact in (Index(), *related[-RECENT_FACTS:]):
            if (found := self._reduced(condition - fact)) is not None:
                return found
        return None

    def _reduced(self, condition: Index) -> Assumptions | None:
        """Replace the innermost variable by the end at which the condition is weakest."""
        self._steps += 1
        moving = [
            term for term in condition.terms if not atom_variables(term[0]) <= self.values.keys()
        ]
        if not moving or self._steps > MOST_STEPS:
            return None if moving else self._of_arguments(condition)
        atom, c = max(moving, key=lambda term: self._depth(term[0]))
        rest = condition - Index(((atom, c),))
        if not isinstance(atom, Piece):
            end = self._ends.get(str(atom), (None, None))[c < 0]
            return None if end is None else self._reduced(rest + end * c)
        left, right = atom.left, atom.right
        if atom.op == "%":
            return self._reduced(rest + (right - 1 if c < 0 else constant(0)) * c)
        if atom.op == "//":
            spare = right.const - 1
            return self._reduced(rest * right.const + (left - spare * (c > 0)) * c + spare)
        first, second = self._reduced(rest + left * c), self._reduced(rest + right * c)
        if (atom.op == "min") == (c > 0):
            return None if first is None or second is None else first + second
        return min([each for each in (first, second) if each is not None], key=len, default=None)

    def _of_arguments(self, condition: Index) -> Assumptions | None:
        if condition.const >= 0 and all(c > 0 and a in self._ends for a, c in condition.terms):
            return []  # a sum of extents
        is_true = self.may_assume and condition.substitute(self.values).const >= 0
        return [condition] if is_true else None

    def _depth(self, atom: Atom) -> tuple[int, int]:
        """A piece goes before the variables in it."""
        latest = max(self._order.get(name, -1) for name in atom_variables(atom))
        return latest, len(str(atom)) if isinstance(atom, Piece) else 0
