"""Finds arithmetic on narrow integers whose wrapping can be seen, where Numba would widen."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from space.frontend.loops.stores import RecordedStore
from space.frontend.terms.equations import SourceLine
from space.frontend.terms.nodes import Number, Op, Read, Tensor, Term, children
from space.ir.types import TYPES, is_integer, size_of

ALL_BITS = 64
WARNING = (
    "{}\nThis arithmetic is in {} and can wrap around, as in Python. Numba would widen it to 64 "
    "bits. For that, give the decorator widen=True, or cast an operand with np.int64."
)
_WRAPS = ("add", "sub", "mul", "neg", "shl", "pow")
# The low bits of their results depend only on the low bits of their operands.
_MODULAR = ("add", "sub", "mul", "neg", "bitand", "bitor", "xor", "invert")


class Use(NamedTuple):
    """A value that is assigned to a variable, or else stored in an array or tested."""

    value: Term
    variable: str | None = None
    type: str = "int64"  # of the array


def wraps(uses: Sequence[Use], results: Iterable[str]) -> list[tuple[int, Op]]:
    """The operations, each after the number of its use. It is a backward analysis of demanded bits.

    `out[i] = a[i] + b[i]` in bytes is the same either way, and `(a[i] + b[i]) // 2` is not.
    """
    demanded = dict.fromkeys(results, ALL_BITS)  # of the variables
    while True:
        before, found = dict(demanded), []
        for n, use in reversed(list(enumerate(uses))):
            bits = _width(use.type) if use.variable is None else demanded.get(use.variable, 0)
            found += [(n, op) for op in _wrapped(use.value, bits, demanded)]
        if demanded == before:
            return found[::-1]


def wrap_warning(stores: Sequence[RecordedStore], results: Sequence[Tensor]) -> str | None:
    """For the first such operation in a kernel."""
    uses, places = list[Use](), list[SourceLine]()
    for store in stores:
        tensor = store.target.tensor
        variable = None if tensor.shape or tensor.is_input else tensor.name
        uses += [*map(Use, store.context.tests), Use(store.value, variable, tensor.type)]
        places += [store.place] * (len(uses) - len(places))
    found = wraps(uses, [each.name for each in results])
    return next((WARNING.format(places[n], op.type) for n, op in found), None)


def may_wrap(term: object) -> bool:
    return isinstance(term, Op) and term.name in _WRAPS and _width(term.type) < ALL_BITS


def _width(type: str) -> int:
    return 8 * size_of(type) if is_integer(type) else ALL_BITS


def _wrapped(term: Term, bits: int, demanded: dict[str, int]) -> Iterator[Op]:
    """The operations that lose some of the low `bits` that are demanded."""
    if isinstance(term, Read):
        demanded[term.tensor.name] = max(bits, demanded.get(term.tensor.name, 0))
    if not (isinstance(term, Op) and bits):
        return
    if term.name in _WRAPS and bits > _width(term.type):
        yield term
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
