"""Finds the reductions of a loop: those of floats for LLVM's vectorizer, and any for threads."""

from collections.abc import Sequence

from space.frontend.programs.code import (
    Assign,
    For,
    Statement,
    Store,
    all_operands,
    assigned,
    names_in,
    operands,
    statements,
)
from space.frontend.terms.nodes import Op, Read, Term, reads, variables
from space.ir.types import HALVES, is_float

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


def folded_by(name: str, inner: Sequence[Statement]) -> tuple[Read, str] | None:
    """A variable and its one operation, if these statements use it for nothing else."""
    uses = [
        x for x in inner if getattr(x, "name", "") == name or name in names_in(*all_operands(x))
    ]
    found = set[tuple[Read, str]]()
    for each in uses:
        own = _target(each) if isinstance(each, Assign) and each.name == name else None
        chain = _chain(operands(each)[0], own) if own else []
        is_once = [x.tensor.name for x in _read_by(each)].count(name) == 1
        if not (own and chain and is_once) or name in variables(*operands(each)):
            return None
        found.add((own, _KINDS[chain[0].name]))
    total, operation = found.pop()
    return None if found or total.type in (*HALVES, "bool") else (total, operation)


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
