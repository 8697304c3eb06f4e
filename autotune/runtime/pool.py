"""Loads the process's one thread pool, pool.ll, when a kernel first needs it."""

import ctypes
from functools import cache
from importlib.resources import files

from autotune.compiler.target import host_cpu
from autotune.runtime.linker import Library, assemble
from autotune.system.abi import abi_of
from autotune.system.host import HOST
from space.cpu import Cpu

PARALLEL_FOR = "autotune_parallel_for"
FORGET_WORKERS = "autotune_forget_workers"
# The instruction that tells a core that its thread is spinning.
SPIN_HINTS = {
    "x86_64": "@llvm.x86.sse2.pause()",
    **dict.fromkeys(("aarch64", "arm64"), "@llvm.aarch64.hint(i32 1)"),
}


def pool_source(cpu: Cpu) -> str:
    """pool.ll, made whole for one architecture and one system."""
    hint = SPIN_HINTS.get(cpu.triple.partition("-")[0], "@llvm.donothing()")
    pool = files("autotune.runtime").joinpath("pool.ll").read_text("utf-8")
    return pool.replace("@SPIN_HINT()", hint) + abi_of(cpu.triple).threads


@cache
def parallel_for_address() -> int:
    library = Library(assemble(pool_source(host_cpu())), [PARALLEL_FOR, FORGET_WORKERS], {})
    # Workers never end, so their code must outlive even this module: leak a reference.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    HOST.at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library.addresses[FORGET_WORKERS]))
    return library.addresses[PARALLEL_FOR]
