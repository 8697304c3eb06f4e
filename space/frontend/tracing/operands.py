"""Whatever NumPy accepts as an array, as a view of the graph with the type that is wanted."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from space.frontend.terms.halves import needs_cast, rounded
from space.frontend.terms.nodes import (
    Term,
    children,
)
from space.frontend.terms.operations import build, operation
from space.frontend.terms.promotion import WIDEN
from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import HANDLERS
from space.frontend.tracing.graph import Refusal, View, active, type_name
from space.frontend.tracing.scalar import Scalar, is_number, peek, slot_of
from space.ir.types import HALVES, dtype_kind, is_complex, is_float, promote


def is_traced(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return isinstance(value, Array | Scalar)


def as_array(value: Any) -> Array:
    if isinstance(value, Array):
        _ = value.memory  # a captured array becomes an input here, as a copy of it would
        return value
    if is_number(value):
        return Array.of(as_view(value, np.asarray(peek(value)).dtype))
    if is_traced(value):
        return as_array(HANDLERS["stack"](value))
    if type(value) not in (np.ndarray, np.memmap, list, tuple, range):
        raise Refusal(f"Expected an array or a number, and got a {type(value).__name__}.")
    return Array.of(_constant(np.array(value)))  # a copy, since the code may yet change it


def as_view(value: Any, dtype: Any) -> View:
    type = type_name(dtype)
    if not is_number(value):
        return cast(as_array(value).value, type)
    if not is_traced(value):
        return literal(float(value) if is_float(type) else np.array(value, type).item(), type)
    own = np.asarray(value.value).dtype.name
    changes_kind = dtype_kind(np.dtype(own)) != dtype_kind(np.dtype(type))
    is_rounded = type in HALVES and own != type  # by the kernel, since the entry point cannot
    if is_rounded or (changes_kind and (type == "bool" or is_float(own) or is_complex(own))):
        return cast(as_view(value, own), type)
    if value.slot is None:
        return literal(value.term, type)
    return active().input(value.name, type, (), slot_of(value))


def weak_type(value: Any) -> Any:
    """A dtype, or for a Python number its class, which lets the other operand decide."""
    if type(peek(value)) in (int, float, complex) and not WIDEN.get():
        return type(peek(value))
    return np.asarray(peek(value)).dtype if is_number(value) else as_array(value).dtype


def common_type(*values: Any) -> np.dtype[Any]:
    kinds = [(type_name(each), isinstance(each, type)) for each in map(weak_type, values)]
    return np.dtype(promote(*kinds))


def literal(value: Term | float, type: str) -> View:
    """A constant, or a number that is made of sizes."""
    return active().define("literal", type, (), build(f"{type}(a)", a=value))


def cast(view: View, type: str) -> View:
    if view.type == type:
        return view
    if is_complex(view.type) and not is_complex(type) and type != "bool":
        raise Refusal(f"{type} cannot hold a complex number. Take its .real, or its abs.")
    return active().define("cast", type, view.shape, operation(type, view.element), [view])


def stored(view: View, type: str) -> View:
    """As an array of this type holds it: a half float loses the precision that it had gained."""
    view = cast(view, type)
    node = active().nodes.get(view.tensor)
    if type not in HALVES or not node or rounded(node.equation.value) is node.equation.value:
        return view
    return active().define("cast", type, view.shape, rounded(view.element), [view])


def combine(name: str, type: str, template: str, views: Sequence[View], bare: bool = False) -> View:
    """An elementwise operation, whose `template` calls its operands a, b and c.

    With `bare`, a literal beside a tensor of its type is written with no cast, as in x[i] + 1.
    """
    graph = active()
    views = graph.broadcast(views)
    literals = [view.tensor.name == "literal" and not view.tensor.is_input for view in views]
    terms, operands = dict[str, Term](), []
    for letter, view, is_literal in zip("abc", views, literals, strict=False):
        value = children(graph.nodes[view.tensor].equation.value) if is_literal else ()
        if bare and is_literal and not all(literals) and not needs_cast(value[0], view.type):
            (terms[letter],) = value
        else:
            terms[letter] = view.element
            operands.append(view)
    return graph.define(name, type, views[0].shape, build(template, **terms), operands)


def chosen(
    name: str, tests: Sequence[Term], then: View, otherwise: View, own_line: bool = True
) -> View:
    """`then` where all the tests of indices hold, and elsewhere `otherwise`."""
    value = operation(
        "select", reduce(partial(operation, "and"), tests), then.element, otherwise.element
    )
    return active().define(name, then.type, then.shape, value, [then, otherwise], own_line)


def _constant(array: np.ndarray[Any, Any]) -> View:
    """An array that the function made from no argument. It becomes an input."""
    graph, type = active(), type_name(array.dtype)
    key = (type, array.shape, array.astype(type, copy=False).tobytes())
    if key not in graph.constants:
        graph.constants[key] = graph.tape.constant(array)
    return graph.input("constant", type, array.shape, graph.constants[key])
