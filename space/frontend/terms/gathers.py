"""Reads at indices from data, as Python has them.

A formula computes some lines where Python would not, and drops others. So the read itself is
clamped, and an assertion checks the index just where Python does.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from space.frontend.terms.nodes import Op, Read, Tensor, Term, walk
from space.frontend.terms.operations import build, operation
from space.ir.types import is_signed


@dataclass(frozen=True, eq=False)
class Assertion(Tensor):
    """The target of an equation whose value has to be true, or an index is out of bounds."""

    name: str = "assertion"
    type: str = "bool"
    is_final: bool = True


def gather(tensor: Tensor, subscripts: Iterable[Term]) -> Op:
    """Its first operand is the whole tensor, which has to be declared and cannot be inlined."""
    return Op("gather", (Read(tensor, ()), *subscripts), tensor.type)


def gathers_from(term: Term, tensor: Tensor) -> bool:
    whole = Read(tensor, ())
    return bool(tensor.shape) and any(node == whole for node in walk(term))


def from_start(index: Term, extent: Term) -> Term:
    """An int64. A negative index counts from the end."""
    wide = index if index.type == "int64" else operation("int64", index)
    return (
        build("w + n if i < 0 else w", w=wide, i=index, n=extent) if is_signed(index.type) else wide
    )


def outside(index: Term, extent: Term) -> Term:
    """1 where Python would raise IndexError, and elsewhere 0."""
    test = "-n <= i < n" if is_signed(index.type) else "i < n"
    return build(f"int64(not {test})", i=index, n=extent)
