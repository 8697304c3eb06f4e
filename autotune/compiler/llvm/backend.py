"""LLVM's part: its optimizer, and its code generator."""

import llvmlite.binding as llvm

from autotune.compiler.target import target_machine
from space.cpu import Cpu


def optimize(text: str, cpu: Cpu, scalar_loops: bool) -> llvm.ModuleRef:
    """All of O2, with its vectorizer, only if the schedule has left it `scalar_loops`.

    Vector code arrives unrolled and with its common values shared. It needs only to have its
    tiles put in registers, which takes a quarter of the time of O2 and runs as fast.
    """
    machine = target_machine(cpu)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = True
    builder = llvm.create_pass_builder(machine, options)
    if scalar_loops or cpu.gpu:
        manager = builder.getModulePassManager()
    else:
        manager = llvm.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_instruction_combine_pass()
        manager.add_simplify_cfg_pass()
    manager.run(module, builder)
    # llvmlite never frees a pass manager, which costs 90 KB a compile.
    llvm.newpassmanagers.NewPassManager._dispose(manager)
    manager.detach()
    return module


def object_code(module: llvm.ModuleRef, cpu: Cpu) -> bytes:
    return bytes(target_machine(cpu).emit_object(module))


def assembly(module: llvm.ModuleRef, cpu: Cpu) -> str:
    """With LLVM's comments, which mark loops and spills."""
    machine = target_machine(cpu)
    machine.set_asm_verbosity(True)
    return str(machine.emit_assembly(module))
