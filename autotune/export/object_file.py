"""Links a kernel, its C function and the thread pool into one object file."""

from hashlib import sha256

import llvmlite.binding as llvm

from autotune.compiler.llvm.backend import link, object_code, parse
from autotune.explain.subject import Subject
from autotune.export.cpu_check import cpu_check_source
from autotune.export.wrapper import wrapper_source
from autotune.runtime.jit import KERNEL
from autotune.runtime.pool import FORGET_WORKERS, PARALLEL_FOR, pool_source
from space.cpu import Cpu
from space.errors import InputError

# XSAVE only allows the check its XGETBV, which it runs after asking whether there is one.
ANY_X86 = '"target-cpu"="x86-64" "target-features"="+sse2,+xsave"'
ANY_ARM = '"target-cpu"="generic" "target-features"="+neon"'


def object_file(name: str, subject: Subject) -> bytes:
    """`name` is its only strong symbol, so any number of exports link into one program."""
    cpu, program = subject.cpu, subject.workload.program
    if "linux" not in cpu.triple:
        raise InputError(f"Exports are for CPUs under Linux, not for {cpu.triple}.")
    kernel = subject.listings.text("llvm_optimized")
    threaded, pool = f"@{PARALLEL_FOR}" in kernel, pool_source(cpu)
    sources = [wrapper_source(name, program, threaded) + cpu_check_source(cpu)]
    sources += [pool] if threaded else []

    module = parse(_for_any_cpu(sources[0], cpu), cpu)
    for text in [kernel, *[_for_any_cpu(source, cpu) for source in sources[1:]]]:
        link(module, text, cpu)
    module.get_function(KERNEL).linkage = "internal"
    if threaded:
        _share_pool(module, sha256(pool.encode()).hexdigest()[:8])
    module.verify()
    return object_code(module, cpu)


def _for_any_cpu(source: str, cpu: Cpu) -> str:
    """The check runs on every processor, and a program's one pool may come from any export."""
    return source.replace(" nounwind ", f" nounwind {ANY_X86 if cpu.x86 else ANY_ARM} ")


def _share_pool(module: llvm.ModuleRef, version: str) -> None:
    """Let the linker keep one pool. With one each, exports' spinning workers would compete."""
    for name in (PARALLEL_FOR, FORGET_WORKERS):
        function = module.get_function(name)
        function.name, function.linkage, function.visibility = (
            f"{name}_{version}",
            "weak_odr",
            "hidden",
        )
