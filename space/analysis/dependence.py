"""Dependences between whole stages, and between a stage's reads and its own writes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from space.ir.program import Stage

T = TypeVar("T")


def can_overwrite(stage: Stage, tensor: str) -> bool:
    """Whether a stage may store its result over a tensor, in any order of its loops.

    It may if it reads only the element that it is about to write. A reduction writes each element
    many times, so it must not read the tensor at all.
    """
    reads = stage.reads.get(tensor, [])
    return not any(stage.reduction or read.indices != stage.element for read in reads)


def dependents(stages: Sequence[T], depends: Callable[[T, T], bool]) -> list[T]:
    """The transitive closure: the first stage, and each that `depends` on one found before it."""
    found = list(stages[:1])
    for stage in stages[1:]:
        if any(depends(stage, other) for other in found):
            found.append(stage)
    return found
