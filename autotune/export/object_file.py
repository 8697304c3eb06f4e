"""Links a kernel, its C function and the thread pool into one object file."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256

from autotune.compiler.llvm.backend import link, object_code, parse
from autotune.explain.subject import Subject
from autotune.export.constants import CALL, FILL, PreparedBlock
from autotune.export.cpu_check import cpu_check_source
from autotune.export.wrapper import wrapper_source
from autotune.runtime.gemm import GEMM, NO_GEMM
from autotune.runtime.jit import KERNEL
from autotune.runtime.pool import PARALLEL_FOR, POOL_FUNCTIONS, pool_source
from autotune.system.abi import abi_of
from space.cpu import Cpu

# XSAVE only allows the check its XGETBV, which it runs after asking whether there is one.
ANY_X86 = '"target-cpu"="x86-64" "target-features"="+sse2,+xsave"'
ANY_ARM = '"target-cpu"="generic" "target-features"="+neon"'


def object_file(name: str, subject: Subject) -> bytes:
    """Its only strong symbols start with `name`, so any number of exports link into one program."""
    if subject.workload.program.constants:
        block = PreparedBlock(subject)
        call = partial(wrapper_source, name, block.calling, callee=CALL)
        fill = partial(wrapper_source, f"{name}_prepare", block.preparing, callee=FILL)
        modules = block.modules()
        return linked(call, list(modules.values()), list(modules), subject.cpu, [fill])
    wrapper = partial(wrapper_source, name, subject.workload.program)
    return linked(wrapper, [subject.listings.text("llvm_optimized")], [KERNEL], subject.cpu)


def linked(
    wrapper: Callable[[bool], str],
    modules: Sequence[str],
    inner: Sequence[str],
    cpu: Cpu,
    more: Sequence[Callable[[bool], str]] = (),
) -> bytes:
    """`wrapper` is told whether a pool has to survive forks. So are any `more` of its kind.

    The `inner` functions are hidden.
    """
    abi = abi_of(cpu.triple)
    cpu = replace(cpu, triple=cpu.triple.removesuffix(abi.triple_suffix))
    threaded = any(f"@{PARALLEL_FOR}" in text for text in modules)
    wrappers = [each(threaded and abi.forks) + cpu_check_source(cpu) for each in (wrapper, *more)]
    sources = [*[_for_any_cpu(each, cpu) for each in wrappers], *modules]
    if any(f"@{GEMM}" in text for text in modules):  # C has no BLAS, so the part's own code runs
        sources, inner = [*sources, NO_GEMM], [*inner, GEMM]
    if threaded:
        sources = _with_shared_pool(sources, cpu)

    module = parse(sources[0], cpu)
    for source in sources[1:]:
        link(module, source, cpu)
    for function in inner:
        module.get_function(function).linkage = "internal"
    return object_code(module, cpu)


def _for_any_cpu(source: str, cpu: Cpu) -> str:
    """The check runs on every processor, and a program's one pool may come from any export."""
    return source.replace(" nounwind ", f" nounwind {ANY_X86 if cpu.x86 else ANY_ARM} ")


def _with_shared_pool(sources: list[str], cpu: Cpu) -> list[str]:
    """Let the linker keep one pool. With one each, exports' spinning workers would compete."""
    pool, names = _for_any_cpu(pool_source(cpu), cpu), "|".join(POOL_FUNCTIONS)
    version = sha256(pool.encode()).hexdigest()[:8]
    weak = r"define weak_odr hidden \1"
    if abi_of(cpu.triple).comdats:
        weak = rf"$\2 = comdat any\n{weak} comdat"
    pool = re.sub(rf"define (void @({names})\(.*) (?={{)", f"{weak} ", pool)
    return [re.sub(rf"(?<=[@$])({names})\b", rf"\1_{version}", text) for text in [*sources, pool]]
