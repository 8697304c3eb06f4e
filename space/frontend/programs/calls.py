"""Calls of anything but a function that is written in Python, and operators on any values."""

import inspect
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.logic import all_of, any_of, negate
from space.frontend.loops.scalars import Function, attempt
from space.frontend.loops.sequences import List
from space.frontend.loops.wrapping import may_wrap
from space.frontend.programs import (
    indexing,
    library,
    numbers,
    special,
    statistics,  # noqa: F401  # it fills the library
    ufuncs,
)
from space.frontend.programs.arrays import Array, Selected, in_memory, real, scalar
from space.frontend.programs.builtin import LIST_METHODS, Spent
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.failures import OutOfBounds, WrongType
from space.frontend.programs.joins import Maybe
from space.frontend.programs.lists import Growing, changed
from space.frontend.programs.shapes import HANDLERS
from space.frontend.programs.values import Items, as_array, at_least_zero, items_of
from space.frontend.programs.writer import Writer
from space.frontend.terms.halves import half_type
from space.frontend.terms.nodes import FALSE, Number, Term, Test
from space.frontend.terms.promotion import WIDEN, number
from space.ir.index import constant
from space.ir.types import HALVES, PARTS, TYPES

MOST_COMPARED = 8  # items of a tuple, beyond which it is put in memory to be indexed

_PROPERTIES: dict[str, Any] = {
    "shape": np.shape,
    "size": np.size,
    "ndim": np.ndim,
    "dtype": np.result_type,
}
_PROPERTIES |= {"T": np.transpose, "real": np.real, "imag": np.imag, "flat": np.ravel}
_SAME_NAME = (
    "all any argmax argmin astype clip conj conjugate copy cumprod cumsum dot max mean min "
    "nonzero prod ravel reshape round searchsorted std sum swapaxes take trace transpose var"
)
METHODS: dict[str, Any] = {name: getattr(np, name) for name in _SAME_NAME.split()}
METHODS |= {"flatten": library.flatten, "fill": library.fill, "view": np.ndarray.view}
_OF_ARRAYS = (abs, pow, np.angle)  # apart from ufuncs and operators
_CASTS = {np.dtype(name).type for name in (*TYPES, *PARTS) if name not in HALVES}


class Method(partial[Any]):
    """A method of an array or a list, with its owner."""


def present(w: Writer, value: Any) -> Any:
    """A value that must not be None."""
    if isinstance(value, Maybe):
        w.check(value.present, WrongType, "A value is None here.")
        return value.value
    return value


def first_optional(function: Any, count: int) -> int:
    """The position of the first of `count` arguments for which None may have a meaning."""
    if function is isinstance or function is bool:
        return 0
    if isinstance(function, Method):
        return count if function.args else 0  # a list's has its owner as one
    is_numpys = is_known(function) and getattr(np, function.__name__, None) is function
    return 1 if is_numpys and not isinstance(function, np.ufunc) else count


def truth(w: Writer, value: Any) -> Term | None:
    """None for an object of Python's, which has to be asked."""
    match value:
        case Maybe(is_there, inner):
            found = truth(w, inner)
            return found and all_of([is_there, found])
        case tuple() | None:
            return number(bool(value))
        case Growing() | Items(is_iterator=False):
            return numbers.nonzero(w, w.call(len, value))
    if isinstance(value, Array) and value.shape:
        if not all(w.bounds.equal(extent, constant(1)) for extent in value.shape):
            raise InputError("An array is neither true nor false. Use .any() or .all().")
        value = w.call(np.any, value)
    if isinstance(value, Scalar | Array | Selected):
        return numbers.nonzero(w, scalar(w, value))
    return None


def attribute(w: Writer, owner: Any, name: str) -> Any:
    """Of a number, an array or a list."""
    if isinstance(owner, List | Growing) and name in LIST_METHODS:
        return Method(LIST_METHODS[name], w, owner)
    if name in _PROPERTIES:
        return w.call(_PROPERTIES[name], owner)
    if name == "itemsize":
        return number(w.call(np.result_type, owner).itemsize)
    if name == "item":
        return Method(_item, w, owner)
    if name in ("conj", "conjugate") and isinstance(owner, Array) and owner.type not in PARTS:
        return Method(lambda: owner)
    if name not in METHODS or isinstance(owner, tuple | Growing):
        raise InputError(f".{name} cannot be compiled.")

    def method(*args: Any, **named: Any) -> Any:
        is_spread = name in ("reshape", "transpose") and len(args) > 1
        return w.call(METHODS[name], owner, *((args,) if is_spread else args), **named)

    return Method(method)


def _item(w: Writer, owner: Any) -> Scalar:
    value = scalar(w, owner)
    return numbers.convert(value, np.asarray(np.dtype(value.type).type(0).item()).dtype.name, True)


def resolved(function: Any) -> Any:
    """Numba's names for a range and for a type mean Python's and NumPy's, and SciPy's mean ours."""
    if str(getattr(function, "__module__", "")).startswith("numba"):
        if getattr(function, "__name__", "") == "prange":
            return range
        if str(function) in (*TYPES, *PARTS):
            return np.dtype(str(function)).type
    return special.override(function) or function


def is_known(function: Any) -> bool:
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return function.__name__ in ufuncs.METHODS
    if half_type(function):
        return True
    with suppress(TypeError):  # it cannot be hashed
        tables = (HANDLERS, library.LIBRARY, _CASTS, (operator.getitem, list))
        return any(function in table for table in tables) or numbers.is_known(function)
    return False


def unknown(function: Any) -> InputError:
    module = str(getattr(function, "__module__", None) or "builtins").replace("numpy", "np")
    name = getattr(function, "__name__", type(function).__name__)
    return InputError(f"{f'{module}.{name}'.removeprefix('builtins.')} cannot be compiled.")


def call(w: Writer, function: Any, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """Of a function that is known, and is not in the library."""
    name = getattr(function, "__name__", "This")
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return checked(name, partial(ufuncs.METHODS[name], w, ufunc), args, named)
    if function in HANDLERS:
        return checked(name, partial(HANDLERS[function], w), args, named)
    if function is operator.getitem:
        return item(w, *args)
    if named:
        raise InputError(f"{name} cannot be compiled with {next(iter(named))}=.")
    if (function in _CASTS or half_type(function)) and len(args) == 1:
        is_number = isinstance(args[0], Scalar)
        return w.call(np.astype if is_number else np.asarray, args[0], function)
    if function is bool and len(args) == 1 and (test := truth(w, args[0])):
        return numbers.convert(test, "bool", weak=True)
    if isinstance(function, np.ufunc) or function in _OF_ARRAYS:
        return ufuncs.apply(w, function, *args)
    if function is float and len(args) == 1 and isinstance(args[0], str):
        return number(attempt(float, args[0]))
    return numbers.apply(w, function, *[scalar(w, arg) for arg in args])


def checked(name: str, handler: Any, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
    try:
        inspect.signature(handler).bind(*args, **named)
    except TypeError as error:
        raise InputError(f"{name} cannot be compiled with these arguments: {error}.") from None
    return handler(*args, **named)


def operate(w: Writer, function: Function, *args: Any) -> Any:
    if function is operator.matmul:
        return w.call(np.matmul, *args)
    if any(isinstance(arg, Array | Selected) for arg in args) or all(
        isinstance(arg, Scalar) for arg in args
    ):
        found = ufuncs.apply(w, function, *args)
        if may_wrap(found) and not WIDEN.get():
            w.narrow.setdefault(found, w.place)
        return found
    left, right = args[0], args[-1]
    if function in (operator.eq, operator.ne):
        same = _equal(w, left, right)
        return same if function is operator.eq else negate(same)
    are_alike = isinstance(right, tuple) and isinstance(left, List) == isinstance(right, List)
    if function is operator.add and isinstance(left, tuple) and are_alike:
        return (List if isinstance(left, List) else tuple)([*left, *right])
    if function is operator.mul and type(left) is tuple:
        return left * w.constant(real(w, right))
    raise InputError("An operator takes numbers and arrays here.")


def _equal(w: Writer, left: Any, right: Any) -> Term:
    if isinstance(left, tuple) and isinstance(right, tuple):
        if len(left) != len(right) or isinstance(left, List) != isinstance(right, List):
            return FALSE
        return all_of(real(w, operate(w, operator.eq, *x)) for x in zip(left, right, strict=True))
    plain = str | type | np.dtype | None
    if isinstance(left, plain) and isinstance(right, plain):
        return number(bool(left == right))
    if any(isinstance(x, str | None) for x in (left, right)) and any(
        isinstance(x, Scalar | tuple) for x in (left, right)
    ):
        return FALSE
    raise InputError("These two cannot be compared in compiled code.")


def contains(w: Writer, container: Any, value: Any) -> Term:
    if isinstance(container, str) and isinstance(value, str):
        return number(value in container)
    if isinstance(container, tuple):
        value = w.keep(value) if isinstance(value, Term) else value
        found = any_of(real(w, operate(w, operator.eq, each, value)) for each in container)
    else:
        found = w.call(np.any, operate(w, operator.eq, as_array(w, container), value))
    return real(w, numbers.convert(found, "bool", weak=True))


def item(w: Writer, owner: Any, key: Any) -> Any:
    if isinstance(owner, Array | Selected):
        return indexing.get(w, as_array(w, owner), key)
    if isinstance(owner, tuple) and not isinstance(owner, Spent):
        if isinstance(key, slice):
            ends = [
                None if x is None else w.constant(real(w, x))
                for x in (key.start, key.stop, key.step)
            ]
            return (List if isinstance(owner, List) else tuple)(owner[slice(*ends)])
        term = real(w, key)
        is_mixed = not all(isinstance(each, Scalar) for each in owner)
        if isinstance(term, Number) or is_mixed:
            n = w.constant(term)
            if not -len(owner) <= n < len(owner):
                w.fail(OutOfBounds, f"Index {n} is out of bounds for {len(owner)} items.")
            return owner[n]
        if 0 < len(owner) <= MOST_COMPARED:
            at, found = w.locate(term, constant(len(owner)), "the tuple"), owner[0]
            for n, each in enumerate(owner[1:], 1):
                found = numbers.select(w, Test(at - n, exact=True), each, found)
            return found
    if isinstance(owner, Growing):
        return owner.item(w, w.locate(real(w, key), owner.length(w), "the list"))
    if not isinstance(owner, tuple | Items) or getattr(owner, "is_iterator", False):
        raise InputError("Only an array, a list, a tuple or a range can be indexed.")
    items = items_of(w, owner)
    return items.nth(w.locate(real(w, key), at_least_zero(w, items.count), "the sequence"))


def set_item(w: Writer, owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, List | Growing):
        grown = changed(w, owner, value)
        return grown.put(w, w.locate(real(w, key), grown.length(w), "the list"), value)
    if not isinstance(owner, Array | Selected):
        raise InputError("Only the elements of arrays and lists can be assigned.")
    return indexing.put(w, in_memory(w, as_array(w, owner)), key, value)
