"""Symbolic bounds: how low and how high an index can go, in terms of run-time sizes.

Where no such size is involved, intervals give the answer, and it is a number.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce

from space.analysis.inequalities import proves, upper_bounds
from space.analysis.ranges import Ranges
from space.ir.expr import Expr, variables
from space.ir.index import Index, constant, maximum, minimum, variable
from space.ir.program import Axis, Stage

Span = tuple[Index, Index]  # both ends included; they have sizes and no variables


@dataclass(frozen=True)
class Domain:
    """The points at which something happens."""

    ranges: Ranges = field(default_factory=Ranges)
    facts: tuple[Index, ...] = ()  # each is >= 0
    _spans: dict[Index, Span] = field(default_factory=dict, init=False, repr=False, compare=False)

    @staticmethod
    def of(spans: Mapping[str, Span], facts: Iterable[Index] = ()) -> Domain:
        return _domain_of(tuple(spans.items()), tuple(facts))

    @staticmethod
    def below(stops: Mapping[str, Index], facts: Iterable[Index] = ()) -> Domain:
        return Domain.of({name: (Index(), stop - 1) for name, stop in stops.items()}, facts)

    def assume(self, conditions: Sequence[Index]) -> Domain:
        return Domain(self.ranges.assume(conditions), (*self.facts, *conditions))

    def proves(self, condition: Index) -> bool:
        if (known := self.ranges.decide(condition)) is not None:
            return known
        facts = self._facts_about(condition)
        return _has_sizes([condition, *facts]) and proves(facts, condition)

    def decide(self, condition: Index) -> bool | None:
        return True if self.proves(condition) else False if self.proves(-condition - 1) else None

    def span(self, index: Index) -> Span:
        if not (index.variables() or index.indirect):
            return index, index
        if (span := self._spans.get(index)) is None:
            span = self._spans[index] = self._span(index)
        return span

    def _span(self, index: Index) -> Span:
        low, high = self.ranges.bounds(index)
        facts = self._facts_about(index, through_sizes=False)
        if not _has_sizes([index, *facts]):
            return constant(low), constant(high)
        return -_highest(-index, facts, -low), _highest(index, facts, high)

    def _facts_about(self, index: Index, through_sizes: bool = True) -> tuple[Index, ...]:
        """Those that share a variable with it, directly or through one another."""

        def names(each: Index) -> set[object]:
            return {*each.variables(), *(each.sizes() if through_sizes else ())}

        linked, found = names(index), dict[Index, None]()
        while more := [f for f in self.facts if f not in found and names(f) & linked]:
            found |= dict.fromkeys(more)
            linked = linked.union(*map(names, more))
        return tuple(found)


@lru_cache(256)  # a model's layers, and most stages of one layer, have the same few domains
def _domain_of(spans: tuple[tuple[str, Span], ...], facts: tuple[Index, ...]) -> Domain:
    ranges, known = Ranges(), list(facts)
    for name, (low, high) in spans:
        ranges = ranges.within(name, low, high + 1)
        known += [variable(name) - low, high - variable(name)]
    return Domain(ranges, tuple(known))


@lru_cache(1024)
def axis_to(name: str, stop: Index) -> Axis:
    """The axis that runs over `range(stop)`, with the capacity that follows."""
    stop = Ranges().simplify(stop)
    return Axis(name, max(0, Ranges().bounds(stop)[1]), stop if stop.terms else None)


def is_never_empty(axis: Axis) -> bool:
    return bool(Ranges().decide(axis.stop - 1))


def axes_for(expr: Expr, stage: Stage) -> tuple[Axis, ...]:
    """The loops over which a piece of a stage's body can be computed apart.

    One that it does not use stays if it may be empty, since then no read is known to be valid.
    """
    used, loops = variables(expr), stage.axes + stage.reduced
    return tuple([axis for axis in loops if axis.name in used or not is_never_empty(axis)])


@lru_cache(1024)
def count(span: Span) -> Index:
    return greatest([span[1] - span[0] + 1, Index()])


def least(values: Iterable[Index]) -> Index:
    return reduce(minimum, _undominated(values, 1))


def greatest(values: Iterable[Index]) -> Index:
    return reduce(maximum, _undominated(values, -1))


def _undominated(values: Iterable[Index], sign: int) -> list[Index]:
    kept: list[Index] = []
    for value in values:
        if not any(_is_surely_positive((value - other) * sign) for other in kept):
            kept = [other for other in kept if not _is_surely_positive((other - value) * sign)]
            kept.append(value)
    return kept


@lru_cache(1024)
def _is_surely_positive(index: Index) -> bool:
    """Or zero."""
    return not index.variables() and Domain().proves(index)


def _highest(index: Index, facts: tuple[Index, ...], limit: int) -> Index:
    cases = upper_bounds(facts, index)
    return greatest([least(bounds or [constant(limit)]) for bounds in cases] or [constant(limit)])


def _has_sizes(indices: Iterable[Index]) -> bool:
    return any(index.sizes() for index in indices)
