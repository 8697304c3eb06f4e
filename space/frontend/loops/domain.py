"""The iterations that write one element, as a test and the ranges of a reduction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from space.analysis.inequalities import essential
from space.frontend.loops.logic import all_of, cases, tests
from space.frontend.loops.scalars import cast
from space.frontend.loops.solution import Solution
from space.frontend.loops.stores import RecordedStore
from space.frontend.terms.nodes import (
    Position,
    Reduce,
    Term,
    Test,
    conjuncts,
    substitute,
    symbol,
    variables,
)
from space.frontend.terms.sizes import Sizes
from space.ir.index import Atom, Index, maximum, minimum, variable
from space.ir.types import accumulator_type


@dataclass(frozen=True)
class IterationDomain:
    """If `outer` holds, the iterations of `ranges` for which `keep` does."""

    outer: Term
    ranges: tuple[tuple[str, Index, Index], ...]
    keep: Term
    runs: Term  # `outer`, and that no range is plainly empty
    number: int  # of the store

    @staticmethod
    def of(
        store: RecordedStore, solution: Solution, axes: Sequence[str], sizes: Sizes
    ) -> IterationDomain:
        conditions, others = _conditions(store, solution)
        reduced = [loop.name for loop in store.loops if loop.name not in solution.values]
        facts = _facts(store, axes)
        ranges: list[tuple[str, Index, Index]] = []
        irregular, lengths = [], []
        for name in reversed(reduced):
            own = [each for each in conditions if name in each.variables()]
            conditions = [each for each in conditions if each not in own]
            starts, stops = _ends(name, own, [*facts, *conditions], sizes)
            ranges.insert(0, (name, reduce(maximum, starts), reduce(minimum, stops)))
            irregular += [each for each in own if each.stride(name) not in (1, -1)]
            lengths += [stop - start - 1 for start in starts for stop in stops]
        lengths = [n for n in lengths if not (n.variables() & {*reduced} or sizes.is_size(n))]
        outer = [test for test in others if not variables(test) & {*reduced}]
        return IterationDomain(
            all_of([*tests(_essential(conditions, facts, sizes)), *outer]),
            tuple(ranges),
            all_of([*tests(irregular), *[test for test in others if test not in outer]]),
            all_of([*tests(_essential([*conditions, *lengths], facts, sizes)), *outer]),
            store.number,
        )

    def reduce(self, function: str, body: Term) -> Term:
        """A formula's integer sums and products are 64 bits wide."""
        type = accumulator_type(function, body.type)
        # With variables that no other line has, it can be moved into any of them.
        ranges = tuple((f"{n}#{self.number}", Position(a), Position(b)) for n, a, b in self.ranges)
        fresh = {name: symbol(f"{name}#{self.number}") for name, _, _ in self.ranges}
        return cast(substitute(Reduce(function, ranges, self.keep, body, type), fresh), body.type)


def _ends(
    name: str, conditions: Sequence[Index], facts: Sequence[Index], sizes: Sizes
) -> tuple[list[Index], list[Index]]:
    below, above = ([each for each in conditions if each.stride(name) == side] for side in (1, -1))
    starts = [variable(name) - each for each in _essential(below, facts, sizes) or below]
    stops = [variable(name) + each + 1 for each in _essential(above, facts, sizes) or above]
    return starts, stops


def _essential(conditions: Sequence[Index], facts: Sequence[Index], sizes: Sizes) -> list[Index]:
    """A formula's bounds are checked with intervals, so only intervals may replace an interval."""
    intervals: dict[tuple[Atom, ...], list[Index]] = {}
    for each in filter(sizes.is_interval, conditions):
        intervals.setdefault(tuple(atom for atom, _ in sizes.moving(each)), []).append(each)
    box = list(filter(sizes.is_interval, facts))
    kept = [each for group in intervals.values() for each in essential(group, box)]
    others = [each for each in conditions if not sizes.is_interval(each)]
    return kept + essential(others, [*facts, *kept])


def _conditions(store: RecordedStore, solution: Solution) -> tuple[list[Index], list[Term]]:
    """What an iteration has to satisfy: inequalities, and other tests."""
    conditions = [bound for loop in store.loops for bound in loop.bounds]
    conditions += [end for name in solution.values for end in store.context.interval(name)]
    others = []
    for test in conjuncts(all_of(store.tests)):
        if isinstance(test, Test):
            conditions += cases(test)[0]
        else:
            others.append(solution.term(test))
    return [*solution.conditions, *map(solution.index, conditions)], others


def _facts(store: RecordedStore, axes: Sequence[str]) -> list[Index]:
    """What is true of every element that the line computes."""
    facts = [b for loop in store.context.loops if loop not in store.loops for b in loop.bounds]
    for name, extent in zip(axes, store.target.tensor.extents, strict=True):
        facts += [variable(name), extent - 1 - variable(name)]
    return facts
