"""Calls of Python's, NumPy's and Numba's functions, and the attributes of arrays."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.big_integers import can_outgrow, headroom
from space.frontend.loops.complexes import ON_COMPLEX, apply_complex
from space.frontend.loops.logic import negate
from space.frontend.loops.recorder import Recorder, Restart
from space.frontend.loops.scalars import COMPOSED, OPERATIONS, apply, attempt, cast, extreme
from space.frontend.loops.sequences import SEQUENCES
from space.frontend.loops.views import ArrayRef, allocate
from space.frontend.terms.halves import half_type, rounded
from space.frontend.terms.nodes import Number, Op, Position, Term, Test, index_of, position
from space.frontend.terms.promotion import WIDEN, number, type_name
from space.ir.index import constant
from space.ir.types import PARTS, TYPES

ON_WHOLE_ARRAYS = "Loop over the elements, or use autotune.fuse for code on whole arrays."


def scalar(value: Any) -> Term:
    if isinstance(value, ArrayRef) and value.axes:
        raise InputError(f"{value.name} is an array, and a number is needed. {ON_WHOLE_ARRAYS}")
    if isinstance(value, ArrayRef):
        return value.read
    if not isinstance(value, Term):
        raise InputError(f"A number is needed here, not {type(value).__name__}.")
    return value


def call(
    recorder: Recorder, function: Any, args: Sequence[Any], named: Mapping[str, Any], label: str
) -> Any:
    """`label` names an array that the call makes."""
    name, package = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if package.startswith("numba") and name == "prange":
        function = range
    if package.startswith("numba") and str(function) in (*TYPES, *PARTS):
        function = np.dtype(str(function)).type
    if function in _ALLOCATIONS:
        return _checked(name, partial(_ALLOCATIONS[function], recorder, label), args, named)
    if function in SEQUENCES:
        ends = [scalar(arg) for arg in args] if function is range else args
        return _checked(name, partial(SEQUENCES[function], recorder), ends, named)
    if named:
        raise InputError(f"{name} takes no keywords in a kernel.")
    if function is len:
        return _checked(name, _length, args, named)
    if function in (np.finfo, np.iinfo, np.dtype) and len(args) == 1:
        return function(type_name(args[0]))
    if function in (min, max) and len(args) > 1:
        return reduce(lambda best, x: extreme(name, recorder.operand(best), x), map(scalar, args))
    if function is float and len(args) == 1 and isinstance(args[0], str):
        return number(attempt(float, args[0]))
    if (half := half_type(function)) and len(args) == 1:
        return rounded(cast(scalar(args[0]), half))
    if function in ON_COMPLEX:
        return apply_complex(function, *map(scalar, args))
    is_math = package == "math" or isinstance(function, np.ufunc)
    folds = is_math and all(isinstance(arg, Number) for arg in args)
    if function in OPERATIONS or function in COMPOSED or folds:
        return operate(recorder, function, *args)
    known = {each.__name__ for each in (*OPERATIONS, *COMPOSED)} - {*dir(operator)}
    on_arrays = any(isinstance(arg, ArrayRef) for arg in args)
    fix = ON_WHOLE_ARRAYS if on_arrays else f"It knows {', '.join(sorted(known))}."
    raise InputError(f"{name or 'This'} cannot be called in a kernel. {fix}")


def operate(recorder: Recorder, function: Any, *args: Any) -> Term:
    """`apply`, with what needs to know the sizes and the loops."""
    terms = map(scalar, args)
    result = apply(function, *(map(recorder.operand, terms) if function in COMPOSED else terms))
    if (
        function in (operator.pow, pow)
        and result.weak
        and result.type == "int64"
        and not WIDEN.get()
    ):
        exponent = index_of(scalar(args[1]))
        recorder.make_sizes(scalar(args[1]))
        if exponent is None or not recorder.proves(exponent):
            raise InputError(
                "A power of Python integers is a float if the exponent is negative, which this one "
                "may be. Make the base a float, as in 2.0 ** n."
            )
    if can_outgrow(result) and not WIDEN.get():
        recorder.products.add(result)
    room = None if WIDEN.get() else headroom(result, recorder.sizes)
    if room and not recorder.sizes.decide(room):
        recorder.sizes.pin(room)  # Python computes with constants
        raise Restart
    return _settled(recorder, result)


def _settled(recorder: Recorder, term: Term) -> Term:
    """A comparison of sizes alone is known now."""
    match term:
        case Test(index, exact) if recorder.sizes.is_size(index):
            sizes, value = recorder.sizes, Position(index)
            holds = sizes.sign(value) == 0 if exact else sizes.decide(value)
            return replace(number(holds), weak=term.weak)
        case Op("not", (inner,)):
            return replace(negate(_settled(recorder, inner)), weak=term.weak)
    return term


def array_attribute(view: ArrayRef, name: str) -> Any:
    match name:
        case "shape":
            return tuple(map(position, view.shape))
        case "size":
            extents = map(position, view.shape)
            return reduce(partial(apply, operator.mul), extents, position(constant(1)))
        case "ndim":
            return number(len(view.axes))
        case "dtype":
            return np.dtype(view.element.type)
        case "T":
            return replace(view, axes=view.axes[::-1])
    raise InputError(
        f"A kernel has shape, size, ndim, dtype, T and copy() of an array, but not {name}. "
        + ON_WHOLE_ARRAYS
    )


def _checked(name: str, handler: Any, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
    try:
        inspect.signature(handler).bind(*args, **named)
    except TypeError as error:
        raise InputError(f"In a kernel, {name} cannot be called like this: {error}.") from None
    return handler(*args, **named)


def _length(value: Any) -> Term:
    if isinstance(value, tuple):
        return number(len(value))
    if not (isinstance(value, ArrayRef) and value.axes):
        raise InputError("len takes an array or a tuple.")
    return position(value.shape[0])


def _full(
    recorder: Recorder, label: str, shape: Any, fill_value: Any, dtype: Any = None
) -> ArrayRef:
    content = scalar(fill_value)
    extents = shape if isinstance(shape, tuple) else (shape,)
    indices = tuple(recorder.index(scalar(extent)) for extent in extents)
    type = content.type if dtype is None else type_name(dtype)
    return allocate(recorder, label, type, indices, content)


def _full_like(
    recorder: Recorder, label: str, a: Any, fill_value: Any, dtype: Any = None
) -> ArrayRef:
    if not isinstance(a, ArrayRef):
        raise InputError("An array is needed here.")
    type = a.element.type if dtype is None else type_name(dtype)
    content = fill_value if isinstance(fill_value, ArrayRef) else scalar(fill_value)
    return allocate(recorder, label, type, a.shape, content)


def _filled(full: Callable[..., ArrayRef], content: float) -> Callable[..., ArrayRef]:
    return lambda recorder, label, shape, dtype=None: full(
        recorder, label, shape, number(content), dtype
    )


_ALLOCATIONS: dict[Any, Callable[..., ArrayRef]] = {
    **dict.fromkeys((np.zeros, np.empty), _filled(_full, 0.0)),
    **dict.fromkeys((np.zeros_like, np.empty_like), _filled(_full_like, 0.0)),
    np.ones: _filled(_full, 1.0),
    np.ones_like: _filled(_full_like, 1.0),
    np.full: _full,
    np.full_like: _full_like,
    np.copy: lambda recorder, label, a: _full_like(recorder, label, a, a),
}
