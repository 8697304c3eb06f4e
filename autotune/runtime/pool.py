"""Loads the process's one thread pool, pool.ll, when a kernel first needs it."""

import ctypes
from functools import cache
from importlib.resources import files

from autotune.compiler.target import host_cpu
from autotune.runtime.cpython import keep_forever
from autotune.runtime.linker import Library, assemble
from autotune.system.abi import abi_of
from autotune.system.host import HOST
from space.cpu import Cpu

PARALLEL_FOR = "autotune_parallel_for"
WATCHED_FOR = "autotune_watched_for"
FORGET_WORKERS = "autotune_forget_workers"
POOL_FUNCTIONS = (PARALLEL_FOR, WATCHED_FOR, FORGET_WORKERS)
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


def parallel_for_address() -> int:
    return pool_addresses()[PARALLEL_FOR]


@cache
def pool_addresses() -> dict[str, int]:
    library = Library(assemble(pool_source(host_cpu())), POOL_FUNCTIONS, {})
    keep_forever(library)  # workers never end
    HOST.at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library.addresses[FORGET_WORKERS]))
    return library.addresses
