"""A helper that is decorated keeps its own numbers: Numba's, if it is under `@njit`."""

from collections.abc import Callable, Mapping, Sequence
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
    signature = None if helper._can_compile else _chosen(helper, list(given.values()))
    if signature:
        given = dict(zip(given, map(converted, given.values(), signature.args), strict=True))
    with widening(not helper.targetoptions.get("forceobj")):
        result = run(given)
    result = converted(result, signature.return_type) if signature else result
    return result if WIDEN.get() else _boxed(result)


def declared_locals(helper: Any) -> Mapping[str, Any]:
    """The types that `locals=` gives some variables, to which each assignment converts."""
    return helper.locals if hasattr(helper, "nopython_signatures") else {}


def _chosen(helper: Any, values: Sequence[Any]) -> Any:
    """The declared signature that Numba would take, where that needs no ranking of conversions."""
    declared = helper.nopython_signatures

    def fits(signature: Any, is_array: bool) -> bool:
        pairs = zip(values, signature.args, strict=True)
        return all(_has_type(x, type) for x, type in pairs if hasattr(type, "ndim") == is_array)

    options = [each for each in declared if len(declared) == 1 or fits(each, is_array=True)]
    options = [each for each in options if fits(each, is_array=False)] or options
    # Those that differ only in an array's layout, or in whether it is read-only, compute alike.
    types = [(each.return_type, *each.args) for each in options]
    if len({tuple(getattr(x, "dtype", x) for x in each) for each in types}) != 1:
        raise InputError(
            f"{helper.__name__} declares several signatures to Numba, and none has exactly these "
            "types. Cast its arguments with np.float32(x) and the like."
        )
    return options[0]


def _has_type(value: Any, type: Any) -> bool:
    return getattr(value, "type", None) == str(getattr(type, "dtype", type))


def converted(value: Any, type: Any) -> Any:
    if isinstance(value, tuple) and hasattr(type, "types"):
        return like(value, map(converted, value, type.types))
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
