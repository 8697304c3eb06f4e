"""The function that C calls: it checks the processor and the pointers, and runs the kernel."""

from itertools import combinations

from autotune.export.signature import Status, by_value
from autotune.runtime.jit import KERNEL
from autotune.runtime.pool import FORGET_WORKERS
from space.ir.program import Program
from space.ir.types import TYPES

# CPUID takes tens of microseconds in a virtual machine, so only the first call asks. Threads that
# come first together all ask, which does no harm.
TEMPLATE = """
@cpu.checked = internal global i32 0

declare i32 @{kernel}(ptr)
declare void @{forget_workers}()
declare i32 @pthread_atfork(ptr, ptr, ptr)

define i32 @{name}({parameters}) nounwind {{
entry:
  {pack}
  %checked = load atomic i32, ptr @cpu.checked acquire, align 4
  %first = icmp eq i32 %checked, 0
  br i1 %first, label %check_cpu, label %check_pointers
check_cpu:
  %suffices = call i1 @cpu.suffices()
  br i1 %suffices, label %prepare, label %unsupported
prepare:
  {prepare}
  store atomic i32 1, ptr @cpu.checked release, align 4
  br label %check_pointers
check_pointers:
  {check_pointers}
  %status = call i32 @{kernel}(ptr %arguments)
  %outside = icmp slt i32 %status, 0
  %result = select i1 %outside, i32 {bad_index}, i32 %status
  ret i32 %result
unsupported:
  ret i32 {unsupported}
overlap:
  ret i32 {overlap}
}}
"""
AFTER_FORK = f"call i32 @pthread_atfork(ptr null, ptr null, ptr @{FORGET_WORKERS})"


def wrapper_source(name: str, program: Program, forks_pool: bool) -> str:
    """`forks_pool` says whether there is a pool, and a fork that it would have to survive."""
    types = [_passed_as(program, argument) for argument in program.arguments]
    return wrapper_of(name, KERNEL, types, _pack(program), _check_pointers(program), forks_pool)


def wrapper_of(
    name: str, callee: str, types: list[str], pack: list[str], checks: list[str], forks_pool: bool
) -> str:
    """`pack` puts the parameters, %a0 and so on, in the table %arguments that the callee takes."""
    parameters = [f"{type} %a{n}" for n, type in enumerate(types)]
    return TEMPLATE.format(
        name=name,
        kernel=callee,
        forget_workers=FORGET_WORKERS,
        parameters=", ".join(parameters),
        pack="\n".join(pack),
        prepare=AFTER_FORK if forks_pool else "",
        check_pointers="\n".join(checks),
        unsupported=Status.UNSUPPORTED_CPU.value,
        bad_index=Status.BAD_INDEX.value,
        overlap=Status.OVERLAP.value,
    )


def _passed_as(program: Program, argument: str) -> str:
    type = program.tensors[argument].type
    return TYPES[type].stored if by_value(program, argument) else "ptr"


def _pack(program: Program) -> list[str]:
    """The kernel takes a table with the address of each argument."""
    lines = [f"%arguments = alloca [{len(program.arguments)} x ptr]"]
    for n, argument in enumerate(program.arguments):
        address = f"%a{n}"
        if by_value(program, argument):
            type, address = _passed_as(program, argument), f"%scalar{n}"
            lines += [f"{address} = alloca {type}", f"store {type} %a{n}, ptr {address}"]
        lines += [
            f"%slot{n} = getelementptr ptr, ptr %arguments, i64 {n}",
            f"store ptr {address}, ptr %slot{n}",
        ]
    return lines


def _check_pointers(program: Program) -> list[str]:
    """The kernel assumes that what it writes lies apart from every other argument."""
    arrays = {
        n: tensor
        for n, tensor in enumerate(program.tensors[name] for name in program.arguments)
        if tensor.bytes and not by_value(program, tensor.name)
    }
    lines = [f"%end{n} = getelementptr i8, ptr %a{n}, i64 {t.bytes}" for n, t in arrays.items()]
    for m, n in combinations(arrays, 2):
        if arrays[m].name in program.outputs or arrays[n].name in program.outputs:
            lines += [
                f"%before{m}.{n} = icmp ule ptr %end{m}, %a{n}",
                f"%after{m}.{n} = icmp ule ptr %end{n}, %a{m}",
                f"%apart{m}.{n} = or i1 %before{m}.{n}, %after{m}.{n}",
                f"br i1 %apart{m}.{n}, label %passed{m}.{n}, label %overlap",
                f"passed{m}.{n}:",
            ]
    return lines
