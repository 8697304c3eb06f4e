"""A callable's dispatch table, and the loading of the entry point that searches it."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from autotune.compiler.llvm.backend import object_code, optimize
from autotune.compiler.target import host_cpu
from autotune.runtime import code_cache
from autotune.runtime.constants import Snapshot
from autotune.runtime.cpython import (
    METH_FASTCALL,
    METH_KEYWORDS,
    METH_O,
    MethodDefinition,
    builtin_function,
    keep_forever,
    numpy_functions,
)
from autotune.runtime.entry.pattern import Pattern
from autotune.runtime.entry.structs import (
    BUCKETS,
    HASH_FACTOR,
    MOST_OPERANDS,
    CaseItem,
    Header,
    Slot,
    Torch,
)
from autotune.runtime.jit import OUT_OF_MEMORY
from autotune.runtime.linker import Library
from autotune.runtime.variant import compiling
from space.cpu import Cpu
from space.errors import Error

ENTRY, VIEW = "autotune_entry", "autotune_view"
# The entry point reads objects' fields, which lie elsewhere in a free-threaded build or NumPy 3.
KNOWN_LAYOUT = object.__basicsize__ == 16 and np.__version__.startswith("2.")
NUMPY_API = ("PyArray_Return", "PyArray_NewFromDescr", "PyArray_SetBaseObject")
TORCH = Torch()
OBJECTS = {
    **{"none": None, "out": sys.intern("out"), "tuple_type": tuple, "array_type": np.ndarray},
    **{"error_type": Error, "out_of_memory": OUT_OF_MEMORY},
    **{"false": False, "torch": TORCH, "snapshot_type": Snapshot},
}

SOURCES = ("point", "tensors", "structs", "emitter")

Function = Callable[..., Any]


class Table:
    """`function` runs the calls that fit its cases, and passes the others to `fallback`.

    A case for exact sizes is found by a hash of them. The others are tried in order, starting at
    the one that last took sizes of that magnitude. `sizes` are the positions of the integer
    arguments that are sizes.
    """

    def __init__(self, fallback: Function, sizes: Sequence[int] = ()) -> None:
        self.fallback, self.sizes = fallback, sizes
        header = Header()
        for position in filter(MOST_OPERANDS.__gt__, sizes):
            header.sizes[position] = 1
        # Each list of cases is replaced, and never changed.
        self._slots: list[Any] = [fallback, header, *[[]] * (1 + BUCKETS)]
        with compiling:
            self.function = (
                builtin_function(_methods()[0], self._slots) if KNOWN_LAYOUT else fallback
            )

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
            cases = [case for case in self._slots[slot] if not case[CaseItem.PATTERN].has_expired]
            known = [case[CaseItem.PATTERN].text for case in cases if case[CaseItem.OWNER] is owner]
            if pattern.is_simple and pattern.text not in known:
                self._slots[slot] = [*cases, [signature, function, owner, pattern]]

    def reserve(self, exact: Sequence[int]) -> None:
        """Keep calls with these extents and sizes from the general cases."""
        self.add(Pattern(-1, None), None, exact=exact)

    def remove(self, owner: object) -> None:
        with compiling:
            for slot in range(Slot.GENERAL, len(self._slots)):
                self._slots[slot] = [c for c in self._slots[slot] if c[CaseItem.OWNER] is not owner]

    def clear(self) -> None:
        with compiling:
            self._slots[Slot.GENERAL :] = [[]] * (1 + BUCKETS)


def entry_code(cpu: Cpu) -> bytes:
    """The entry point as an object file, through the code cache."""
    folder = files(__package__)
    sources = [folder.joinpath(f"{name}.py").read_text("utf-8") for name in SOURCES]

    def build() -> bytes:
        from autotune.runtime.entry import emitter, point, tensors

        text = emitter.emit("\n".join(sources[:2]), vars(point) | vars(tensors))
        return object_code(optimize(text, cpu, scalar_loops=False), cpu)

    return code_cache.cached((code_cache.compiler_fingerprint(), sources), cpu, build)


@cache
def native_view() -> Function:
    """It makes an array of a PyTorch tensor as the entry point does, or else gives None."""
    with compiling:
        return builtin_function(_methods()[1], None) if KNOWN_LAYOUT else lambda tensor: None


@cache
def _methods() -> tuple[MethodDefinition, MethodDefinition]:
    imports = {name: id(value) for name, value in OBJECTS.items()} | numpy_functions(NUMPY_API)
    library = Library(entry_code(host_cpu()), [ENTRY, VIEW], imports)
    method = MethodDefinition(b"kernel", library.addresses[ENTRY], METH_FASTCALL | METH_KEYWORDS)
    view = MethodDefinition(b"view", library.addresses[VIEW], METH_O)
    keep_forever(method, view, library, OBJECTS.copy())
    return method, view
