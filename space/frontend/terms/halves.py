"""Half floats in terms. A term has NumPy's type, but what computes it keeps float32's precision."""

import numpy as np

from space.frontend.terms.nodes import Number, Op, Read, Term
from space.ir.types import HALVES


def rounded(term: Term) -> Term:
    """With no more precision than its type has, as after a cast or a store."""
    match term:
        case Number() | Op(term.type):
            return term
        case Read(tensor) if tensor.is_input:
            return term
    return Op(term.type, (term,), term.type) if term.type in HALVES else term


def needs_cast(term: Term, type: str) -> bool:
    """Whether NumPy rounds this Python number to the type, where a formula would use float32."""
    if type not in HALVES:
        return False
    with np.errstate(over="ignore"):
        return not isinstance(term, Number) or float(np.dtype(type).type(term.value)) != term.value


def half_type(function: object) -> str | None:
    """The name of `np.float16` or `ml_dtypes.bfloat16`, if it is one of them."""
    if isinstance(function, type) and issubclass(function, np.generic):
        return function.__name__ if function.__name__ in HALVES else None
    return None
