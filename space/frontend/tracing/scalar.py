"""Scalar arguments and the lengths of axes, which stay variables until the code looks at them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from space.frontend.terms.arithmetic import evaluate, simplify
from space.frontend.terms.nodes import (
    Number,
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
from space.ir.types import NumpyNumber

BINARY_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("and", "or", "xor", "lshift", "rshift"),
)
COUNT_TYPES = (int, np.int64)
_CONVERSIONS = (bool, int, float, complex, round, divmod, hash, str, format)
# What a formula can work out from sizes by itself, by the function's name.
_FROM_SIZES = {
    **{name: name for name in ("add", "sub", "mul", "floordiv", "mod", "neg", "pow", "sqrt")},
    **{"truediv": "div", "divide": "div"},
}
# Python raises an error for some signs of these operands, and a formula would go on.
_SIGNED = {"floordiv": 1, "mod": 1, "div": 1, "sqrt": 0, "pow": 0}
_PARTS = {"real": np.real, "imag": np.imag}
_ORDERS = {"lt": (1, 1), "le": (1, 0), "gt": (-1, 1), "ge": (-1, 0)}  # a direction, and a gap


class Scalar(Proxy):
    """One made of sizes and constants has a `term`, and any other is in a slot of the tape.

    An integer argument that calls vary has both: it is a size, and an input where it is data.
    """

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
        if name in _PARTS and np.iscomplexobj(self.value):
            return compute(_PARTS[name], self)
        if name in ("conj", "conjugate") and np.iscomplexobj(self.value):
            return lambda: compute(type(self.value).conjugate, self)
        return getattr(self.look(), name)

    def __repr__(self) -> str:
        if (graph := ACTIVE.get(None)) and self.term:
            graph.sizes.hold(self.term)
        return repr(self.look() if graph and not self.term else self.value)

    def __eq__(self, other: object) -> Any:
        if _is_size(self) and _is_size(other) and self.value == peek(other):
            active().equate(as_size(self), as_size(other))
            return self.value == peek(other)
        if depend_on_count(self, other):
            active().compare(as_size(self), as_size(other))
            return self.value == peek(other)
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
    return issubclass(type(value), (Scalar, int, float, complex, NumpyNumber, np.bool))


def peek(value: Any) -> Any:
    """This call's value of a number, for a use that is right at its other values too."""
    return value.value if type(value) is Scalar else value


def look(value: Any) -> Any:
    return value.look() if type(value) is Scalar else value


def as_size(value: Any) -> Size:
    if type(value) is Scalar and value.term and _is_size(value):
        return Size(int(value.value), value.term)
    return Size.of(operator.index(value))


def as_shape(shape: Any) -> Shape:
    sizes = tuple(map(as_size, [shape] if is_number(shape) else shape))
    for size in sizes:
        active().is_ordered(0, size)  # a negative one is an error, or the rest of a reshape
    return sizes


def compute(function: Callable[..., Any], *args: Any) -> Any:
    """Apply a function of numbers now, and arrange for later calls to apply it to theirs."""
    if not any(type(arg) is Scalar for arg in args):
        return function(*args)
    if function is operator.pow and all(isinstance(arg, int) for arg in args):
        args = (args[0], look(args[1]))  # its sign decides between int and float
    try:
        value = function(*map(peek, args))
    except (ArithmeticError, ValueError):  # which the code may catch
        value = function(*map(look, args))
    if function.__name__ in _ORDERS and depend_on_count(*args):
        direction, gap = _ORDERS[function.__name__]
        low, high = map(as_size, args[::direction])
        active().is_ordered(low + gap, high)
        return value
    causes = frozenset(cause for arg in args if type(arg) is Scalar for cause in arg.causes)
    terms = [term for term in map(_term, args) if term]
    if function.__name__ in _FROM_SIZES and len(terms) == len(args):
        name = _FROM_SIZES[function.__name__]
        if name in _SIGNED and type(operand := args[_SIGNED[name]]) is Scalar:
            _keep_sign(operand)
        if isinstance(value, float):
            return Scalar(value, causes, Op(name, tuple(terms), "float64", weak=True))
        if type(value) in COUNT_TYPES and function is not operator.pow:
            return Scalar(value, causes, simplify(operation(name, *terms)))
    if type(value) is bool:
        active().exposed.add("truth")
    return Scalar(value, causes, slot=active().tape.step(function, list(map(slot_of, args))))


def slot_of(value: Any) -> int:
    if type(value) is Scalar and value.slot is not None:
        return value.slot
    graph, tape = active(), active().tape
    term = graph.sizes.resolve(value.term) if type(value) is Scalar and value.term else None
    if term is None or not (names := tuple(sorted(variables(term)))):
        return tape.constant(peek(value))
    slots, axes = zip(*[graph.size_slots[name] for name in names], strict=True)
    return tape.step(_FromSizes(term, names, axes, type(value.value)), list(slots))


@dataclass(frozen=True)
class _FromSizes:
    """A step of the tape that works a number out from each call's arrays and counts."""

    term: Term
    names: tuple[str, ...]
    axes: tuple[int | None, ...]
    kind: type

    def __call__(self, *sources: Any) -> Any:
        found = zip(self.names, sources, self.axes, strict=True)
        sizes = {name: int(x) if axis is None else x.shape[axis] for name, x, axis in found}
        return self.kind(evaluate(self.term, sizes))


def _keep_sign(value: Scalar) -> None:
    """A float's sign follows from those of its factors, and of its terms if none is negative."""
    pending, sizes = [value.term], active().sizes
    for term in pending:
        match term:
            case Op("sub", (whole, Number(limit)) | (Number(limit), whole), "float64") if (
                whole.type == "int64" and math.isfinite(limit)
            ):
                sizes.sign(simplify(operation("sub", whole, number(math.floor(limit)))))
            case Op("add" | "sub" as name, args, "float64") if name == "sub" or any(
                evaluate(arg, sizes.values) < 0 for arg in args
            ):
                sizes.hold(term)
            case Op(_, args, "float64"):
                pending += args
            case _ if term and term.type == "int64":
                sizes.sign(term)


def depend_on_count(*values: object) -> bool:
    """Whether they are sizes, of which some depend on an integer argument that calls vary."""
    causes = [cause for value in values if type(value) is Scalar for cause in value.causes]
    return all(map(_is_size, values)) and any(cause in active().sizes.counts for cause in causes)


def _is_size(value: object) -> bool:
    return type(peek(value)) in COUNT_TYPES and bool(_term(value))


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
