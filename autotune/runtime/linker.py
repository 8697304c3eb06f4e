"""Puts object files into this process, the runtime's own hand-written IR among them."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

import llvmlite.binding as llvm

from autotune.compiler.llvm.backend import in_llvm, object_code, parse, require_memory
from autotune.compiler.target import host_cpu, target_machine
from autotune.runtime import code_cache
from autotune.runtime.symbols import undefined_symbols
from autotune.system.abi import abi_of
from autotune.system.host import HOST
from space.cpu import Cpu
from space.errors import Error


class Library:
    """A linked object file. It sees the C library and Python, and is unloaded when dropped."""

    @in_llvm()
    def __init__(self, code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> None:
        cpu = host_cpu()
        builder = llvm.JITLibraryBuilder().add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        for name in undefined_symbols(code, cpu):
            builder.import_symbol(name, imports.get(name) or _address(name))
        require_memory(len(code))
        if not HOST.allows_new_code():  # JITLink would find that out too, and abort
            raise Error(
                "Compiled code could not be loaded: this process may not make memory executable. "
                "Allow that, as with SELinux's execmem or systemd's MemoryDenyWriteExecute=no."
            )
        try:
            jit = llvm.create_lljit_compiler(
                target_machine(cpu), use_jit_link=abi_of(cpu.triple).jit_link, suppress_errors=True
            )
            tracker = builder.link(jit, "autotune")
        except RuntimeError as error:
            raise Error(f"Compiled code could not be loaded: {error}") from None
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        # The collector would close these two in any order. At exit, threads may still run the code.
        weakref.finalize(self, _unload, tracker, jit).atexit = False


def assemble(source: str, cpu: Cpu | None = None) -> bytes:
    """An object file from LLVM IR, through the code cache. It is for this machine by default."""
    cpu = cpu or host_cpu()
    recipe = llvm.llvm_version_info, abi_of(cpu.triple), source
    return code_cache.cached(recipe, cpu, lambda: object_code(parse(source, cpu), cpu))


@cache
def _address(name: str) -> int:
    for library in HOST.libraries():
        with suppress(AttributeError):
            return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    raise Error(f"Compiled code could not be loaded: this system has no function {name}.")


def _unload(tracker: llvm.ResourceTracker, jit: llvm.LLJIT) -> None:
    tracker.close()
    jit.close()
