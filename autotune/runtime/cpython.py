"""Machine code as a built-in function of Python, and the C functions of NumPy that it calls."""

import ctypes
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

METH_FASTCALL, METH_KEYWORDS = 0x80, 0x02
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


def numpy_functions(names: Iterable[str]) -> dict[str, int]:
    signature = (ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    open_capsule = ctypes.PYFUNCTYPE(*signature)(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return {name: table[_NUMPY_API[name]] for name in names}
