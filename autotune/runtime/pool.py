"""Loads the process's one thread pool, pool.ll, when a kernel first needs it."""

import ctypes
import os
from functools import cache
from importlib.resources import files

from autotune.compiler.target import host_cpu
from autotune.runtime.linker import Library, assemble

PARALLEL_FOR = "autotune_parallel_for"
FORGET_WORKERS = "autotune_forget_workers"


def pool_source(x86: bool) -> str:
    """pool.ll, with the instruction that tells this architecture that a thread is spinning."""
    hint = "@llvm.x86.sse2.pause()" if x86 else "@llvm.aarch64.hint(i32 1)"
    return files("autotune.runtime").joinpath("pool.ll").read_text().replace("@SPIN_HINT()", hint)


@cache
def parallel_for_address() -> int:
    library = Library(assemble(pool_source(host_cpu().x86)), [PARALLEL_FOR, FORGET_WORKERS], {})
    # Workers never end, so their code must outlive even this module: leak a reference.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library.addresses[FORGET_WORKERS]))
    return library.addresses[PARALLEL_FOR]
