"""LLVM's part: its parser, its optimizer and its code generator.

LLVM ends the process on much that other libraries would report, so all IR enters through `parse`.
"""

import atexit
import mmap
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

from autotune.compiler.target import target_machine
from autotune.system.forks import hold_during_forks
from space.cpu import Cpu
from space.errors import Error

LEAST_MEMORY = 32 << 20  # bytes that LLVM may need for any job
MEMORY_PER_BYTE = 128  # and for each byte of its input

# llvmlite holds one lock during every call. A fork must not copy it while another thread has it.
_lock = llvm.ffi.lib._lock._lock
hold_during_forks(_lock)
_last_threads: list[int] = []  # at exit, the one thread that may still call LLVM


@atexit.register
def _wait_for_llvm() -> None:
    with _lock:
        _last_threads.append(threading.get_ident())


@contextmanager
def in_llvm() -> Iterator[None]:
    """For long calls. A daemon thread must not be in one while the exit destroys LLVM's globals."""
    with _lock:
        if _last_threads and threading.get_ident() not in _last_threads:
            raise SystemExit  # which ends a thread in silence
        yield


def require_memory(input_bytes: int) -> None:
    """LLVM aborts when an allocation fails, so first ask for more than it will, and touch none."""
    try:
        mmap.mmap(-1, LEAST_MEMORY + MEMORY_PER_BYTE * input_bytes).close()
    except OSError:
        raise Error("There is no memory to compile or load the kernel.") from None


@in_llvm()
def parse(text: str, cpu: Cpu) -> llvm.ModuleRef:
    """A verified module, in a context of its own, so that its constants are freed with it."""
    require_memory(len(text))
    return _verified(anchored(llvm.parse_assembly(text, llvm.create_context())), cpu)


@in_llvm()
def link(module: llvm.ModuleRef, text: str, cpu: Cpu) -> None:
    """Add more IR to a module."""
    module.link_in(_verified(anchored(llvm.parse_assembly(text, module._context)), cpu))


def anchored(module: llvm.ModuleRef) -> llvm.ModuleRef:
    """Make its context outlive it even in a cycle of garbage, or it would be freed twice."""
    weakref.finalize(module, lambda context: None, module._context)
    return module


def _verified(module: llvm.ModuleRef, cpu: Cpu) -> llvm.ModuleRef:
    module.triple, module.data_layout = cpu.triple, str(target_machine(cpu).target_data)
    module.verify()
    return module


@in_llvm()
def optimize(text: str, cpu: Cpu, scalar_loops: bool) -> llvm.ModuleRef:
    """All of O2, with its vectorizer, only if the schedule has left it `scalar_loops`.

    Vector code arrives unrolled and with its common values shared. It needs only to have its
    tiles put in registers, which takes a quarter of the time of O2 and runs as fast.
    """
    machine, module = target_machine(cpu), parse(text, cpu)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = True
    builder = llvm.create_pass_builder(machine, options)
    if scalar_loops or cpu.gpu:
        manager = builder.getModulePassManager()
    else:
        manager = llvm.create_new_module_pass_manager()
        manager.add_always_inliner_pass()
        manager.add_sroa_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
    manager.run(module, builder)
    # llvmlite never frees a pass manager, which costs 90 KB a compile.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return module


@in_llvm()
def object_code(module: llvm.ModuleRef, cpu: Cpu) -> bytes:
    return bytes(target_machine(cpu).emit_object(module))


@in_llvm()
def assembly(module: llvm.ModuleRef, cpu: Cpu) -> str:
    """With LLVM's comments, which mark loops and spills."""
    machine = target_machine(cpu)
    machine.set_asm_verbosity(True)
    return str(machine.emit_assembly(module))
