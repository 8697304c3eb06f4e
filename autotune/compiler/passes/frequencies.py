"""Static block frequencies: how much of a call's work each statement does, over a range of sizes.

It follows a few hundred imagined calls, each with its own sizes, through one iteration of
every loop.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from space.ir.index import Index
from space.ir.loops import TILE_KINDS, Alloc, Body, For, Function, If, code_size
from space.reference.grid import Array, holds, index_values

CALLS = 256
SPREAD = 3  # their sizes reach this factor above the typical ones
SMALL = 16  # and down to here, or as far below the typical ones


@dataclass(frozen=True)
class Frequencies:
    values: Mapping[str, Array]  # of each size and loop variable, in each call
    weights: Array  # how often a call comes here, over all the instructions that it runs
    depth: int = 0

    @staticmethod
    def of(function: Function) -> Frequencies:
        values = {}
        for number, size in enumerate(function.parameters):
            low = max(size.low, min(size.typical / SPREAD, SMALL), 0.5)
            high = min(size.high, size.typical * SPREAD) + 1
            values[size.name] = (low * (high / low) ** _fractions(-1 - number)).astype(np.int64)
        once = Frequencies(values, np.ones(CALLS))
        work = once._work(function.body)
        return replace(once, weights=np.where(work > 0, 1 / np.maximum(work, 1), 0))

    def shares(self, body: Body) -> Array:
        """The part of each call's work that these statements do here."""
        return np.minimum(self._work(body), 1)

    def mean(self, shares: Array, test: Index, outcome: bool) -> float:
        """Of the work that is done where a test has this outcome."""
        return float((shares * (holds([test], self.values) == outcome)).mean())

    def inside(self, loop: For) -> Frequencies:
        start, stop = (index_values(end, self.values) for end in (loop.start, loop.stop))
        trips = np.maximum(stop - start, 0)
        iteration = start + (trips * _fractions(self.depth)).astype(np.int64)
        return Frequencies(
            {**self.values, loop.name: iteration}, self.weights * trips, self.depth + 1
        )

    def where(self, conditions: Sequence[Index], outcome: bool = True) -> Frequencies:
        return replace(self, weights=self.weights * (holds(conditions, self.values) == outcome))

    def _work(self, body: Body) -> Array:
        total = np.zeros(CALLS)
        for stmt in body:
            match stmt:
                case For(kind=kind, body=inside) if kind not in TILE_KINDS:
                    total += self.inside(stmt)._work(inside)
                case Alloc(_, inside):
                    total += self._work(inside)
                case If(tests, then, otherwise):
                    taken, skipped = self.where(tests), self.where(tests, False)
                    total += taken._work(then) + skipped._work(otherwise)
                case _:
                    total += self.weights * code_size((stmt,))
        return total


def _fractions(stream: int) -> Array:
    """Evenly spread in 0..1 and the same in every process, so that the code is too."""
    return np.remainder(np.arange(CALLS) * sqrt(_PRIMES[stream % len(_PRIMES)]) + 0.5, 1)


_PRIMES = [n for n in range(2, 140) if all(n % d for d in range(2, n))]
