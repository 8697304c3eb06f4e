"""The fast way into a kernel: loads entry.ll, and describes to it the calls that it may take."""

import ctypes
import sys
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from importlib import import_module
from importlib.resources import files
from time import perf_counter
from typing import Any

import numpy as np

from autotune.runtime.arguments import Array, Call
from autotune.runtime.blas import BlasProduct
from autotune.runtime.jit import OUT_OF_MEMORY, Loaded
from autotune.runtime.linker import Library, assemble
from space.errors import Error
from space.ir.types import is_float, limits

MOST_FORMS = 64  # a call tries the newer ones first, which is still far quicker than Python
MOST_OPERANDS, MOST_AXES = 32, 16  # the sizes of the arrays in entry.ll
# Taking the GIL back from a busy thread costs tens of microseconds or more, so a kernel that may
# finish sooner than that keeps it.
LONG_OPERATIONS = 1 << 18

# entry.ll reads objects' fields, which lie elsewhere in a free-threaded build or another NumPy.
KNOWN_LAYOUT = object.__basicsize__ == 16 and np.__version__.startswith("2.")
NUMPY_API = {"PyArray_Return": 76, "PyArray_NewFromDescr": 94}  # places in its table of functions
METH_FASTCALL, METH_KEYWORDS = 0x80, 0x02
NUMBER_TYPES = {bool, int, float, *(np.dtype(code).type for code in "bhilqBHILQfd")}

Word = ctypes.c_int64
Report = Callable[[float], None]  # is told the seconds that a call took


class Kind(IntEnum):
    ARRAY = 0
    ALLOCATED = 1
    FLOAT32 = 2
    FLOAT64 = 3
    INTEGER = 4


class Form(ctypes.Structure):
    _fields_ = (
        ("kernel", Word),
        ("inputs", Word),
        ("operands", Word),
        ("out_style", Word),
        ("release_gil", Word),
        ("results", Word),
        ("result_operands", Word * MOST_OPERANDS),
    )


class Operand(ctypes.Structure):
    _fields_ = (
        ("kind", Word),
        ("type", Word),
        ("dtype", Word),
        ("alignment_mask", Word),
        ("written", Word),
        ("low", Word),
        ("high", Word),
        ("rank", Word),
        ("shape", Word * MOST_AXES),
        ("strides", Word * MOST_AXES),
    )


class MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Entry:
    """`function` runs calls of a form that it has learnt, and passes the others to `fallback`."""

    def __init__(self, fallback: Callable[..., Any]) -> None:
        self._state: list[Any] = [fallback]
        self.function = _function(self._state)

    def learn(
        self, call: Call, out: object, code: Loaded | BlasProduct, report: Report | None = None
    ) -> None:
        """From now on, run `code` at once for calls like this one, if it is of a simple kind."""
        if not _is_simple(call, out):
            return
        program = call.program
        form = Form(
            kernel=code.address if isinstance(code, Loaded) else 0,
            inputs=len(program.inputs),
            operands=len(program.arguments),
            out_style=-1 if out is None else len(out) if isinstance(out, tuple) else 0,
            release_gil=program.operations >= LONG_OPERATIONS,
            results=len(program.outputs),
            result_operands=tuple(map(program.arguments.index, program.outputs)),
        )
        operands = [
            _operand(call.given[name], array, name in program.outputs)
            for name, array in call.arrays.items()
        ]
        kept = [(type(call.given[name]), array.dtype) for name, array in call.arrays.items()]
        described = b"".join(map(bytes, [form, *operands]))
        function: Callable[..., Any] | None = None if isinstance(code, Loaded) else code
        if report:
            function = _timed(_function([self._state[0], (described, function)]), report)
        self._state.insert(1, (described, function, code, kept))
        del self._state[1 + MOST_FORMS :]

    def forget(self) -> None:
        del self._state[1:]


def _function(state: list[Any]) -> Callable[..., Any]:
    signature = (ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = ctypes.PYFUNCTYPE(*signature)(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., Any] = (
        new(ctypes.addressof(_method()), state, None) if KNOWN_LAYOUT else state[0]
    )
    return function


def _timed(function: Callable[..., Any], report: Report) -> Callable[..., Any]:
    def timed(*inputs: object, out: object = None) -> Any:
        start = perf_counter()
        results = function(*inputs, out=out)
        report(perf_counter() - start)
        return results

    return timed


def _is_simple(call: Call, out: object) -> bool:
    program = call.program
    in_place = program.updated
    if not call.direct or len(call.arrays) > MOST_OPERANDS or (in_place and out is not None):
        return False
    return all(
        array.ndim <= MOST_AXES
        and (
            isinstance(call.given[name], np.ndarray | None)
            or (type(call.given[name]) in NUMBER_TYPES and name not in in_place)
        )
        for name, array in call.arrays.items()
    )


def _operand(given: object, array: Array, written: bool) -> Operand:
    operand = Operand(type=id(type(given)), dtype=id(array.dtype), written=written)
    operand.rank, operand.shape, operand.strides = array.ndim, array.shape, array.strides
    if given is None:
        operand.kind = Kind.ALLOCATED
    elif isinstance(given, np.ndarray):
        low, high = np.lib.array_utils.byte_bounds(array)
        operand.kind, operand.alignment_mask = Kind.ARRAY, array.itemsize - 1
        operand.low, operand.high = low - array.ctypes.data, high - array.ctypes.data
    elif is_float(array.dtype.name):
        operand.kind = Kind[array.dtype.name.upper()]
    else:
        low_value, high_value = limits(array.dtype.name)
        operand.kind, operand.low, operand.high = (
            Kind.INTEGER,
            low_value,
            min(high_value, sys.maxsize),
        )
    return operand


@cache
def _method() -> MethodDefinition:
    objects = {
        "none": None,
        "out_keyword": sys.intern("out"),
        "tuple_type": tuple,
        "array_type": np.ndarray,
        "error_type": Error,
        "out_of_memory": OUT_OF_MEMORY,
    }
    imports = {name: id(value) for name, value in objects.items()} | _numpy_functions()
    code = assemble(files("autotune.runtime").joinpath("entry.ll").read_text("utf-8"))
    library = Library(code, ["autotune_entry"], imports)
    address = library.addresses["autotune_entry"]
    method = MethodDefinition(b"kernel", address, METH_FASTCALL | METH_KEYWORDS, None)
    # Functions point to all of these without a reference, and may outlive this module.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((method, library, objects)))
    return method


def _numpy_functions() -> dict[str, int]:
    signature = (ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    open_capsule = ctypes.PYFUNCTYPE(*signature)(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return {name: table[place] for name, place in NUMPY_API.items()}
