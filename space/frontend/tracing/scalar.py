"""Scalar arguments and the lengths of axes, which stay variables until the code looks at them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from space.frontend.terms.arithmetic import simplify
from space.frontend.terms.nodes import (
    Op,
    Term,
    symbol,
    variables,
)
from space.frontend.terms.operations import operation
from space.frontend.terms.promotion import number
from space.frontend.tracing.dispatch import HANDLERS, call, call_ufunc, function_name
from space.frontend.tracing.extents import Shape, Size
from space.frontend.tracing.graph import ACTIVE, active
from space.frontend.tracing.proxy import Proxy

BINARY_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("and", "or", "xor", "lshift", "rshift"),
)
_CONVERSIONS = (bool, int, float, complex, round, divmod, hash, str, format)
# What a formula can work out from sizes by itself, by the function's name.
_FROM_SIZES = {
    **{name: name for name in ("add", "sub", "mul", "floordiv", "mod", "neg", "pow", "sqrt")},
    **{"truediv": "div", "divide": "div"},
}


class Scalar(Proxy):
    """One made of sizes and constants has a `term`. Any other is in a slot of the tape."""

    def __init__(
        self,
        value: Any,
        causes: frozenset[str],  # the parameters and sizes that it depends on
        term: Term | None = None,
        slot: int | None = None,
        name: str = "scalar",  # as an input of the formula
    ) -> None:
        self.value, self.causes, self.term, self.slot, self.name = value, causes, term, slot, name

    @staticmethod
    def of(size: Size) -> Any:
        names = frozenset(variables(size.term))
        return Scalar(size.value, names, size.term) if names else size.value

    def _real_type(self) -> type:
        return type(self.value)

    def look(self) -> Any:
        """Its value, for which alone the trace then holds."""
        graph = active()
        for cause in self.causes:
            if cause in graph.sizes.values:
                graph.sizes.pin(symbol(cause))
            else:
                graph.fixed.add(cause)
        return self.value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.value, name):
            raise AttributeError(name)
        return getattr(self.look(), name)

    def __repr__(self) -> str:
        is_free = self.term or not ACTIVE.get(None)  # each shape is traced anyway
        return repr(self.value if is_free else self.look())

    def __eq__(self, other: object) -> Any:
        if _is_size(self) and _is_size(other) and self.value == peek(other):
            active().equate(as_size(self), as_size(other))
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
        if function_name(function) in HANDLERS or set(types) - {Scalar, np.ndarray}:
            return call(function_name(function), args, kwargs)
        return function(*map(look, args), **{key: look(value) for key, value in kwargs.items()})


def is_number(value: object) -> bool:
    """Not a traced array, though one of rank 0 passes for a number with `isinstance`."""
    if type(value) is np.ndarray:
        return value.ndim == 0
    return issubclass(type(value), (Scalar, int, float, complex, np.number, np.bool))


def peek(value: Any) -> Any:
    """This call's value of a number, for a use that is right at its other values too."""
    return value.value if type(value) is Scalar else value


def look(value: Any) -> Any:
    return value.look() if type(value) is Scalar else value


def as_size(value: Any) -> Size:
    if type(value) is Scalar and value.term and _is_size(value):
        return Size(value.value, value.term)
    return Size.of(operator.index(value))


def as_shape(shape: Any) -> Shape:
    return tuple(map(as_size, [shape] if is_number(shape) else shape))


def compute(function: Callable[..., Any], *args: Any) -> Any:
    """Apply a function of numbers now, and arrange for later calls to apply it to theirs."""
    if not any(type(arg) is Scalar for arg in args):
        return function(*args)
    if function is operator.pow and all(isinstance(arg, int) for arg in args):
        args = (args[0], look(args[1]))  # its sign decides between int and float
    value = function(*map(peek, args))
    causes = frozenset(cause for arg in args if type(arg) is Scalar for cause in arg.causes)
    terms = [term for term in map(_term, args) if term]
    if function.__name__ in _FROM_SIZES and len(terms) == len(args):
        name = _FROM_SIZES[function.__name__]
        if isinstance(value, float):
            return Scalar(value, causes, Op(name, tuple(terms), "float64", weak=True))
        if type(value) is int and function is not operator.pow:
            return Scalar(value, causes, simplify(operation(name, *terms)))
    return Scalar(value, causes, slot=active().tape.step(function, list(map(slot_of, args))))


def slot_of(value: Any) -> int:
    if type(value) is Scalar and value.slot is not None:
        return value.slot
    return active().tape.constant(peek(value))


def _is_size(value: object) -> bool:
    return type(peek(value)) is int and bool(_term(value))


def _term(value: Any) -> Term | None:
    if type(value) is Scalar:
        return value.term
    return number(value) if type(value) in (int, float) else None


def _arithmetic(function: Callable[..., Any], order: int) -> Callable[..., Any]:
    def method(*args: Any) -> Any:
        return compute(function, *args[::order]) if all(map(is_number, args)) else NotImplemented

    return method


def _conversion(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*map(look, args))


for _name in (*BINARY_OPERATORS, "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(Scalar, f"__{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), 1))
for _name in BINARY_OPERATORS:
    setattr(Scalar, f"__r{_name}__", _arithmetic(getattr(operator, f"__{_name}__"), -1))
Scalar.__rdivmod__ = lambda self, other: (other // self, other % self)  # type: ignore[attr-defined]
for _function in (*_CONVERSIONS, operator.index, math.trunc, math.floor, math.ceil):
    setattr(Scalar, f"__{_function.__name__}__", _conversion(_function))
