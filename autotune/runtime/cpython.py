"""Machine code as a built-in function of Python, and the C functions of NumPy that it calls."""

import ctypes
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

METH_FASTCALL, METH_KEYWORDS, METH_O = 0x80, 0x02, 0x08
# Their places in NumPy's table of functions.
_NUMPY_API = {
    "PyArray_Scalar": 60,
    "PyArray_Return": 76,
    "PyArray_NewFromDescr": 94,
    "PyArray_SetBaseObject": 282,
}


class MethodDefinition(ctypes.Structure):
    """`PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def builtin_function(method: MethodDefinition, bound: object) -> Callable[..., Any]:
    """Its code gets `bound` as its first argument."""
    signature = (ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = ctypes.PYFUNCTYPE(*signature)(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., Any] = new(ctypes.addressof(method), bound, None)
    return function


def keep_forever(*objects: object) -> None:
    """For what functions and arrays point to without a reference. They may outlive any module."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))


capsule_pointer: Callable[[object, bytes | None], int] = ctypes.PYFUNCTYPE(
    ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))


def numpy_functions(names: Iterable[str]) -> dict[str, int]:
    address = capsule_pointer(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    table = ctypes.cast(address, ctypes.POINTER(ctypes.c_size_t))
    return {name: table[_NUMPY_API[name]] for name in names}
