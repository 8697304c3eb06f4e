"""Finds arithmetic on narrow integers in serial code whose wrapping can be seen."""

from collections.abc import Mapping

from space.frontend.loops.wrapping import WARNING, Use, wraps
from space.frontend.programs.code import Assign, Body, Store, operands, statements
from space.frontend.terms.equations import SourceLine
from space.frontend.terms.nodes import Term, variables


def wrap_warning(body: Body, narrow: Mapping[Term, SourceLine]) -> str | None:
    """For the first of the `narrow` operations that shows."""
    if not narrow:
        return None
    uses, indices = [], set[str]()
    for each in statements(body):
        indices |= variables(*operands(each))
        match each:
            case Assign(name, value):
                uses.append(Use(value, name))
            case Store(target, value):
                uses.append(Use(value, None, target.type))
            case _:
                uses += map(Use, operands(each))
    found = (op for _, op in wraps(uses, indices) if op in narrow)
    return next((WARNING.format(narrow[op], op.type) for op in found), None)
