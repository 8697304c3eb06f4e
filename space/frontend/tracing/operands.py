"""Whatever NumPy accepts as an array, as a view of the graph with the type that is wanted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import HANDLERS
from space.frontend.tracing.graph import View, active, type_name
from space.frontend.tracing.number import Number, is_number, peek, slot_of
from space.frontend.tracing.text import substitute
from space.ir.types import is_float


def is_traced(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return type(value) in (Array, Number)


def as_array(value: Any) -> Array:
    if type(value) is Array:
        return value
    if is_number(value):
        return Array.of(as_view(value, np.asarray(peek(value)).dtype))
    if is_traced(value):
        return as_array(HANDLERS["stack"](value))
    if type(value) not in (np.ndarray, np.memmap, list, tuple, range):
        raise InputError(f"Expected an array or a number, and got a {type(value).__name__}.")
    return Array.of(_constant(np.array(value)))  # a copy, since the code may yet change it


def as_view(value: Any, dtype: Any) -> View:
    type = type_name(dtype)
    if not is_number(value):
        return cast(as_array(value).value, type)
    if not is_traced(value):
        return literal(repr(float(value) if is_float(type) else np.array(value, type).item()), type)
    own = np.asarray(value.value).dtype.name
    if (type == "bool" and own != "bool") or (is_float(own) and not is_float(type)):
        return cast(as_view(value, own), type)
    if value.text:
        return literal(value.text, type)
    return active().input(value.name, type, (), slot_of(value))


def weak_type(value: Any) -> Any:
    """A dtype, or for a Python number its class, which lets the other operand decide."""
    if type(peek(value)) in (int, float):
        return type(peek(value))
    return np.asarray(peek(value)).dtype if is_number(value) else as_array(value).dtype


def common_type(*values: Any) -> np.dtype[Any]:
    types = map(weak_type, values)
    return np.result_type(*[each() if isinstance(each, type) else each for each in types])


def literal(text: str, type: str) -> View:
    return active().define("literal", type, (), f"{type}({text})")


def cast(view: View, type: str) -> View:
    if view.type == type:
        return view
    return active().define("cast", type, view.shape, f"{type}(_o0)", [view])


def combine(name: str, type: str, formula: str, views: Sequence[View], bare: bool = False) -> View:
    """An elementwise operation, whose `formula` calls its operands a, b and c.

    With `bare`, a literal beside a tensor of its type is written with no cast, as in x[i] + 1.
    """
    views = active().broadcast(views)
    bare = bare and not all(view.node.is_literal for view in views)
    texts, operands = {}, list[View]()
    for letter, view in zip("abc", views, strict=False):
        if bare and view.node.is_literal:
            texts[letter] = view.node.text.removeprefix(view.type)
        else:
            texts[letter] = f"_o{len(operands)}"
            operands.append(view)
    return active().define(name, type, views[0].shape, substitute(formula, texts), operands)


def _constant(array: np.ndarray[Any, Any]) -> View:
    """An array that the function made from no argument. It becomes an input."""
    graph, type = active(), type_name(array.dtype)
    key = (type, array.shape, array.astype(type, copy=False).tobytes())
    if key not in graph.constants:
        graph.constants[key] = graph.tape.constant(array)
    return graph.input("constant", type, array.shape, graph.constants[key])
