"""Products of Python's integer arguments, which have any length where a kernel has 64 bits."""

from collections.abc import Mapping

from space.frontend.terms.nodes import Number, Op, Read, Term, walk
from space.frontend.terms.operations import OPERATORS
from space.ir.types import fits

SMALL_FACTOR = 1 << 16  # a guard costs each call something, and this rarely overflows


def can_outgrow(term: Term) -> bool:
    """Whether it multiplies integer arguments, and is made of nothing but them and constants."""
    if not (isinstance(term, Op) and term.weak and term.name in ("mul", "pow", "shl")):
        return False
    scales = any(isinstance(x, Number) and abs(x.value) < SMALL_FACTOR for x in term.args)
    return not (scales and term.name == "mul") and all(map(_is_python_integer, walk(term)))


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
