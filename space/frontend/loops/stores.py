"""What is left of a function once it is read: stores to tensors, each inside loops and tests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from space.analysis.inequalities import can_hold, implies
from space.analysis.ranges import operands_of
from space.frontend.loops.logic import Case, all_of, cases
from space.frontend.terms.equations import SourceLine
from space.frontend.terms.nodes import Read, Tensor, Term
from space.ir.index import Index, variable


@dataclass(frozen=True, eq=False)
class ForLoop:
    """`for name in range(start, stop)`. Any other step has become a factor of the variable."""

    name: str
    start: Index
    stop: Index
    place: SourceLine
    serial: bool = False  # the time loop, which stays a loop in the formula

    @cached_property
    def bounds(self) -> Case:
        own = variable(self.name)
        above = [own - start for start in operands_of("max", self.start)]
        return (*above, *[stop - own - 1 for stop in operands_of("min", self.stop)])


def greatest(index: Index, loops: Sequence[ForLoop]) -> Index:
    """Where the loops take an index furthest, if it and their ends are affine."""
    for loop in reversed(loops):
        end = loop.start if index.coefficient(loop.name) < 0 else loop.stop - 1
        index = index.substitute({loop.name: end})
    return index


@dataclass(frozen=True)
class Context:
    """The loops around a statement, and the tests that it has passed."""

    loops: tuple[ForLoop, ...] = ()
    tests: tuple[Term, ...] = ()

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(loop.name for loop in self.loops if not loop.serial)

    @property
    def time_loop(self) -> ForLoop | None:
        return self.loops[0] if self.loops and self.loops[0].serial else None

    @property
    def bounds(self) -> Case:
        return tuple(bound for loop in self.loops for bound in loop.bounds)

    def interval(self, name: str) -> Case:
        """Ends for a loop's variable that are free of other loops, as a formula's checks want."""
        own = variable(name)
        ends = [greatest(side, self.loops) - side for side in (own, -own)]
        return tuple(end for end in ends if end not in self.bounds and implies(self.bounds, end))

    @cached_property
    def cases(self) -> list[Case]:
        """Wherever the statement runs, one of these holds."""
        every = [self.bounds + case for case in cases(all_of(self.tests))]
        return every if len(every) == 1 else list(filter(can_hold, every))


@dataclass(frozen=True, eq=False)
class Local(Tensor):
    """A variable or a new array. It has one more index, in front, for each loop around it."""

    context: Context = Context()

    @property
    def is_declared(self) -> bool:
        return not (self.is_final or self.context.loops)


def context_of(tensor: Tensor) -> Context:
    """Where the tensor was made."""
    return tensor.context if isinstance(tensor, Local) else Context()


@dataclass(frozen=True, eq=False)
class RecordedStore:
    target: Read
    value: Term  # of the target's type
    context: Context
    place: SourceLine
    number: int  # in the order of the source

    @property
    def loops(self) -> list[ForLoop]:
        """Those whose iterations share the tensor, apart from the time loop."""
        inner = self.context.loops[len(context_of(self.target.tensor).loops) :]
        return [loop for loop in inner if not loop.serial]

    @property
    def tests(self) -> tuple[Term, ...]:
        """Those under which the store runs, but its tensor exists anyway."""
        return self.context.tests[len(context_of(self.target.tensor).tests) :]
