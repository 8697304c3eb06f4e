"""Loads a compiled kernel."""

import ctypes
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from numpy.typing import NDArray

from autotune.compiler.bundle import Bundle
from autotune.runtime.gemm import GEMM, gemm_address
from autotune.runtime.linker import Library
from autotune.runtime.pool import PARALLEL_FOR, parallel_for_address
from space.errors import BoundsError, Error

KERNEL = "autotune_kernel"
OUT_OF_MEMORY = "There is no memory for the kernel's results or its scratch space."
OUT_OF_RANGE = "The kernel's code was made for other sizes."


class Loaded:
    """A kernel's machine code. `address` is that of `i32 autotune_kernel(ptr args)`."""

    def __init__(self, bundle: Bundle) -> None:
        code = bundle.kernel
        services: dict[str, Callable[[], int]] = {
            PARALLEL_FOR: parallel_for_address,
            GEMM: gemm_address,
        }
        imports = {name: address() for name, address in services.items() if name.encode() in code}
        self._library = library = Library(code, [KERNEL], imports)
        self.buffers = bundle.buffers
        self.preparers = {key: load_object(each) for key, each in bundle.preparers.items()}
        self.address = library.addresses[KERNEL]
        self._function = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(self.address)

    def run(self, arrays: Sequence[NDArray[Any]], values: Sequence[int] = ()) -> float:
        """Call it, unchecked, on one array for each argument and each of `buffers`.

        It returns the seconds. `values` are those of `Workload.parameters`.
        """
        words = [*[array.ctypes.data for array in arrays], *values]
        arguments = (ctypes.c_int64 * len(words))(*words)
        start = perf_counter()
        if status := self._function(arguments):
            raise failure(status)
        return perf_counter() - start


def failure(status: int) -> Error:
    return (
        BoundsError(line=-status)
        if status < 0
        else Error([OUT_OF_MEMORY, OUT_OF_RANGE][status - 1])
    )


def load_object(code: bytes) -> Loaded:
    """The code stays loaded for as long as the result is referenced."""
    return Loaded(Bundle.decode(code))
