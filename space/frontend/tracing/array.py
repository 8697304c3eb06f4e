"""The array that the traced function is given. NumPy hands every operation on it to `dispatch`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from space.frontend.terms.nodes import (
    Term,
)
from space.frontend.tracing.dispatch import MOVE_IT_OUT, call, call_ufunc, function_name, handle
from space.frontend.tracing.extents import Shape, extents, product
from space.frontend.tracing.graph import Refusal, View, active, axes, compose, type_name
from space.frontend.tracing.proxy import Proxy
from space.frontend.tracing.scalar import BINARY_OPERATORS, Scalar, is_number

TRACED = "<traced array"
# Each takes the same arguments as the function of its name.
_METHODS = (
    *("all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "trace", "var"),
    *("astype", "clip", "diagonal", "dot", "ravel", "round", "squeeze", "swapaxes"),
    *("repeat", "take"),
)


class Storage:
    """What an array and its views share. A write replaces `contents`."""

    def __init__(self, contents: View, twin: Storage | None = None) -> None:
        self.contents: View | None = contents  # None once a write to a twin may have changed it
        self.shape, self.type = contents.shape, contents.type
        self.twins: list[Storage] = twin.twins if twin else []  # all that NumPy might make one
        self.twins.append(self)
        self.graph = active()


class Array(Proxy, NDArrayOperatorsMixin):
    is_scalar = False

    def __init__(
        self,
        memory: Storage,
        subscripts: tuple[Term, ...],
        sizes: Shape,
        is_writable: bool = True,
        type: str = "",
    ) -> None:
        """The subscripts are into the memory, in terms of this array's axes.

        After a `.view`, its `type` is not the memory's.
        """
        self.memory, self.subscripts, self.sizes = memory, subscripts, sizes
        self.is_writable, self.type = is_writable, type or memory.type

    @staticmethod
    def of(view: View, is_scalar: bool | None = None) -> Array:
        """A new array. As with a ufunc's result, one of rank 0 is a scalar unless told."""
        is_scalar = not view.shape if is_scalar is None else is_scalar
        return (ArrayScalar if is_scalar else NdArray)(
            Storage(view), axes(len(view.shape)), view.shape
        )

    @property
    def value(self) -> View:
        if self.memory.graph is not active():
            raise Refusal("This array was kept from another trace. Compute it again.")
        if self.memory.contents is None:
            raise Refusal(
                "An array was written after a reshape, and NumPy may or may not share the memory "
                "of the two. Reshape a .copy(), or write y = y + b in place of y += b."
            )
        return self.memory.contents.as_type(self.type).at(self.subscripts, self.sizes)

    def viewed(self, subscripts: Sequence[Term], shape: Shape, is_writable: bool = True) -> Array:
        memory = Storage(self.value) if self.is_scalar else self.memory
        composed = compose(self.subscripts, subscripts)
        return NdArray(memory, composed, shape, self.is_writable and is_writable, self.type)

    def twin(self, view: View) -> Array:
        """An array that NumPy makes as a view or as a copy, depending on the strides."""
        memory = Storage(view, None if self.is_scalar else self.memory)
        return NdArray(memory, axes(len(view.shape)), view.shape, self.is_writable)

    def _real_type(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.type)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(Scalar.of, self.sizes))

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> Any:
        return Scalar.of(product(self.sizes))

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return call("swapaxes", (self, -1, -2), {})

    @property
    def real(self) -> Any:
        return call("real", (self,), {})

    @property
    def imag(self) -> Any:
        return call("imag", (self,), {})

    def conjugate(self) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def transpose(self, *order: Any) -> Any:
        return call("transpose", (self, _unpacked(order) if order else None), {})

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return call("reshape", (self, _unpacked(shape)), options)

    def copy(self, order: str = "C") -> Any:
        return Array.of(self.value, self.is_scalar)

    def flatten(self, order: str = "C") -> Any:
        return self.copy().ravel(order)

    def view(self, dtype: Any = None) -> Array:
        if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
            raise Refusal(f"A .view as another class of array cannot be traced. {MOVE_IT_OUT}")
        name = self.type if dtype is None else type_name(dtype)
        if not (dtype is None or np.dtype(dtype).isnative):
            raise Refusal(f"A .view in another byte order cannot be traced. {MOVE_IT_OUT}")
        value = self.value.as_type(name)
        if self.is_scalar:
            return Array.of(value)
        return NdArray(self.memory, self.subscripts, self.sizes, self.is_writable, name)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self._real_type(), name):
            raise AttributeError(f"An array has no attribute {name!r}.")
        if name in _METHODS:
            return partial(_call_method, name, self)
        if callable(getattr(self._real_type(), name)):  # `hasattr` may be all that the code wants
            return partial(_refuse_attribute, name)
        return _refuse_attribute(name)

    def __getitem__(self, key: Any) -> Any:
        return handle("[]", self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        handle("[]=", self, key, value)

    def __len__(self) -> int:
        if not self.sizes:
            raise TypeError("An array of rank 0 has no length.")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __pow__(self, exponent: Any) -> Any:
        # NumPy's operator squares bools as int8, where its ufunc widens them.
        squares = type(exponent) is int and exponent == 2 and not self.is_scalar
        return np.square(self) if squares else np.power(self, exponent)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *args: Any, **kwargs: Any) -> Any:
        return call_ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(function_name(function), args, kwargs)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        self.memory.graph.exposed.add("text")
        return f"{TRACED} of shape {extents(self.sizes)}>"

    def __format__(self, spec: str) -> str:
        return self.__float__() if spec else repr(self)

    def __bool__(self) -> NoReturn:
        raise Refusal(
            "The code branches on an array's value, which is not known while it is traced. Use "
            "np.where, np.maximum or & and |, or write loops under @autotune.kernel."
        )

    def __float__(self, *_: Any) -> NoReturn:
        raise Refusal(
            "An array's value is not known while it is traced, so it cannot become a Python "
            "number. Use NumPy's functions in place of math's, and .astype to change its type."
        )

    __int__ = __index__ = __complex__ = __contains__ = __float__

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise Refusal(
            "This needs an array's contents, which are not known while it is traced. Use it only "
            "with NumPy's functions and .astype, index with slices, and make an array that it is "
            "stored in with np.zeros_like or np.empty_like."
        )


class NdArray(Array):
    """A class of its own, since Python asks a subclass first and would turn `x < x.sum()` round."""


class ArrayScalar(Array):
    """It stands for a NumPy scalar, which `+=` replaces, and which is no sequence."""

    is_scalar = True
    __len__ = __iter__ = None  # type: ignore[assignment]
    __hash__ = __round__ = __trunc__ = Array.__float__

    def __mul__(self, other: Any) -> Any:
        return self.__float__() if isinstance(other, list | tuple) else np.multiply(self, other)

    def __rmul__(self, other: Any) -> Any:
        """An integer times a list repeats the list."""
        return self.__float__() if isinstance(other, list | tuple) else np.multiply(other, self)


def _refuse_attribute(name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise Refusal(f"An array's .{name} cannot be traced. {MOVE_IT_OUT}")


def _call_method(name: str, *args: Any, **kwargs: Any) -> Any:
    return call(name, args, kwargs)


def _unpacked(items: tuple[Any, ...]) -> Any:
    """A method takes a shape either as one argument or as several."""
    return items[0] if len(items) == 1 and not is_number(items[0]) else items


def _in_place(name: str) -> Any:
    update, plain = (getattr(Array, f"__{prefix}{name}__") for prefix in ("i", ""))
    return lambda self, other: (plain if self.is_scalar else update)(self, other)


for _name in BINARY_OPERATORS:
    setattr(Array, f"__i{_name}__", _in_place(_name))
