"""A decorated function as a function of its containers' leaves, once for each structure."""

from collections.abc import Callable, Collection, Hashable
from typing import Generic, TypeVar

from autotune.python.containers import Structure, flatten
from autotune.python.dispatch.bounded import trim
from autotune.python.guards import Arguments
from autotune.runtime.constants import snapshot_of
from autotune.runtime.variant import compiling

LATEST = 4  # structures that are tried first, each by code of its own

F = TypeVar("F")


class LeafFunctions(Generic[F]):
    """A mutable record is first known by its identity, as any object is, since logged formulas
    have its numbers as constants. Its leaves take over once that has failed, or costs too much."""

    def __init__(
        self, make: Callable[[Structure], F], is_unfit: Callable[[Arguments], object], records: bool
    ) -> None:
        """`is_unfit` says whether no translation can take some arguments as they are."""
        self.made: dict[Hashable, F] = {}
        self._make, self._is_unfit, self._records = make, is_unfit, records
        self._latest: list[tuple[Callable[[Arguments], Arguments | None], F]] = []
        self._records_vary = False

    def find(self, arguments: Arguments, variadic: Collection[int]) -> tuple[F, Arguments] | None:
        """If containers hold arrays, the function that takes their leaves instead, and those."""
        for read, function in self._latest:
            if (known := read(arguments)) is not None:
                return function, known
        if not (found := flatten(arguments, variadic, self._records)):
            return None
        tokens, leaves = found
        if (other := self.made.get(tokens)) is not None:
            return other, leaves
        if not (self._records_vary or self._is_unfit(arguments) or any(map(snapshot_of, leaves))):
            return None
        with compiling:
            function = self.made.setdefault(tokens, self._make(structure := Structure(tokens)))
            trim(self.made)
            self._latest = [(structure.reader(leaves), function), *self._latest[: LATEST - 1]]
            return function, leaves

    def take_over(self, arguments: Arguments) -> bool:
        """Flatten records from now on, if these have arrays in one and it is not done yet."""
        if self._records_vary or not flatten(arguments, (), self._records):
            return False
        self._records_vary = True
        return True
