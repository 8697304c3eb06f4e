"""A callable's dispatch table, and the loading of the entry point that searches it."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any

import numpy as np

from autotune.compiler.llvm.backend import object_code, optimize
from autotune.compiler.target import host_cpu
from autotune.runtime import code_cache
from autotune.runtime.entry.pattern import Pattern
from autotune.runtime.entry.structs import BUCKETS, HASH_FACTOR, Case, Header, Slot
from autotune.runtime.jit import OUT_OF_MEMORY
from autotune.runtime.linker import Library
from autotune.runtime.variant import compiling
from space.cpu import Cpu
from space.errors import Error

ENTRY = "autotune_entry"
# The entry point reads objects' fields, which lie elsewhere in a free-threaded build or NumPy 3.
KNOWN_LAYOUT = object.__basicsize__ == 16 and np.__version__.startswith("2.")
NUMPY_API = {"PyArray_Return": 76, "PyArray_NewFromDescr": 94}  # places in its table of functions
METH_FASTCALL, METH_KEYWORDS = 0x80, 0x02
OBJECTS = {
    **{"none": None, "out": sys.intern("out"), "tuple_type": tuple, "array_type": np.ndarray},
    **{"error_type": Error, "out_of_memory": OUT_OF_MEMORY},
}

SOURCES = ("point", "structs", "emitter")

Function = Callable[..., Any]


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Table:
    """`function` runs the calls that fit its cases, and passes the others to `fallback`.

    A case for exact sizes is found by a hash of them. The others are tried in order, starting at
    the one that last took sizes of that magnitude. `sizes` are the positions of the integer
    arguments that are sizes.
    """

    def __init__(self, fallback: Function, sizes: Sequence[int] = ()) -> None:
        self.fallback, self.sizes = fallback, sizes
        header = Header(sum(1 << position for position in sizes))
        # Each list of cases is replaced, and never changed.
        self._slots: list[Any] = [fallback, header, *[[]] * (1 + BUCKETS)]
        self.function = _function(self._slots) if KNOWN_LAYOUT else fallback

    def add(
        self,
        pattern: Pattern,
        owner: object,
        function: Function | None = None,
        exact: Sequence[int] | None = None,
    ) -> None:
        """`function` takes these calls, or else the kernel in the pattern's signature does.

        If they all have the same extents and sizes, `exact` has those in the arguments' order.
        """
        signature, slot = pattern.signature, int(Slot.GENERAL)
        if exact is not None:
            signature.key = 0
            for size in exact:  # as in point.py: the field wraps around
                signature.key = (signature.key + size + 1) * HASH_FACTOR
            slot = Slot.EXACT + (signature.key >> 32) % BUCKETS
        with compiling:
            cases = self._slots[slot]
            known = [case[Case.PATTERN].text for case in cases if case[Case.OWNER] is owner]
            if pattern.is_simple and pattern.text not in known:
                self._slots[slot] = [*cases, [signature, function, owner, pattern]]

    def reserve(self, exact: Sequence[int]) -> None:
        """Keep calls with these extents and sizes from the general cases."""
        self.add(Pattern(-1, None), None, exact=exact)

    def remove(self, owner: object) -> None:
        with compiling:
            for slot in range(Slot.GENERAL, len(self._slots)):
                self._slots[slot] = [c for c in self._slots[slot] if c[Case.OWNER] is not owner]

    def clear(self) -> None:
        with compiling:
            self._slots[Slot.GENERAL :] = [[]] * (1 + BUCKETS)


def entry_code(cpu: Cpu) -> bytes:
    """The entry point as an object file, through the code cache."""
    folder = files(__package__)
    sources = [folder.joinpath(f"{name}.py").read_text("utf-8") for name in SOURCES]
    key = repr(
        (code_cache.compiler_fingerprint(), cpu.triple, cpu.name, sorted(cpu.features), sources)
    )
    if (code := code_cache.read(key)) is None:
        from autotune.runtime.entry import emitter, point

        text = emitter.emit(sources[0], vars(point))
        code = object_code(optimize(text, cpu, scalar_loops=False), cpu)
        code_cache.write(key, code)
    return code


def _function(slots: list[Any]) -> Function:
    signature = (ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = ctypes.PYFUNCTYPE(*signature)(("PyCFunction_NewEx", ctypes.pythonapi))
    with compiling:
        function: Function = new(ctypes.addressof(_method()), slots, None)
    return function


@cache
def _method() -> _MethodDefinition:
    imports = {name: id(value) for name, value in OBJECTS.items()} | _numpy_functions()
    library = Library(entry_code(host_cpu()), [ENTRY], imports)
    flags = METH_FASTCALL | METH_KEYWORDS
    method = _MethodDefinition(b"kernel", library.addresses[ENTRY], flags, None)
    # Functions point to all of these without a reference, and may outlive this module.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((method, library, OBJECTS.copy())))
    return method


def _numpy_functions() -> dict[str, int]:
    signature = (ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    open_capsule = ctypes.PYFUNCTYPE(*signature)(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = open_capsule(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    return {name: table[place] for name, place in NUMPY_API.items()}
