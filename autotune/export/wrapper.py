"""The function that C calls: it checks the processor and the arguments, and runs the kernel."""

from itertools import combinations

from autotune.compiler.llvm.builder import I32, I64, POINTER, Builder, Value, const
from autotune.compiler.llvm.scope import Scope
from autotune.export.signature import Status, by_value
from autotune.runtime.jit import KERNEL
from autotune.runtime.pool import FORGET_WORKERS
from space.ir.program import Program
from space.ir.types import TYPES, size_of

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
  br i1 %first, label %check_cpu, label %check_arguments
check_cpu:
  %suffices = call i1 @cpu.suffices()
  br i1 %suffices, label %prepare, label %unsupported
prepare:
  {prepare}
  store atomic i32 1, ptr @cpu.checked release, align 4
  br label %check_arguments
check_arguments:
  %fault = call i32 @arguments.check({parameters})
  %sound = icmp eq i32 %fault, 0
  br i1 %sound, label %run, label %refused
run:
  %status = call i32 @{kernel}(ptr %arguments)
  %outside = icmp slt i32 %status, 0
  %result = select i1 %outside, i32 {bad_index}, i32 %status
  ret i32 %result
unsupported:
  ret i32 {unsupported}
refused:
  ret i32 %fault
}}

{declarations}

define internal i32 @arguments.check({parameters}) nounwind {{
{checks}
  ret i32 0
}}
"""
AFTER_FORK = f"call i32 @pthread_atfork(ptr null, ptr null, ptr @{FORGET_WORKERS})"


def wrapper_source(name: str, program: Program, forks_pool: bool, callee: str = KERNEL) -> str:
    """`forks_pool` says whether there is a pool, and a fork that it would have to survive."""
    types = [_passed_as(program, argument) for argument in program.arguments]
    types += ["i64"] * len(program.sizes)
    checks = Builder({})
    _check_arguments(checks, program)
    return wrapper_of(name, callee, types, _pack(program), checks, forks_pool)


def wrapper_of(
    name: str, callee: str, types: list[str], pack: list[str], checks: Builder, forks_pool: bool
) -> str:
    """`pack` puts the parameters, %a0 and so on, in the table %arguments that the callee takes.

    `checks` has code that returns a status for parameters that are not fit for it.
    """
    parameters = [f"{type} %a{n}" for n, type in enumerate(types)]
    return TEMPLATE.format(
        name=name,
        kernel=callee,
        forget_workers=FORGET_WORKERS,
        parameters=", ".join(parameters),
        pack="\n".join(pack),
        prepare=AFTER_FORK if forks_pool else "",
        declarations="\n".join(checks.declarations.values()),
        checks=checks.body(),
        unsupported=Status.UNSUPPORTED_CPU.value,
        bad_index=Status.BAD_INDEX.value,
    )


def _passed_as(program: Program, argument: str) -> str:
    type = program.tensors[argument].type
    return TYPES[type].stored if by_value(program, argument) else "ptr"


def _pack(program: Program) -> list[str]:
    """The kernel takes a table with the address of each argument, and then each run-time size."""
    count = len(program.arguments)
    lines = [f"%arguments = alloca [{count + len(program.sizes)} x ptr]"]
    for n, argument in enumerate(program.arguments):
        address = f"%a{n}"
        if by_value(program, argument):
            type, address = _passed_as(program, argument), f"%scalar{n}"
            lines += [f"{address} = alloca {type}", f"store {type} %a{n}, ptr {address}"]
        lines += [
            f"%slot{n} = getelementptr ptr, ptr %arguments, i64 {n}",
            f"store ptr {address}, ptr %slot{n}",
        ]
    for n in range(count, count + len(program.sizes)):
        lines += [
            f"%slot{n} = getelementptr ptr, ptr %arguments, i64 {n}",
            f"store i64 %a{n}, ptr %slot{n}",
        ]
    return lines


def _check_arguments(b: Builder, program: Program) -> None:
    """The sizes come first, since the arrays' ends follow from them.

    The kernel assumes that what it writes lies apart from every other argument.
    """
    numbered = enumerate(program.sizes, len(program.arguments))
    at = Scope(b, known={size: Value(I64, f"%a{n}") for n, size in numbered})
    bad_size, overlap = const(I32, Status.BAD_SIZES), const(I32, Status.OVERLAP)
    for size, value in zip(program.sizes, at.known.values(), strict=True):
        b.return_if(b.compare("slt", value, size.low), bad_size)
        b.return_if(b.compare("sgt", value, size.high), bad_size)
    for condition in program.requires:
        b.return_if(b.compare("slt", at.index(condition), 0), bad_size)

    spans = {}
    for n, tensor in enumerate(program.tensors[name] for name in program.arguments):
        if not by_value(program, tensor.name):
            length = const(I64, size_of(tensor.type))
            for dim in tensor.dims:
                length = b.binary("mul", length, at.index(dim))
            start = b.convert("ptrtoint", Value(POINTER, f"%a{n}"), "i64")
            spans[tensor.name] = start, b.binary("add", start, length)
    for one, other in combinations(spans, 2):
        if one in program.outputs or other in program.outputs:
            (start, end), (other_start, other_end) = spans[one], spans[other]
            shared = b.intrinsic("umax", start, other_start), b.intrinsic("umin", end, other_end)
            b.return_if(b.compare("ult", *shared), overlap)
