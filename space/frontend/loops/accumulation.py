"""Stores that fold a term into their own element, and so may run in any order."""

import operator
from dataclasses import dataclass

import numpy as np

from space.frontend.loops.scalars import apply, cast, choose
from space.frontend.loops.stores import RecordedStore
from space.frontend.terms.nodes import Op, Read, Term
from space.frontend.terms.promotion import number
from space.ir.expr import identity
from space.ir.types import is_complex, is_float, is_integer

_REDUCTIONS = {"add": "add", "sub": "add", "mul": "mul", "min": "min", "max": "max"}
_REDUCTIONS |= {"and": "min", "or": "max"}


@dataclass(frozen=True)
class Accumulation:
    """`target = reduction(target, term)`, in the term's type."""

    reduction: str  # add, mul, min or max
    term: Term


def accumulation(store: RecordedStore) -> Accumulation | None:
    own, value = store.target, store.value
    if isinstance(value, Op) and value.name == own.type:
        value = value.args[0]
    if not isinstance(value, Op):
        return None
    if value.name == "select":
        found = _running_extreme(value, own)
    else:
        term = _rest(value, own, _REDUCTIONS.get(value.name), value.type)
        found = Accumulation(_REDUCTIONS[value.name], term) if term else None
    # Each step's cast has to commute with the reduction, as rounding and wrapping do.
    rounds = any(kind(value.type) and kind(own.type) for kind in (is_float, is_complex))
    wraps = is_integer(value.type) and is_integer(own.type) and value.name in ("add", "sub", "mul")
    return found if value.type == own.type or rounds or wraps else None


def _rest(value: Term, own: Read, reduction: str | None, type: str) -> Term | None:
    """What remains of a chain such as `own + a - b` without `own`."""
    if not (reduction and isinstance(value, Op) and _REDUCTIONS.get(value.name) == reduction):
        return None
    left, right = value.args
    for near, far in [(left, right)] if value.name == "sub" else [(left, right), (right, left)]:
        if _unwidened(near) == own:
            term = cast(far, type)
            return Op("neg", (term,), type) if value.name == "sub" else term
        if rest := _rest(near, own, reduction, type):
            return Op(value.name, (rest, far), type)
    return None


def _running_extreme(value: Op, own: Read) -> Accumulation | None:
    """`x if x > own else own` and its variants."""
    test, then, otherwise = value.args
    if not (isinstance(test, Op) and test.name in ("lt", "le")):
        return None
    compared, chosen = list(map(_unwidened, test.args)), list(map(_unwidened, (then, otherwise)))
    if compared not in (chosen, chosen[::-1]) or own not in chosen:
        return None
    reduction = "min" if compared == chosen else "max"
    term = cast(otherwise if chosen[0] == own else then, value.type)
    if is_float(value.type) and chosen[1] == own:  # a NaN fails the test, and is passed over
        nothing = number(identity(reduction, value.type).value)
        term = choose(apply(operator.eq, term, term), term, nothing)
    return Accumulation(reduction, term)


def _unwidened(term: Term) -> Term:
    is_cast = isinstance(term, Op) and term.name == term.type
    if isinstance(term, Op) and is_cast and np.can_cast(term.args[0].type, term.type):
        return term.args[0]
    return term
