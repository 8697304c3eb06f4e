"""Equations, which define a tensor element by element, and the inlining of one in its readers."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from space.errors import InputError
from space.frontend.terms.nodes import (
    TRUE,
    Read,
    Reduce,
    Tensor,
    Term,
    children,
    reads,
    substitute,
)


@dataclass(frozen=True)
class SourceLine:
    file: str
    line: int
    text: str
    kernel_line: int  # in the decorated function, which for a helper is the line of the call

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.text}"

    def error(self, problem: object) -> InputError:
        return InputError(f"{self}\n{problem}")


@dataclass(frozen=True)
class Equation:
    """`tensor[axes] = value`, which is one line of a formula."""

    tensor: Tensor
    axes: tuple[str, ...]
    value: Term
    place: SourceLine
    # Elsewhere the element is never used, and computing it might read outside an array.
    needed: Term = TRUE

    @cached_property
    def sources(self) -> set[Tensor]:
        return {read.tensor for read in reads(self.value)}

    def inlined(self, read: Read) -> Term:
        """What stands in the place of a read of this tensor."""
        return substitute(self.value, dict(zip(self.axes, read.subscripts, strict=True)))

    def uses(self) -> Iterator[tuple[Read, tuple[str, ...]]]:
        """Each read, with the variables of the loops around it."""
        pending = [(self.value, self.axes)]
        while pending:
            term, scope = pending.pop()
            if isinstance(term, Read):
                yield term, scope
            if isinstance(term, Reduce):
                scope += tuple(name for name, _, _ in term.ranges)
            pending += [(child, scope) for child in children(term)]


@dataclass(frozen=True)
class Block:
    """Equations in order. With a `loop`, which is a variable and its ends, they are repeated."""

    equations: Sequence[Equation]
    loop: tuple[str, Term, Term] | None = None
    place: SourceLine | None = None  # of the loop


def without_dead(equations: Sequence[Equation], live: Collection[Tensor]) -> list[Equation]:
    """Dead code elimination. `live` are the tensors whose values matter after the last."""
    needed, kept = set(live), []
    for equation in reversed(equations):
        if equation.tensor in needed:
            needed.remove(equation.tensor)
            needed |= equation.sources
            kept.append(equation)
    return kept[::-1]
