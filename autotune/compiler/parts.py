"""Compiles a schedule in parts: a module for each distinct part, and a driver that calls them.

The driver exports what any kernel does. The tensors that pass between parts lie in one block from
`malloc`, and one that is no longer read leaves its place to the next.
"""

from collections.abc import Sequence

import llvmlite.binding as llvm

from autotune.compiler.llvm.backend import in_llvm, link, parse
from autotune.compiler.llvm.builder import I32, I64, POINTER, Builder, Value, const
from autotune.compiler.llvm.module import ATTRIBUTES, check_sizes, field_of
from autotune.compiler.llvm.scope import Scope
from space.analysis.gemm import find_gemm
from space.cpu import CACHE_LINE, Cpu
from space.ir.index import Index
from space.ir.loops import Function
from space.ir.parts import Slicer
from space.ir.program import Workload
from space.lower.scratch import shared_scratch
from space.schedule.parts import Part

KERNEL = "autotune_kernel"
GEMM = "autotune_gemm"  # see runtime/gemm.ll


@in_llvm()
def linked_parts(
    workload: Workload,
    parts: Sequence[Part],
    modules: Sequence[llvm.ModuleRef],
    prepared: Sequence[int],
    cpu: Cpu,
) -> llvm.ModuleRef:
    """`modules` has each part's optimized code, and `prepared` its number of prepared buffers."""
    whole = parse(driver_source(workload, parts, prepared), cpu)
    for number, (part, module) in enumerate(zip(parts, modules, strict=True)):
        if part.like is None:
            link(whole, str(module).replace(f"@{KERNEL}(", f"@part{number}("), cpu)
            whole.get_function(f"part{number}").linkage = "internal"
    return whole


def driver_source(workload: Workload, parts: Sequence[Part], prepared: Sequence[int]) -> str:
    declarations: dict[str, str] = {}
    count, arguments = len(workload.program.arguments) + sum(prepared), Value(POINTER, "%arguments")
    b = Builder(declarations)
    sizes = {
        size: b.effect(I64, f"load i64, {field_of(b, arguments, count + n)}")
        for n, size in enumerate(workload.parameters)
    }
    at, (offsets, total) = Scope(b, known=dict(sizes.items())), shared_scratch(workload, parts)
    limits = Function(
        (), (), 1, 0, parameters=workload.parameters, requires=workload.program.requires
    )
    check_sizes(at, limits, total)
    block = b.effect(POINTER, b.declare("malloc", POINTER, [at.index(total + CACHE_LINE)]))
    b.return_if(b.compare("eq", block, Value(POINTER, "null")), const(I32, 1))
    skip = b.binary("sub", const(I64, 0), b.convert("ptrtoint", block, "i64"))
    scratch = b.pure(POINTER, f"getelementptr i8, {block}, {b.binary('and', skip, CACHE_LINE - 1)}")
    status = b.effect(I32, f"call i32 @parts({arguments}, {scratch})")
    b.do(b.declare("free", "void", [block]))
    b.do(f"ret {status}")
    return "\n\n".join(
        [
            f"define i32 @{KERNEL}({arguments}) {ATTRIBUTES} {{\n{b.body()}\n}}",
            _calls(workload, parts, prepared, offsets, declarations),
            *declarations.values(),
        ]
    )


def _calls(
    workload: Workload,
    parts: Sequence[Part],
    prepared: Sequence[int],
    offsets: dict[str, Index],
    declarations: dict[str, str],
) -> str:
    """The function that runs the parts in turn, until one fails."""
    b, arguments, scratch = (
        Builder(declarations),
        Value(POINTER, "%arguments"),
        Value(POINTER, "%scratch"),
    )
    buffers = [(number, n) for number, count in enumerate(prepared) for n in range(count)]
    words = [*workload.program.arguments, *buffers, *workload.parameters]
    places = {word: n for n, word in enumerate(words)}
    widest = max([len(p.workload.program.arguments + p.workload.parameters) for p in parts])
    passed, slicer = b.alloca(8 * max(1, widest + max(prepared)), 8), Slicer(workload)
    for number, part in enumerate(parts):
        # Read again for each part, since values that live across every call slow LLVM down.
        sizes = {
            size: b.effect(I64, f"load i64, {field_of(b, arguments, places[size])}")
            for size in workload.parameters
        }
        at, pointers = Scope(b, known=dict(sizes.items())), {}
        for name in part.workload.program.arguments:
            if name in places:
                pointers[name] = b.effect(
                    POINTER, f"load ptr, {field_of(b, arguments, places[name])}"
                )
            else:
                pointers[name] = b.effect(
                    POINTER, f"getelementptr i8, {scratch}, {at.index(offsets[name])}"
                )
        for name, layer in slicer.layers(part.span).items():
            offset = workload.offset_of(name, layer)
            pointers[name] = b.effect(POINTER, f"getelementptr i8, {pointers[name]}, i64 {offset}")
        own = [
            b.effect(POINTER, f"load ptr, {field_of(b, arguments, places[number, n])}")
            for n in range(prepared[number])
        ]
        for n, value in enumerate(
            [*pointers.values(), *own, *map(sizes.get, part.workload.parameters)]
        ):
            b.do(f"store {value}, {field_of(b, passed, n)}")
        call = b.declare(f"part{number if part.like is None else part.like}", I32, [passed])
        if part.library:
            status = _through_library(b, part.workload, pointers, call)
        else:
            status = b.effect(I32, call)
        b.return_if(b.compare("ne", status, 0), status)
    b.do("ret i32 0")
    head = f"define internal i32 @parts({arguments}, {scratch}) noinline {ATTRIBUTES}"
    return f"{head} {{\n{b.body()}\n}}"


def _through_library(b: Builder, part: Workload, pointers: dict[str, Value], call: str) -> Value:
    """The part's own code runs if there is no BLAS to call."""
    gemm = find_gemm(part)
    assert gemm, "the schedule has been read"
    numbers = [
        gemm.type == "float64",
        part.threads,
        gemm.left.is_transposed,
        gemm.right.is_transposed,
    ]
    given = [const(I64, n) for n in (*numbers, gemm.rows, gemm.columns, gemm.depth)]
    for matrix in (gemm.left, gemm.right, gemm.result):
        given += [pointers[matrix.tensor], const(I64, matrix.pitch)]
    is_done = b.compare("ne", b.effect(I32, b.declare(GEMM, I32, given)), 0)
    status = b.branch(is_done, lambda: const(I32, 0), lambda: b.effect(I32, call))
    assert status
    return status
