"""The sizes of a function's arguments: their values, and which of them have to be equal.

Each axis of an input starts with a size of its own. Two become one only where the code needs them
equal, and one becomes a number where the code depends on its value.
"""

from space.frontend.terms.arithmetic import coefficients, simplify
from space.frontend.terms.nodes import Position, Term, substitute, symbol, variables, walk
from space.frontend.terms.operations import build
from space.ir.index import Index, Terms, constant


class Sizes:
    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self.constants: dict[str, Index] = {}  # the same values
        self.solved: dict[str, Term] = {}  # in terms of sizes that are not solved
        self.spellings: dict[str, str] = {}  # their names in the formula

    def declare(self, name: str, value: int) -> Term:
        self.values[name], self.constants[name] = value, constant(value)
        return self.solved.get(name, symbol(name))

    def resolve(self, term: Term) -> Term:
        return substitute(term, self.solved) if self.solved else term

    def concrete(self, index: Index) -> Index:
        return index.substitute(self.constants)

    def is_size(self, index: Index) -> bool:
        """Whether it is free of loop variables."""
        return index.variables() <= self.values.keys()

    def moving(self, index: Index) -> Terms:
        """The terms that change with a loop."""
        return tuple(term for term in index.terms if not self.is_size(Index((term,))))

    def is_interval(self, condition: Index) -> bool:
        """Whether it holds one variable, or one `//` or the like, to an end that never moves."""
        return len(self.moving(condition)) <= 1

    def spell(self, index: Index, spelling: str) -> None:
        """A dimension takes the name of the first variable that holds it."""
        if index.name and index.name in self.values and "#" in index.name:
            self.spellings.setdefault(index.name, spelling)

    def pin(self, *terms: Term) -> None:
        """Fix every size in the terms at its present value."""
        for name in sorted(variables(*map(self.resolve, terms)) & self.values.keys()):
            self.solve(name, Position(self.constants[name]))

    def equate(self, one: Term, other: Term) -> None:
        """Record that two terms, whose values are equal, have to be. The later size gives way."""
        if one == other:
            return
        difference = simplify(self.resolve(build("a - b", a=one, b=other)))
        leaves, counts = list(walk(difference)), coefficients(difference)
        for name in reversed(self.values):
            if leaves.count(own := symbol(name)) == 1 and counts.get(own) in (1, -1):
                return self.solve(name, build("n - c * d", n=own, c=counts[own], d=difference))
        return self.pin(difference)

    def solve(self, name: str, value: Term) -> None:
        solved = self.solved | {name: symbol(name)}
        self.solved = {n: simplify(substitute(old, {name: value})) for n, old in solved.items()}
        if name in self.spellings and isinstance(value, Position):
            self.spell(value.index, self.spellings[name])
