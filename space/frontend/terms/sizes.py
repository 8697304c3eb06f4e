"""The sizes of a function's arguments: their values, and what a translation assumes of them.

Each axis of an input starts with a size of its own. Two become one only where the code needs them
equal, and one becomes a number where the code depends on its value. One translation serves many
calls, so whatever else is decided from the values has to go through `decide`, `require` or `hold`.
"""

from collections.abc import Callable

from space.frontend.terms.arithmetic import coefficients, evaluate, simplify
from space.frontend.terms.equations import SourceLine
from space.frontend.terms.nodes import Position, Term, substitute, symbol, variables, walk
from space.frontend.terms.operations import build, operation
from space.ir.index import Index, Terms, constant


class Sizes:
    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self.constants: dict[str, Index] = {}  # the same values
        self.solved: dict[str, Term] = {}  # in terms of sizes that are not solved
        self.spellings: dict[str, str] = {}  # their names in the formula
        self.counts: dict[str, str] = {}  # those that are integer arguments, with their names
        self.conditions: dict[Term, None] = {}  # each is 0 or more
        self.reasons: dict[str, str] = {}  # for each size that has to keep its value
        self.place: Callable[[], SourceLine] | None = None  # where the front end is
        self._labels: dict[str, str] = {}
        self._mentions: dict[str, set[str]] = {}  # the variables of each solution

    def declare(self, name: str, value: int, label: str) -> Term:
        """`label` is what the function would call it."""
        self.values[name], self.constants[name], self._labels[name] = value, constant(value), label
        return self.solved.get(name, symbol(name))

    def declare_count(self, name: str, value: int, argument: str) -> Term:
        self.counts[name] = argument
        self.require(symbol(name))
        return self.declare(name, value, argument.partition("#")[0])

    def pinned_counts(self) -> set[str]:
        """The integer arguments that have turned out to be constants."""
        solved = [name for name in self.counts if name in self.solved]
        return {self.counts[name] for name in solved if not variables(self.solved[name])}

    def require(self, *terms: Term) -> None:
        """Record that terms, which are 0 or more in this call, have to be."""
        self.conditions |= dict.fromkeys(terms)

    def decide(self, term: Term) -> bool:
        """Whether the term is 0 or more, which it then is in every call, or in none."""
        holds: bool = evaluate(term, self.values) >= 0
        if isinstance(term, Position):
            self.require(term if holds else Position(-term.index - 1))
        else:
            self.require(term if holds else simplify(build("-a - 1", a=term)))
        return holds

    def sign(self, term: Term) -> int:
        """-1, 0 or 1, in every call."""
        less = Position(term.index - 1) if isinstance(term, Position) else build("a - 1", a=term)
        return 1 if self.decide(less) else 0 if self.decide(term) else -1

    def hold(self, *terms: Term) -> None:
        """Like `pin`, but the sizes keep their names in the formula."""
        for name in self._free(terms):
            self.sign(Position(symbol(name).index - self.values[name]))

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
        for name in self._free(terms):
            self.solve(name, Position(self.constants[name]))

    def equate(self, one: Term, other: Term) -> None:
        """Record that two terms, whose values are equal, have to be. The later size gives way."""
        if one == other or (ends := (self.resolve(one), self.resolve(other)))[0] == ends[1]:
            return
        difference = simplify(operation("sub", *ends))
        leaves, counts = list(walk(difference)), coefficients(difference)
        for name in filter(variables(difference).__contains__, reversed(self.values)):
            if leaves.count(own := symbol(name)) == 1 and counts.get(own) in (1, -1):
                return self.solve(name, build("n - c * d", n=own, c=counts[own], d=difference))
        return self.pin(difference)

    def solve(self, name: str, value: Term) -> None:
        stale = {n: old for n, old in self.solved.items() if name in self._mentions[n]}
        stale[name] = symbol(name)
        fresh = {n: simplify(substitute(old, {name: value})) for n, old in stale.items()}
        self.solved = self.solved | fresh
        self._mentions |= {n: variables(term) for n, term in fresh.items()}
        if name in self.spellings and isinstance(value, Position):
            self.spell(value.index, self.spellings[name])

    def _free(self, terms: tuple[Term, ...]) -> list[str]:
        """The sizes that are about to be fixed. Each gets its reason."""
        names = sorted(variables(*map(self.resolve, terms)) & self.values.keys())
        for name in names:
            code = f"line {self.place().kernel_line}" if self.place else "the function"
            reason = f"{self._labels[name]} is {self.values[name]}: {code} depends on its value"
            self.reasons.setdefault(name, reason)
        return names
