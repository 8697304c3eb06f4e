"""A copy of a function in which what it captures can be traced too.

A captured array becomes an input of the kernel, and `np.zeros`, `np.asarray`, `math.sqrt` and
`len`, which no protocol lets a traced value take over, are replaced by ones that it can.
"""

import dis
import math
import sys
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autotune.python.function import Function, code_objects
from space.frontend.tracing.creation import STAND_INS
from space.frontend.tracing.trace import captured_array
from space.ir.types import TYPES

_LIBRARIES = {"numpy", "scipy", "autotune", "space", *sys.stdlib_module_names}
_BY_ID = {id(function): stand_in for function, stand_in in STAND_INS.items()}


def with_stand_ins(function: FunctionType) -> FunctionType:
    code, namespace = function.__code__, function.__globals__
    if not can_replace_captures(function):
        return function
    names = global_names(code, "LOAD_GLOBAL") & namespace.keys()
    replaced = {name: _stand_in(name, namespace[name]) for name in sorted(names)}
    cells = tuple(map(_cell, code.co_freevars, function.__closure__ or ()))
    namespace = {"len": STAND_INS[len]} | namespace | replaced
    copy = FunctionType(code, namespace, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def can_replace_captures(function: FunctionType) -> bool:
    """An assignment to a global would go to the copy."""
    return not global_names(function.__code__, "STORE_GLOBAL")


def becomes_input(value: object) -> bool:
    is_plain = isinstance(value, np.ndarray) and type(value) in (np.ndarray, np.memmap)
    return is_plain and np.asarray(value).dtype.name in TYPES


def helper(value: object) -> FunctionType | None:
    """The function behind a value, if it is the user's own and is traced when it is called."""
    if isinstance(value, Function) and hasattr(value, "is_inlined"):
        value = value.function
    if isinstance(value, FunctionType) and not is_library(value.__globals__.get("__name__", "")):
        return value
    return None


def is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def global_names(code: CodeType, use: str) -> set[str]:
    instructions = (each for inner in code_objects(code) for each in dis.get_instructions(inner))
    return {each.argval for each in instructions if each.opname == use}


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        return _BY_ID.get(id(value), value)


def _stand_in(name: str, value: Any) -> Any:
    if becomes_input(value):
        return captured_array(name, value)
    if value is np or value is math:
        return _Module(value)
    if function := helper(value):  # copied when it is called, since it may refer to itself
        return lambda *args, **kwargs: with_stand_ins(function)(*args, **kwargs)
    return _BY_ID.get(id(value), value)


def _cell(name: str, cell: CellType) -> CellType:
    with suppress(ValueError):  # it is empty
        if (stand_in := _stand_in(name, cell.cell_contents)) is not cell.cell_contents:
            return CellType(stand_in)
    return cell
