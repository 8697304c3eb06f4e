"""Ufuncs and other functions of single elements. NumPy itself is asked for their types."""

import builtins
from functools import partial
from typing import Any

import numpy as np

from space.frontend.terms.operations import COMPARISONS, OPERATORS, UFUNCS
from space.frontend.terms.promotion import WIDEN, widened_type
from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import HANDLERS, implements
from space.frontend.tracing.graph import Refusal, View, active, type_name
from space.frontend.tracing.operands import (
    as_array,
    as_view,
    combine,
    common_type,
    literal,
    stored,
    weak_type,
)
from space.frontend.tracing.scalar import compute, is_number, look, peek
from space.ir.types import PARTS, dtype_kind, is_complex, is_float

_OPERATORS = {
    **{
        each.ufunc.__name__: each.form.format("a", "b") for each in OPERATORS.values() if each.ufunc
    },
    **{"logical_and": "a & b", "logical_or": "a | b", "logical_xor": "a ^ b", "logical_not": "~a"},
    **{"float_power": "a ** b", "positive": "a"},
}
_FUNCTIONS = {
    **{ufunc.__name__: f"{name}(a)" for ufunc, name in UFUNCS.items() if name not in OPERATORS},
    "arctan2": "atan2(a, b)",
    "conjugate": "conj(a)",
    "square": "a ** 2",
    **dict.fromkeys(("deg2rad", "radians"), "a * (pi / 180)"),
    **dict.fromkeys(("rad2deg", "degrees"), "a * (180 / pi)"),
    "reciprocal": "TYPE(1 / a)",
    "fmax": "a if a >= b or b != b else b",
    "fmin": "a if a <= b or b != b else b",
    "logaddexp": "a + log(2) if a == b else max(a, b) + log1p(exp(-abs(a - b)))",
    "hypot": "inf if isinf(a) or isinf(b) else 0 if a == 0 and b == 0 else "
    "max(abs(a), abs(b)) * sqrt(1 + (min(abs(a), abs(b)) / max(abs(a), abs(b))) ** 2)",
}
# Far quicker than pow, whose values at -inf and -0.0 they keep. NumPy's own x ** 0.5 is sqrt(x).
_ROOT = "(inf if a == -inf else abs(sqrt(a)))"
_HALF_POWERS = {
    **{0.5: "sqrt(a)", -0.5: f"1 / {_ROOT}"},
    **{1.5: f"abs(a) * {_ROOT}", -1.5: f"1 / (abs(a) * {_ROOT})"},
}
_WIDENED: dict[Any, str] = {np.square: "mul", np.positive: "pos"}
_SCIPY = {
    **{name: f"{name}(a)" for name in ("erf", "erfc", "expm1", "log1p")},
    "ndtr": "0.5 * erfc(-sqrt(0.5) * a)",
    "expit": "1 / (1 + exp(-a))",
    "logit": "log(a / (1 - a))",
    "xlogy": "0 if a == 0 and b == b else a * log(b)",
}


def _apply(template: str, ufunc: np.ufunc, *args: Any, dtype: Any = None) -> Array:
    name = ufunc.__name__
    *types, result = _loop_types(ufunc, args, dtype)
    if name == "power" and is_number(args[1]) and _is_half(peek(args[1])):
        args = (args[0], look(args[1]))  # so that it becomes multiplies or a square root
        template = template if is_complex(result) else _HALF_POWERS.get(float(args[1]), template)
    views = list(map(_integer_operand if types[0] is None else as_view, args, types))
    if name == "subtract" and is_float(result):
        _round_products(*views)
    template = template.replace("TYPE", result)
    return Array.of(combine(name, result, template, views, bare=name in _OPERATORS))


def _is_half(exponent: Any) -> bool:
    return not np.iscomplexobj(exponent) and bool(exponent % 0.5 == 0)


def _loop_types(ufunc: np.ufunc, args: tuple[Any, ...], dtype: Any) -> list[Any]:
    """The types to which NumPy converts the operands, and then the result's."""
    given = [weak_type(arg) for arg in args]
    if ufunc.__name__.startswith("logical_"):
        return ["bool"] * ufunc.nargs
    if UFUNCS.get(ufunc) in COMPARISONS and all(np.dtype(each).kind in "iu" for each in given):
        return [None, None, "bool"]
    if WIDEN.get() and dtype is None and (ufunc in _WIDENED or UFUNCS.get(ufunc) in OPERATORS):
        name = _WIDENED.get(ufunc) or UFUNCS[ufunc]
        given = [np.dtype(widened_type(name, list(map(type_name, given))))] * len(given)
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),)
    return list(map(type_name, ufunc.resolve_dtypes((*given, None), signature=signature)))


def _integer_operand(value: Any, _: None) -> View:
    """Integers are compared by value, so `x < 300` holds for every int8."""
    if type(value) is int:
        return literal(value, "int64")
    return as_view(value, weak_type(value))


def _round_products(left: View, right: View) -> None:
    """The two sides of a * b - c * d and a * b - max(c * d) are rounded, which their lines show."""
    if {left.tensor.name, right.tensor.name} <= {"multiply", "square", "power", "max", "min"}:
        active().own_lines.update((left.tensor, right.tensor))


for _name, _template in (_OPERATORS | _FUNCTIONS).items():
    HANDLERS[_name] = partial(_apply, _template, getattr(np, _name))
for _name, _template in _SCIPY.items():
    HANDLERS[f"scipy.special.{_name}"] = partial(_apply, _template)


@implements("ufunc.outer")
def outer(ufunc: np.ufunc, A: Any, B: Any) -> Any:
    left, right = as_array(A), as_array(B)
    return ufunc(left[(..., *[None] * right.ndim)], right)


@implements("where")
def where(condition: Any, x: Any = None, y: Any = None) -> Array:
    if x is None or y is None:
        raise Refusal(
            "np.where with one argument gives indices, whose number depends on the data. "
            "Choose values with np.where(condition, a, b)."
        )
    type = type_name(common_type(x, y))
    views = [as_view(x, type), as_view(y, type), as_view(condition, "bool")]
    return Array.of(combine("where", type, "a if c else b", views), is_scalar=False)


@implements("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    array = as_array(a)
    low, high = (new if old is None else old for old, new in ((a_min, min), (a_max, max)))
    if array.dtype.kind in "iu":  # NumPy takes a bound that the type cannot reach
        limits = np.iinfo(array.dtype)
        low = compute(builtins.max, low, limits.min) if type(peek(low)) is int else low
        high = compute(builtins.min, high, limits.max) if type(peek(high)) is int else high
    dtype = common_type(array, *[bound for bound in (low, high) if bound is not None])
    if dtype.name == "bfloat16" and low is not None and high is not None:
        dtype = np.dtype("float32")  # NumPy's has no loop for bfloat16
    result: Any = Array.of(as_view(array, dtype))
    result = result if low is None else np.maximum(result, low)
    return result if high is None else np.minimum(result, high)


@implements("round", "around")
def round_(a: Any, decimals: Any = 0) -> Any:
    array, places = as_array(a), look(decimals)
    if array.dtype.kind in "iu" and places >= 0:
        return array.copy()
    if dtype_kind(array.dtype) != "f":
        raise Refusal(f"np.round cannot be traced on {array.dtype}. Cast it to a float first.")
    scale = 10.0 ** abs(places)
    if places < 0:
        return np.rint(array / scale) * scale
    return np.rint(array * scale) / scale if places else np.rint(array)


@implements("nan_to_num")
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    array = as_array(x)
    result = Array.of(array.value, is_scalar=False)
    if array.dtype.kind == "c":
        options = {"nan": nan, "posinf": posinf, "neginf": neginf}
        views = [nan_to_num(part, **options).value for part in (array.real, array.imag)]
        return Array.of(combine("complex", array.dtype.name, "complex(a, b)", views), False)
    if array.dtype.kind == "f":
        most = np.finfo(array.dtype).max
        result[np.isnan(array)] = nan
        result[array == np.inf] = most if posinf is None else posinf
        result[array == -np.inf] = -most if neginf is None else neginf
    return result


def _part(name: str, val: Any) -> Array:
    """NumPy gives a view, through which a write cannot be traced."""
    array = as_array(val)
    if name == "real" and array.dtype.kind != "c":
        return array
    view = combine(name, PARTS.get(array.dtype.name, array.dtype.name), f"{name}(a)", [array.value])
    part = Array.of(view) if array.is_scalar else array.twin(view)
    part.is_writable = False
    return part


HANDLERS["real"], HANDLERS["imag"] = partial(_part, "real"), partial(_part, "imag")


@implements("angle")
def angle(z: Any, deg: Any = False) -> Any:
    array = as_array(z)
    radians = np.arctan2(array.imag if array.dtype.kind == "c" else 0, array.real)
    return radians * (180 / np.pi) if deg else radians


@implements("iscomplexobj")
def iscomplexobj(x: Any) -> bool:
    return as_array(x).dtype.kind == "c"


HANDLERS["isrealobj"] = lambda x: not iscomplexobj(x)


@implements("polyval")
def polyval(p: Any, x: Any) -> Any:
    points = as_array(x)
    total: Any = np.zeros_like(points)
    for coefficient in p if isinstance(p, Array) else np.asarray(p):
        total = total * points + coefficient
    return total


@implements("astype")
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Array:
    array = as_array(x)
    if not copy and array.dtype == dtype:
        return array
    return Array.of(stored(array.value, type_name(dtype)), array.is_scalar)


@implements("copy")
def copy_(a: Any, order: str = "K") -> Array:
    return Array.of(as_array(a).value, is_scalar=False)
