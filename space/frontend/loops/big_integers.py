"""Products of integer arguments and sizes, which have any length in Python and 64 bits here."""

from collections.abc import Mapping
from functools import partial, reduce

from space.frontend.terms.nodes import Number, Op, Position, Read, Term, walk
from space.frontend.terms.operations import OPERATORS, operation
from space.frontend.terms.promotion import number
from space.frontend.terms.sizes import Sizes
from space.ir.types import fits

SMALL_FACTOR = 1 << 16  # a guard costs each call something, and this rarely overflows
LARGEST_PRODUCT = 1 << 60  # of sizes
MOST_FACTORS = 16


def can_outgrow(term: Term) -> bool:
    """Whether it multiplies integer arguments, and is made of nothing but them and constants."""
    if not (isinstance(term, Op) and term.weak and term.name in ("mul", "pow", "shl")):
        return False
    scales = any(isinstance(x, Number) and abs(x.value) < SMALL_FACTOR for x in term.args)
    return not (scales and term.name == "mul") and all(map(_is_python_integer, walk(term)))


def headroom(term: Term, sizes: Sizes) -> Term | None:
    """For a product of sizes that could outgrow 64 bits, what is 0 or more while it does not."""
    match term:
        case Op("shl" | "pow" as name, (Number(base), Position(index)), "int64", True):
            bits = abs(base).bit_length()
            most = 63 - bits if name == "shl" else 62 // max((abs(base) - 1).bit_length(), 1)
            return Position(-index + most) if sizes.is_size(index) else None
        case Op("mul" | "pow", _, "int64", True) if product := _polynomial(term, sizes):
            if sum(isinstance(each, Position) for each in walk(product)) > 2:
                return operation("sub", number(LARGEST_PRODUCT), product)
    return None


def _polynomial(term: Term, sizes: Sizes) -> Term | None:
    """The term with its powers multiplied out, if it has nothing but sizes and constants."""
    match term:
        case Op("pow", (base, Number(int(count)))) if 0 < count <= MOST_FACTORS:
            factor = _polynomial(base, sizes)
            return factor and reduce(partial(operation, "mul"), [factor] * count)
        case Op("add" | "sub" | "mul" as name, args, "int64"):
            parts = [part for arg in args if (part := _polynomial(arg, sizes))]
            return operation(name, *parts) if len(parts) == len(args) else None
        case Position(index) if sizes.is_size(index):
            return Position(index)
    return term if isinstance(term, Number) and term.type == "int64" else None


def fits_64_bits(term: Term, arguments: Mapping[str, int]) -> bool:
    try:
        return fits(_value(term, arguments), "int64")
    except (ArithmeticError, ValueError):  # as with data, a kernel goes on where Python raises
        return True


def _is_python_integer(node: Term) -> bool:
    if isinstance(node, Op):
        return (
            node.type == "int64" and node.name in OPERATORS and bool(OPERATORS[node.name].function)
        )
    is_argument = isinstance(node, Read) and node.tensor.is_input and node.tensor.is_final
    return node.type == "int64" and (is_argument or isinstance(node, Number))


def _value(term: Term, arguments: Mapping[str, int]) -> int:
    match term:
        case Op(name, args) if function := OPERATORS[name].function:
            return int(function(*[_value(arg, arguments) for arg in args]))
        case Read(tensor):
            return arguments[tensor.name]
    assert isinstance(term, Number)
    return int(term.value)
