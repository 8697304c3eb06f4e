"""Stages: what a kernel computes at concrete sizes, with no order chosen yet."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Literal

from space.ir.expr import Expr, Load, Op, loads, substitute, walk
from space.ir.index import Index, constant, variable
from space.ir.types import size_of

# Why a stage exists. Its name shows this too, but only for people to read.
Role = Literal[
    "line",  # a line of the formula
    "lifted",  # a reduction that was nested in a line: Y.sum
    "snapshot",  # the old values that an update in place needs: X.old
    "check",  # it counts indices from data that are out of bounds, and any ends the call: Y.check
    "copy",  # made by cache_read
    "partial",  # rfactor's partial results
    "total",  # rfactor's reduction over those
]


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]  # () for a scalar

    @property
    def bytes(self) -> int:
        return prod(self.shape) * size_of(self.type)


@dataclass(frozen=True, slots=True)
class Axis:
    """An index that runs over `range(extent)`. Its name is unique in its stage."""

    name: str
    extent: int


@dataclass(frozen=True)
class Stage:
    """`tensor[axes] = body`, or the reduction of `body` over `reduced`.

    A stage writes its whole tensor, and `body` has that tensor's type. A read sees the latest
    write. A tensor has one value in a call, unless it is an argument that is updated in place or
    the time loop carries it. Only a stage with no reduction reads its own tensor, and only the
    element that it overwrites.
    """

    name: str
    tensor: str
    axes: tuple[Axis, ...]
    body: Expr
    reduction: str | None = None  # add, mul, min or max
    reduced: tuple[Axis, ...] = ()
    line: int = 0  # in the source
    time: Axis | None = None  # the serial loop that repeats it and its neighbours
    role: Role = "line"
    version_of: str | None = None  # the tensor of which it writes an earlier value: X.version0
    is_search: bool = False  # it finds the position for an argmin or argmax, and one always wins

    @property
    def element(self) -> tuple[Index, ...]:
        """The indices that it writes."""
        return tuple([variable(axis.name) for axis in self.axes])

    def body_at(self, indices: Sequence[Index]) -> Expr:
        """The body for the element at these indices."""
        return substitute(self.body, {a.name: i for a, i in zip(self.axes, indices, strict=True)})

    @cached_property
    def extents(self) -> dict[str, int]:
        return {axis.name: axis.extent for axis in self.axes + self.reduced}

    @cached_property
    def reads(self) -> Mapping[str, list[Load]]:
        """The loads of each tensor. Steps and rules ask this of every stage, over and over."""
        found: dict[str, list[Load]] = {}
        for load in loads(self.body):
            found.setdefault(load.tensor, []).append(load)
        return found

    @property
    def domain(self) -> dict[str, int]:
        """The extent of every variable that the body may use, the time loop's included."""
        return ({self.time.name: self.time.extent} if self.time else {}) | self.extents


@dataclass(frozen=True)
class Program:
    """Stages in an order in which they can run. Every one is needed by an output or a check."""

    tensors: Mapping[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    stages: tuple[Stage, ...]

    @property
    def arguments(self) -> tuple[str, ...]:
        """The inputs and then the outputs. One that is updated in place comes once."""
        return tuple(dict.fromkeys(self.inputs + self.outputs))

    @property
    def updated(self) -> set[str]:
        """The arguments that are updated in place."""
        return set(self.inputs) & set(self.outputs)

    @cached_property
    def time(self) -> Axis | None:
        """The time loop. There is at most one, and its stages follow one another."""
        return next((stage.time for stage in self.stages if stage.time), None)

    @cached_property
    def overwritten(self) -> frozenset[str]:
        """The tensors that hold one value after another."""
        values = Counter([*self.inputs, *[stage.tensor for stage in self.stages]])
        return frozenset([name for name, count in values.items() if count > 1])

    @cached_property
    def checks(self) -> Mapping[str, int]:
        """The line of each check, by its tensor."""
        return {stage.tensor: stage.line for stage in self.stages if stage.role == "check"}

    @property
    def checks_first(self) -> bool:
        """Whether a call that fails a check has written nothing."""
        writes = [n for n, stage in enumerate(self.stages) if stage.tensor in self.outputs]
        writes += [n for n, stage in enumerate(self.stages) if stage.version_of in self.outputs]
        return not any(
            stage.role == "check" and (n > min(writes) or stage.time)
            for n, stage in enumerate(self.stages)
        )

    @cached_property
    def whole(self) -> frozenset[str]:
        """The tensors of which every element is stored, whatever the schedule."""
        return self.overwritten.union(self.outputs, self.checks)

    def unrolled(self) -> Iterator[Stage]:
        """The stages as they run: those of the time loop once for each step."""
        for time, neighbours in groupby(self.stages, lambda stage: stage.time):
            stages = list(neighbours)
            if time is None:
                yield from stages
                continue
            for step in range(time.extent):
                now = {time.name: constant(step)}
                yield from [replace(s, body=substitute(s.body, now), time=None) for s in stages]

    def first_steps(self, steps: int) -> "Program":
        """The program with its time loop ended early."""
        if self.time is None or self.time.extent <= steps:
            return self
        time = Axis(self.time.name, steps)
        stages = [replace(stage, time=time) if stage.time else stage for stage in self.stages]
        return replace(self, stages=tuple(stages))

    @property
    def operations(self) -> int:
        """The arithmetic that the formula spells out. A stage that only copies counts 1."""
        return sum(
            prod(stage.domain.values()) * max(1, _arithmetic(stage.body) + bool(stage.reduction))
            for stage in self.stages
        )


@dataclass(frozen=True)
class Workload:
    """All that a schedule and its code are made for."""

    program: Program
    sizes: Mapping[str, int]
    strides: Mapping[str, tuple[int, ...]]  # of each argument, in elements
    threads: int

    def strides_of(self, tensor: Tensor) -> tuple[int, ...]:
        return self.strides.get(tensor.name) or row_major(tensor.shape)


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def byte_span(shape: Sequence[int], strides: Sequence[int], item: int) -> tuple[int, int]:
    """From an array's element 0 to its lowest byte, and to just past its highest.

    `strides` and `item`, the size of an element, are in bytes.
    """
    if not prod(shape):
        return 0, 0
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum([min(0, end) for end in ends]), sum([max(0, end) for end in ends]) + item


def _arithmetic(body: Expr) -> int:
    return len({node for node in walk(body) if isinstance(node, Op) and node.name != "cast"})
