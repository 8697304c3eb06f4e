"""Stages: what a kernel computes at concrete sizes, with no order chosen yet."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from space.ir.expr import TYPE_BYTES, Expr, Op, walk


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]  # () for a scalar

    @property
    def bytes(self) -> int:
        return prod(self.shape) * TYPE_BYTES[self.type]


@dataclass(frozen=True, slots=True)
class Axis:
    """An index that runs over `range(extent)`. Its name is unique in its stage."""

    name: str
    extent: int


@dataclass(frozen=True, slots=True)
class Stage:
    """`tensor[axes] = body`, or the reduction of `body` over `reduced`.

    A stage writes its whole tensor, and no other stage writes it. `body` has the tensor's type.
    Only a stage that updates an argument in place, and has no reduction, reads its own tensor,
    and only the element that it overwrites. Stages before it see that argument's old value.
    """

    name: str
    tensor: str
    axes: tuple[Axis, ...]
    body: Expr
    reduction: str | None = None  # add, mul, min or max
    reduced: tuple[Axis, ...] = ()
    line: int = 0  # in the source

    @property
    def extents(self) -> dict[str, int]:
        return {axis.name: axis.extent for axis in self.axes + self.reduced}


@dataclass(frozen=True)
class Program:
    """Stages in an order in which they can run. Every one contributes to an output."""

    tensors: Mapping[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    stages: tuple[Stage, ...]

    @property
    def arguments(self) -> tuple[str, ...]:
        """The inputs and then the outputs. One that is updated in place comes once."""
        return tuple(dict.fromkeys(self.inputs + self.outputs))

    @property
    def operations(self) -> int:
        """The arithmetic that the formula spells out. A stage that only copies counts 1."""
        return sum(
            prod(stage.extents.values()) * max(1, _arithmetic(stage.body) + bool(stage.reduction))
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


def _arithmetic(body: Expr) -> int:
    return len({node for node in walk(body) if isinstance(node, Op) and node.name != "cast"})
