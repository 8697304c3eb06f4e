"""Puts object files into this process, the runtime's own hand-written IR among them."""

import weakref
from collections.abc import Mapping, Sequence

import llvmlite.binding as llvm

from autotune.compiler.target import host_cpu, target_machine
from autotune.runtime import code_cache
from space.errors import Error


class Library:
    """A linked object file. It sees libc, libm and Python, and is unloaded when dropped."""

    def __init__(self, code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        # JITLink maps code and constants in one block. The default linker maps them apart, and ends
        # the process if a large array has come between them.
        jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        try:
            tracker = builder.link(jit, "autotune")
        except RuntimeError as error:
            raise Error(f"Compiled code could not be loaded: {error}") from None
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        # The collector would close these two in any order. At exit, threads may still run the code.
        weakref.finalize(self, _unload, tracker, jit).atexit = False


def assemble(source: str) -> bytes:
    """An object file for this machine from LLVM IR, through the code cache."""
    cpu = host_cpu()
    key = repr((llvm.llvm_version_info, cpu.triple, cpu.name, sorted(cpu.features), source))
    code = code_cache.read(key)
    if code is None:
        module = llvm.parse_assembly(source)
        module.triple = cpu.triple
        module.verify()
        code = bytes(target_machine(cpu).emit_object(module))
        code_cache.write(key, code)
    return code


def _unload(tracker: llvm.ResourceTracker, jit: llvm.LLJIT) -> None:
    tracker.close()
    jit.close()
