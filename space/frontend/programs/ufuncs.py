"""Functions of single elements on whole arrays, and their reductions."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.scalars import Function
from space.frontend.programs import indexing, numbers
from space.frontend.programs.arrays import (
    Array,
    Lazy,
    Selected,
    allocate,
    are_equal,
    element,
    elementwise,
    kept,
    nest,
    real,
    store,
)
from space.frontend.programs.assignment import assign
from space.frontend.programs.code import Shape, View
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.failures import BadValue
from space.frontend.programs.numbers import element_type
from space.frontend.programs.shapes import HANDLERS, axes_of, expand_dims, implements
from space.frontend.programs.values import as_array
from space.frontend.programs.writer import Writer
from space.frontend.terms.nodes import FALSE, Term, Test, index_of
from space.frontend.terms.promotion import WIDEN, number, widening
from space.ir.expr import identity
from space.ir.types import PARTS, computed_in

_REDUCTIONS: dict[Any, str] = {np.add: "add", np.multiply: "mul", np.minimum: "min"}
_REDUCTIONS |= {np.maximum: "max", np.logical_and: "min", np.logical_or: "max"}
_UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def mapped(w: Writer, rule: Callable[..., Scalar], *args: Any) -> Any:
    """On arrays that one mask has selected from, it is applied before the selection."""
    first = next((each for each in args if isinstance(each, Selected)), None)
    if first and all(
        isinstance(each, Scalar)
        or (isinstance(each, Selected) and are_equal(w, each.mask, first.mask))
        for each in args
    ):
        values = elementwise(w, rule, *[getattr(each, "values", each) for each in args])
        assert isinstance(values, Array)
        return Selected(values, first.mask)
    return elementwise(w, rule, *[x if isinstance(x, Scalar) else as_array(w, x) for x in args])


def apply(w: Writer, function: Function, *args: Any) -> Any:
    if function in (operator.pow, pow) and _squares_bools(w, *args):
        function, args = np.square, args[:1]
    return mapped(w, partial(numbers.apply, w, function), *args)


def _squares_bools(w: Writer, base: Any, exponent: Any = None, *_: Any) -> bool:
    """An array's `** 2` is `np.square`, which for bools has another type than `np.power`."""
    array = base.values if isinstance(base, Selected) else base
    if not (isinstance(array, Array) and array.type == "bool") or WIDEN.get():
        return False
    index = index_of(exponent) if isinstance(exponent, Term) and exponent.weak else None
    return index is not None and w.bounds.known(index) == 2


def write_out(w: Writer, out: Any, result: Any) -> View:
    """For `out=` and `+=`."""
    if not isinstance(out, View):
        raise InputError("The result goes into an array that has a name.")
    value = result if isinstance(result, Scalar) else as_array(w, result)
    require_castable(w, value, out)
    assign(w, out, value)
    return out


def require_castable(w: Writer, result: Any, out: Any) -> None:
    types = [HANDLERS[np.result_type](w, each) for each in (result, out)]
    if not np.can_cast(types[0], types[1], "same_kind"):
        raise InputError("NumPy does not write a result of type {} into {}.".format(*types))
    if isinstance(result, Array) and isinstance(out, Array) and len(result.shape) > len(out.shape):
        raise InputError("NumPy does not write a result into an array of fewer dimensions.")


@implements(np.where)
def _where(w: Writer, condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return w.call(np.nonzero, condition)

    def rule(test: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
        type = HANDLERS[np.result_type](w, then, otherwise).name
        options = [numbers.convert(each, type) for each in (then, otherwise)]
        return numbers.eager_select(w, numbers.nonzero(w, test), *options)

    return mapped(w, rule, condition, x, y)


def at(w: Writer, ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    if not isinstance(a, View):
        raise InputError("The result goes into an array that has a name.")
    value = b if isinstance(b, Scalar) else as_array(w, b)
    indexing.scatter(w, indexing.gather_of(w, a, indices), value, partial(numbers.apply, w, ufunc))


def outer(w: Writer, ufunc: np.ufunc, A: Any, B: Any) -> Any:
    left, right = as_array(w, A), as_array(w, B)
    new = tuple(number(-1 - n) for n in range(len(right.shape)))
    return w.call(ufunc, expand_dims(w, left, new), right)


def reduce(
    w: Writer,
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = FALSE,
) -> Any:
    """The result starts as the identity, and the loops go in the order that suits the operands."""
    if ufunc not in _REDUCTIONS:
        raise InputError(f"{ufunc.__name__}.reduce cannot be compiled.")
    name, is_logical = _REDUCTIONS[ufunc], ufunc.__name__.startswith("logical")
    is_masked = isinstance(a, Selected) and axis is None and keepdims == FALSE
    array, mask = (a.values, a.mask) if is_masked else (as_array(w, a), None)
    reduced = axes_of(w, axis, len(array.shape))
    wanted = element_type(ufunc.reduce(np.ones(1, array.type)).dtype if dtype is None else dtype)
    type = computed_in(wanted)
    if type in PARTS and name in ("min", "max"):
        raise InputError("Complex numbers have no order. Take their abs.")
    if name in ("min", "max") and not is_logical:
        some = (
            [Test(array.shape[n] - 1) for n in reduced] if mask is None else [w.call(np.any, mask)]
        )
        for test in some:
            w.check(test, BadValue, f"An empty array has no {ufunc.__name__}.")
    start = numbers.convert(number(identity(name, PARTS.get(type, type)).value), type)
    others = [n for n in range(len(array.shape)) if n not in reduced]
    result = allocate(w, "total", type, tuple(array.shape[n] for n in others))
    assign(w, result, start)

    def fold(at: Shape) -> None:
        own, term = tuple(at[n] for n in others), element(w, array, at)
        term = numbers.convert(numbers.nonzero(w, term) if is_logical else term, wanted)
        term = numbers.convert(term, type)
        if mask is not None:
            term = numbers.eager_select(w, real(w, element(w, mask, at)), term, start)
        with widening(False):
            folded = numbers.apply(w, _UFUNCS[name], element(w, result, own), term)
        store(w, result, own, folded)

    w.emit(*nest(w, array.shape, fold))
    total = result if type == wanted else _as_half(w, result, wanted)
    if w.constant(real(w, keepdims)):
        return expand_dims(w, total, tuple(map(number, reduced)))
    return total if others else kept(w, element(w, total, ()), "total")


def _as_half(w: Writer, total: View, type: str) -> Lazy:
    return Lazy(total.shape, type, lambda at: numbers.convert(element(w, total, at), type))


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    def handler(
        w: Writer, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = FALSE
    ) -> Any:
        return reduce(w, ufunc, a, axis, dtype, keepdims=keepdims)

    return handler


implements(np.sum)(_reduction(np.add))
implements(np.prod)(_reduction(np.multiply))
implements(np.min, np.amin)(_reduction(np.minimum))
implements(np.max, np.amax)(_reduction(np.maximum))
implements(np.all)(_reduction(np.logical_and))
implements(np.any)(_reduction(np.logical_or))

METHODS: dict[str, Callable[..., Any]] = {
    "at": at,
    "outer": outer,
    "reduce": lambda w, ufunc, array, axis=number(0), **options: reduce(  # noqa: B008
        w, ufunc, array, axis, **options
    ),
}
