"""Finds arithmetic on narrow integers whose wrapping can be seen, where Numba would widen."""

from collections.abc import Iterator, Sequence

from space.frontend.loops.stores import Store
from space.frontend.terms.equations import Place
from space.frontend.terms.nodes import Number, Op, Read, Tensor, Term, children
from space.ir.types import TYPES, is_integer, size_of

ALL_BITS = 64
_WRAPS = ("add", "sub", "mul", "neg", "shl", "pow")
# The low bits of their results depend only on the low bits of their operands.
_MODULAR = ("add", "sub", "mul", "neg", "bitand", "bitor", "xor", "invert")


def first_wrap(stores: Sequence[Store], results: Sequence[Tensor]) -> tuple[Place, str] | None:
    """Its place and its type. This is a backward analysis of demanded bits.

    `out[i] = a[i] + b[i]` in bytes is the same either way, and `(a[i] + b[i]) // 2` is not.
    """
    demanded = dict.fromkeys(results, ALL_BITS)  # of the variables
    while True:
        before, found = dict(demanded), []
        for store in reversed(stores):
            tensor = store.target.tensor
            is_array = tensor.shape or tensor.is_input
            bits = _width(tensor.type) if is_array else demanded.get(tensor, 0)
            for term, need in ((store.value, bits), *[(t, ALL_BITS) for t in store.context.tests]):
                found += [(store.place, type) for type in _wrapped(term, need, demanded)]
        if demanded == before:
            return found[-1] if found else None


def _width(type: str) -> int:
    return 8 * size_of(type) if is_integer(type) else ALL_BITS


def _wrapped(term: Term, bits: int, demanded: dict[Tensor, int]) -> Iterator[str]:
    """The types of the operations that lose some of the low `bits` that are demanded."""
    if isinstance(term, Read):
        demanded[term.tensor] = max(bits, demanded.get(term.tensor, 0))
    if not (isinstance(term, Op) and bits):
        return
    if term.name in _WRAPS and bits > _width(term.type):
        yield term.type
    needs = [ALL_BITS] * len(term.args)
    match term.name, term.args:
        case "bitand", (_, Number(int(mask))) | (Number(int(mask)), _) if mask >= 0:
            needs = [min(bits, mask.bit_length())] * 2
        case "select", _:
            needs[1:] = bits, bits
        case "shl" | "pow", _:
            needs[0] = bits
        case name, _ if name in _MODULAR and is_integer(term.type):
            needs = [bits] * len(needs)
        case name, _ if name in TYPES:
            needs = [min(bits, _width(name)) if is_integer(name) else ALL_BITS]
    for child, need in zip(children(term), needs, strict=True):
        yield from _wrapped(child, need, demanded)
