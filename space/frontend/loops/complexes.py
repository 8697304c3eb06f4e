"""The functions that make complex numbers or take them apart. Operators are in `scalars.py`."""

import cmath
from collections.abc import Callable
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.scalars import attempt, cast, sample
from space.frontend.terms.nodes import Number, Op, Term
from space.frontend.terms.promotion import number
from space.ir.types import PARTS, is_complex

Function = Callable[..., Any]


def conjugate(value: Any) -> Any:
    """The method, which leaves a Python number one."""
    return value.conjugate()


# Each with its name in a formula. A cast has none.
ON_COMPLEX: dict[Function, str] = {
    **{np.real: "real", np.imag: "imag", np.conjugate: "conj", conjugate: "conj"},
    **{np.angle: "angle", cmath.phase: "angle", cmath.exp: "exp", cmath.sqrt: "sqrt"},
    **{cmath.isnan: "isnan", cmath.isinf: "isinf", cmath.isfinite: "isfinite"},
    **{complex: "", np.complex64: "", np.complex128: ""},
}


def apply_complex(function: Function, *args: Term) -> Term:
    result, name = number(attempt(function, *map(sample, args))), ON_COMPLEX[function]
    if all(isinstance(arg, Number) for arg in args):
        return result
    type, weak = result.type, result.weak
    if len(args) == 2 and not (name or any(is_complex(arg.type) for arg in args)):
        return Op("complex", tuple(cast(arg, PARTS[type]) for arg in args), type, weak)
    if len(args) != 1:
        raise InputError(f"{function.__name__} takes one number here. Write a + 1j * b for two.")
    if getattr(function, "__module__", "") == "cmath":
        return Op(name, (cast(args[0], "complex128"),), type, weak)
    if name and (is_complex(args[0].type) or name in ("imag", "angle")):
        return Op(name, (args[0] if is_complex(args[0].type) else cast(args[0], type),), type, weak)
    return cast(args[0], type, weak)
