"""LLVM's part: its optimizer, and its code generator."""

import llvmlite.binding as llvm

from autotune.compiler.target import target_machine
from space.cpu import Cpu


def optimize(text: str, cpu: Cpu, scalar_loops: bool) -> llvm.ModuleRef:
    """LLVM vectorizes and unrolls only if the schedule has left it `scalar_loops`."""
    machine = target_machine(cpu)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = scalar_loops
    options.loop_unrolling = options.slp_vectorization = scalar_loops
    builder = llvm.create_pass_builder(machine, options)
    manager = builder.getModulePassManager()
    manager.run(module, builder)
    # llvmlite never frees a pass manager, which costs 90 KB a compile.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return module


def object_code(module: llvm.ModuleRef, cpu: Cpu) -> bytes:
    return bytes(target_machine(cpu).emit_object(module))


def assembly(module: llvm.ModuleRef, cpu: Cpu) -> str:
    return str(target_machine(cpu).emit_assembly(module))
