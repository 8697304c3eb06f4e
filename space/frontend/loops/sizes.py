"""The sizes of a function's arguments: their values, and which of them the formula names."""

from collections.abc import Iterable, Sequence

from space.frontend.loops.stores import Loop, greatest
from space.ir.index import Index, Terms, constant, variable


class Sizes:
    """Each dimension starts as a size of its own, and may be settled as a number or in others."""

    def __init__(self) -> None:
        self.values: dict[str, int] = {}
        self.spellings: dict[str, str] = {}
        self._constants: dict[str, Index] = {}
        self._settled: dict[str, Index] = {}
        self._subscripts: list[tuple[Index, Index, Sequence[Loop]]] = []

    def declare(self, name: str, value: int) -> Index:
        self.values[name], self._constants[name] = value, constant(value)
        return self._settled.get(name, variable(name))

    def concrete(self, index: Index) -> Index:
        return index.substitute(self._constants)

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

    def pin(self, names: Iterable[str]) -> None:
        for name in names:
            self._settle(name, self._constants[name])

    def note(self, extent: Index, subscript: Index, loops: Sequence[Loop]) -> None:
        self._subscripts.append((extent, subscript, loops))

    def tie(self) -> bool:
        """Give dimensions the sizes of the loops that run along them. True if any has changed.

        In `for i in range(len(x)): y[i] = x[i]`, y gets the size of x if it is as long, and the
        formula then needs no test of where the loop ends.
        """
        before = len(self._settled)
        for extent, subscript, loops in dict.fromkeys(self._subscripts):
            name = extent.substitute(self._settled).name
            if name is None or "#" not in name or self.is_size(subscript):
                continue  # a parameter that is a size stays one
            reach = (greatest(subscript, loops) + 1).substitute(self._settled)
            for other in (reach, *map(variable, sorted(reach.variables()))):
                if name not in other.variables() and self.concrete(other) == self.concrete(extent):
                    self._settle(name, other)
                    break
        self._subscripts.clear()
        return len(self._settled) > before

    def _settle(self, name: str, value: Index) -> None:
        self._settled = {key: old.substitute({name: value}) for key, old in self._settled.items()}
        self._settled[name] = value
        if name in self.spellings:
            self.spell(value, self.spellings[name])
