"""A helper that is decorated keeps its own numbers: Numba's, if it is under `@njit`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from space.errors import InputError
from space.frontend.loops.scalars import cast
from space.frontend.loops.sequences import like
from space.frontend.terms.nodes import Number, Op, Term
from space.frontend.terms.promotion import WIDEN, widening
from space.ir.types import PARTS, TYPES, is_integer


def under_its_rules(
    helper: Any, run: Callable[[Mapping[str, Any]], Any], given: Mapping[str, Any]
) -> Any:
    """What the helper returns. `run` reads its body, with a value for each parameter."""
    if not hasattr(helper, "nopython_signatures"):
        with widening(getattr(helper, "widen", WIDEN.get())):
            return run(given)
    declared = [] if helper._can_compile else helper.nopython_signatures
    if len(declared) > 1 or helper.locals:
        raise InputError(
            f"{helper.__name__} declares several signatures or its locals' types to Numba. "
            "Leave them out, and cast with np.float32(x) and the like."
        )
    for signature in declared:
        given = {
            name: _converted(given[name], type)
            for name, type in zip(helper.py_func.__code__.co_varnames, signature.args, strict=False)
        }
    with widening(not helper.targetoptions.get("forceobj")):
        result = run(given)
    result = _converted(result, declared[0].return_type) if declared else result
    return result if WIDEN.get() else _boxed(result)


def _converted(value: Any, type: Any) -> Any:
    if isinstance(value, tuple) and hasattr(type, "types"):
        return like(value, map(_converted, value, type.types))
    return (
        cast(value, str(type))
        if isinstance(value, Term) and str(type) in (*TYPES, *PARTS)
        else value
    )


def _boxed(value: Any) -> Any:
    """Numba hands Python its own bool, int or float, whatever the number's type."""
    if isinstance(value, tuple):
        return like(value, map(_boxed, value))
    if not isinstance(value, Term):
        return value
    if value.type == "float32" and not isinstance(value, Number):
        return Op("boxed", (value,), "float64", weak=True)
    if isinstance(value, Number):
        return replace(value, type=_python_type(value.type), weak=True)
    return cast(value, _python_type(value.type), weak=True)


def _python_type(type: str) -> str:
    return "int64" if is_integer(type) else "float64" if type == "float32" else type
