"""Scalar arguments and the lengths of axes, which stay variables until the code looks at them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from space.frontend.tracing.dispatch import HANDLERS, call, call_ufunc, function_name
from space.frontend.tracing.graph import active
from space.frontend.tracing.sizes import Shape, Size
from space.frontend.tracing.text import placeholders, simplify, substitute

BINARY_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("and", "or", "xor", "lshift", "rshift"),
)
# What a formula can work out from sizes by itself.
_FORMULAS = {
    **{"add": "a + b", "sub": "a - b", "mul": "a * b", "floordiv": "a // b", "mod": "a % b"},
    **{"neg": "-a", "truediv": "a / b", "divide": "a / b", "pow": "a ** b", "sqrt": "sqrt(a)"},
}


@dataclass(eq=False, repr=False)
class Number:
    """One made of sizes and constants has `text`. Any other is in a slot of the tape."""

    value: Any
    causes: frozenset[str]  # the parameters and sizes that it depends on
    text: str = ""
    slot: int | None = None
    name: str = "scalar"  # as an input of the formula

    @staticmethod
    def of(size: Size) -> Any:
        names = frozenset(placeholders("s", size.text))
        return Number(size.value, names, size.text) if names else size.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that `isinstance(eps, float)` takes the same branch
        return type(self.value)

    def look(self) -> Any:
        """Its value, for which alone the trace then holds."""
        graph = active()
        for cause in self.causes:
            if cause in graph.sizes.values:
                graph.sizes.pin(cause)
            else:
                graph.fixed.add(cause)
        return self.value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.look(), name)

    def __repr__(self) -> str:
        return repr(self.value)

    def __eq__(self, other: object) -> Any:
        if _is_size(self) and _is_size(other) and self.value == peek(other):
            active().sizes.equate(as_size(self), as_size(other))
            return True
        return compute(operator.eq, self, other) if is_number(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else compute(operator.xor, equal, True)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.look(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and ufunc.nout == 1 and not kwargs and all(map(is_number, args)):
            return compute(ufunc, *args)
        return call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function_name(function) in HANDLERS or set(types) - {Number, np.ndarray}:
            return call(function_name(function), args, kwargs)
        return function(*map(look, args), **{key: look(value) for key, value in kwargs.items()})


def is_number(value: object) -> bool:
    """Not a traced array, though one of rank 0 passes for a number with `isinstance`."""
    if type(value) is np.ndarray:
        return value.ndim == 0
    return issubclass(type(value), (Number, int, float, complex, np.number, np.bool))


def peek(value: Any) -> Any:
    """This call's value of a number, for a use that is right at its other values too."""
    return value.value if type(value) is Number else value


def look(value: Any) -> Any:
    return value.look() if type(value) is Number else value


def as_size(value: Any) -> Size:
    if type(value) is Number and _is_size(value):
        return Size(value.value, value.text)
    return Size.of(operator.index(value))


def as_shape(shape: Any) -> Shape:
    return tuple(map(as_size, [shape] if is_number(shape) else shape))


def compute(function: Callable[..., Any], *args: Any) -> Any:
    """Apply a function of numbers now, and arrange for later calls to apply it to theirs."""
    if not any(type(arg) is Number for arg in args):
        return function(*args)
    if function is operator.pow and all(isinstance(arg, int) for arg in args):
        args = (args[0], look(args[1]))  # its sign decides between int and float
    value = function(*map(peek, args))
    causes = frozenset(cause for arg in args if type(arg) is Number for cause in arg.causes)
    texts = [_text(arg) for arg in args]
    if function.__name__ in _FORMULAS and all(texts):
        text = substitute(_FORMULAS[function.__name__], dict(zip("ab", texts, strict=False)))
        if isinstance(value, float):
            return Number(value, causes, text)
        if type(value) is int and function is not operator.pow:
            return Number(value, causes, simplify(text))
    return Number(value, causes, slot=active().tape.step(function, list(map(slot_of, args))))


def slot_of(value: Any) -> int:
    if type(value) is Number and value.slot is not None:
        return value.slot
    return active().tape.constant(peek(value))


def _is_size(value: object) -> bool:
    return type(peek(value)) is int and bool(_text(value))


def _text(value: Any) -> str:
    if type(value) is Number:
        return value.text
    return repr(value) if type(value) in (int, float) else ""


def _arithmetic(function: Callable[..., Any], order: int) -> Callable[..., Any]:
    def method(*args: Any) -> Any:
        return compute(function, *args[::order]) if all(map(is_number, args)) else NotImplemented

    return method


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(look, args))


for _name in (*BINARY_OPERATORS, "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(Number, f"__{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), 1))
for _name in BINARY_OPERATORS:
    setattr(Number, f"__r{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), -1))
Number.__rdivmod__ = lambda self, other: (other // self, other % self)  # type: ignore[attr-defined]
for _function in (bool, int, float, round, divmod, hash, str, format, operator.index, math.trunc):
    setattr(Number, f"__{_function.__name__}__", _conversion(_function))
