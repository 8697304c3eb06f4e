"""Compiles a loop over one operation, so that it can be tried without the rest of the compiler."""

import ctypes

import llvmlite.binding as llvm
import numpy as np

from autotune.compiler.llvm.builder import I64, POINTER, Builder, Type, Value, const
from autotune.compiler.llvm.operators import operate
from autotune.compiler.target import host_cpu, target_cpu, target_machine
from autotune.runtime.linker import Library
from space.ir.expr import Const, Load, Op
from space.ir.types import TYPES

# Every x86 machine can run the first x86-64, which has no FMA.
RUNNABLE_CPUS = [host_cpu(), *([target_cpu("x86-64")] if host_cpu().x86 else [])]
ARM = target_cpu("neoverse-n1")


def operation(name, result, *operands):
    """An operand is a Const, or the type of an array."""
    args = [arg if isinstance(arg, Const) else Load("input", (), arg) for arg in operands]
    return Op(name, tuple(args), result)


def optimised_module(op, lanes, cpu, machine):
    """`run(steps, output, *inputs)`, where a step is one vector."""
    declarations = {}
    b = Builder(declarations)
    parameters = [Value(I64, "%steps"), Value(POINTER, "%output")]

    def locate(array, dtype):
        stored = Type(TYPES[dtype].stored, lanes)
        return stored, b.pure(POINTER, f"getelementptr {stored.element}, {array}, {start}")

    def read(arg):
        if isinstance(arg, Const):
            return const(Type(TYPES[arg.type].llvm, lanes), arg.value)
        parameters.append(Value(POINTER, f"%input{len(parameters)}"))
        stored, address = locate(parameters[-1], arg.type)
        value = b.effect(stored, f"load {stored}, {address}, align 1")
        return b.convert("trunc", value, TYPES[arg.type].llvm)

    with b.loop(const(I64, 0), parameters[0]) as step:
        start = b.binary("mul", step, lanes)
        result = operate(b, cpu, op, [read(arg) for arg in op.args])
        assert result.type == Type(TYPES[op.type].llvm, lanes)
        stored, address = locate(parameters[1], op.type)
        b.do(f"store {b.convert('zext', result, stored.element)}, {address}, align 1")
    b.do("ret void")

    function = f"define void @run({', '.join(map(str, parameters))}) {{\n{b.body()}\n}}"
    module = llvm.parse_assembly("\n".join([function, *declarations.values()]))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = options.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def assembly(op, lanes, cpu):
    machine = target_machine(cpu)
    return machine.emit_assembly(optimised_module(op, lanes, cpu, machine))


def compile_operation(op, lanes, cpu):
    """A function from flat arrays, one for each operand that is not a Const, to an array.

    The IR that is written for another architecture is compiled for this one.
    """
    machine = target_machine(cpu if cpu.x86 == host_cpu().x86 else host_cpu())
    code = machine.emit_object(optimised_module(op, lanes, cpu, machine))
    library = Library(bytes(code), ["run"], {})

    def run(*inputs):
        count = len(inputs[0])
        padded = [np.pad(array, (0, -count % lanes)) for array in inputs]
        output = np.empty(len(padded[0]), op.type)
        pointers = [array.ctypes.data for array in (output, *padded)]
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(pointers))
        signature(library.addresses["run"])(len(output) // lanes, *pointers)
        return output[:count]

    return run
