"""Finds the float reductions of a loop, which LLVM vectorizes only if told that it may."""

from space.frontend.programs.code import (
    Assign,
    For,
    Statement,
    Store,
    assigned,
    operands,
    statements,
)
from space.frontend.terms.nodes import Op, Read, Term, reads, variables
from space.ir.types import is_float

_KINDS = {"add": "add", "sub": "add", "mul": "mul", "min": "min", "max": "max"}


def reductions(loop: For) -> set[int]:
    """The ids of the operations that fold a term into a value which the loop uses for no more."""
    inner, changing = list(statements(loop.body)), assigned([loop])
    chains: dict[Read, list[list[Op]]] = {}
    for each in inner:
        if (own := _target(each)) and is_float(own.type) and not variables(own) & changing:
            chains.setdefault(own, []).append(_chain(operands(each)[-1], own))
    uses = [read for each in inner for read in _read_by(each)]
    return {
        id(op)
        for own, found in chains.items()
        if all(found) and uses.count(own) == len(found)
        for chain in found
        for op in chain
    }


def _target(statement: Statement) -> Read | None:
    if isinstance(statement, Assign):
        return next((x for x in reads(statement.value) if x.tensor.name == statement.name), None)
    return statement.target if isinstance(statement, Store) else None


def _read_by(statement: Statement) -> list[Read]:
    terms = operands(statement)[isinstance(statement, Store) :]
    return [read for term in terms for read in reads(term)]


def _chain(value: Term, own: Read, kind: str | None = None) -> list[Op]:
    """The operations from the value down to `own`, as in `own + a - b`."""
    if not isinstance(value, Op) or value.name not in _KINDS or value.type != own.type:
        return []
    if kind not in (None, _KINDS[value.name]):
        return []
    for arg in value.args[: 1 if value.name == "sub" else 2]:
        if arg == own or (below := _chain(arg, own, _KINDS[value.name])):
            return [value] if arg == own else [value, *below]
    return []
