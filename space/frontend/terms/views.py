"""NumPy's `.view` of one element."""

from space.errors import InputError
from space.frontend.terms.halves import rounded
from space.frontend.terms.nodes import Op, Term
from space.ir.types import is_complex, is_float, size_of


def reinterpreted(term: Term, type: str) -> Term:
    """The value of this type that has the same bits."""
    if term.type == type:
        return term
    if term.weak:
        raise InputError("A Python number has no .view. Cast it to one of NumPy's types first.")
    check_view(term.type, type)
    if is_float(term.type) or is_float(type):
        return Op(f"as_{type}", (rounded(term),), type)
    return Op(type, (term,), type)


def check_view(source: str, target: str) -> None:
    if size_of(source) != size_of(target) or is_complex(source) != is_complex(target):
        raise InputError(
            f"A .view of {source} as {target} cannot be compiled, only one between real types of "
            "one size. Take the view outside, and pass it in."
        )
