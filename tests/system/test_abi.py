"""Code for macOS and for Windows is made and linked on any system."""

import struct
from dataclasses import replace

import llvmlite.binding as llvm
import pytest

from autotune.compiler.compile import compile_object, listing
from autotune.compiler.target import target_cpu, target_machine
from autotune.explain.assembly import read_assembly
from autotune.explain.subject import Subject
from autotune.export.object_file import object_file
from autotune.measure import repeat
from autotune.runtime import linker
from autotune.runtime.entry.table import ENTRY, NUMPY_API, OBJECTS, entry_code
from autotune.runtime.jit import KERNEL
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.runtime.linker import assemble
from autotune.runtime.pool import PARALLEL_FOR, pool_source
from autotune.runtime.symbols import MACH_O, undefined_symbols
from space.cpu import Cpu
from space.ir.expr import BINARY_MATH, MATH
from space.rules.spaces import default_schedule
from tests.kernels import ROOT, formula

M1 = Cpu(
    "arm64-apple-darwin23.6.0",
    "apple-m1",
    frozenset({"neon", "dotprod"}),
    1 << 17,
    3 << 20,
    12 << 20,
)
# Without SSE4.1, even rounding is a call.
WINDOWS = replace(target_cpu("x86-64"), triple="x86_64-pc-windows-msvc-elf")

C_MATH = {name + f for name in [*MATH, "fmod", "floor", "ceil", "trunc", "rint"] for f in ("", "f")}
C_LIBRARY = C_MATH | {"malloc", "free", "memcpy", "memmove", "memset", "timespec_get"}
# All are in libSystem since macOS 11, the first for Apple Silicon.
MACOS = C_LIBRARY | {
    *("bzero", "memset_pattern16", "__sincos_stret", "__sincosf_stret", "sched_yield"),
    *("pthread_create", "pthread_mutex_init", "pthread_mutex_lock", "pthread_mutex_unlock"),
    *("pthread_cond_init", "pthread_cond_wait", "pthread_cond_signal"),
}
GIVEN_TO_ENTRY = {*OBJECTS, *NUMPY_API}
R_X86_64_64, R_X86_64_PC64 = 1, 24


def workloads(path):
    file = read_kernel_file(path)
    return [row_major_workload(file.definition, sizes, threads=4) for sizes in file.sizes]


def every_function(dtype):
    calls = [
        f"{name}(X[i])"
        for name in [*MATH, "floor", "ceil", "trunc", "round"]
        if name not in BINARY_MATH
    ]
    compute = f"Y[i] = {' + '.join(calls)} + X[i] ** X[0] + X[i] % X[0]"
    return formula(compute, {"X": f"{dtype}[N]"}, {"Y": f"{dtype}[N]"}, N=64)


def code_of(workload, cpu):
    return compile_object(workload, default_schedule(workload, cpu), cpu)


def runtime_code(cpu):
    sources = {PARALLEL_FOR: pool_source(cpu), "repeat": repeat.SOURCE}
    return {name: assemble(source, cpu) for name, source in sources.items()} | {
        ENTRY: entry_code(cpu)
    }


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_every_workload_compiles_to_mach_o_and_needs_only_what_macos_has(path):
    for workload in workloads(path):
        code = code_of(workload, M1)
        assert code.startswith(MACH_O)
        assert undefined_symbols(code, M1) <= MACOS | {PARALLEL_FOR}


@pytest.mark.parametrize(
    ("cpu", "present"), [(M1, MACOS), (WINDOWS, C_LIBRARY | {"__chkstk"})], ids=["macOS", "Windows"]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_math_functions_need_only_the_c_library(dtype, cpu, present):
    needed = undefined_symbols(code_of(every_function(dtype), cpu), cpu)
    assert {"tan", "tanf"} & needed and needed <= present


def test_the_pool_and_the_entry_need_only_what_macos_and_python_have():
    needs = {name: undefined_symbols(code, M1) for name, code in runtime_code(M1).items()}
    assert "pthread_create" in needs[PARALLEL_FOR] and needs[PARALLEL_FOR] <= MACOS
    assert not needs["repeat"]
    of_python = needs["autotune_entry"] - GIVEN_TO_ENTRY
    assert of_python and all(name.startswith("Py") and linker._address(name) for name in of_python)


@pytest.mark.unix
def test_jitlink_links_the_mach_o_objects():
    kernels = [code_of(each, M1) for each in workloads(ROOT / "configs/softmax.toml")]
    # Only macOS can make a JIT for macOS, but any JIT reads an object by its own format.
    machine = target_machine(replace(M1, triple="aarch64-unknown-linux-gnu"))
    for name, code in [*runtime_code(M1).items(), *[(KERNEL, code) for code in kernels]]:
        builder = llvm.JITLibraryBuilder().add_object_img(code).export_symbol(f"_{name}")
        for needed in undefined_symbols(code, M1):
            builder.import_symbol(f"_{needed}", 1 << 40)
        jit = llvm.create_lljit_compiler(machine, use_jit_link=True)
        with jit, builder.link(jit, "test") as linked:
            assert linked[f"_{name}"]


def test_no_address_in_code_for_windows_can_overflow():
    def relocation_types(code):
        start, count = struct.unpack_from("<Q12xH", code, 40)
        for n in range(count):
            kind, offset, size = struct.unpack_from("<4xI16xQQ", code, start + 64 * n)
            if kind == 4:  # SHT_RELA
                yield from (t for (t,) in struct.iter_unpack("<8xI12x", code[offset:][:size]))

    kernels = [every_function("float32"), *workloads(ROOT / "configs/attention.toml")]
    codes = [*runtime_code(WINDOWS).values(), *[code_of(each, WINDOWS) for each in kernels]]
    types = {type for code in codes for type in relocation_types(code)}
    assert R_X86_64_64 in types and types <= {R_X86_64_64, R_X86_64_PC64}


def exported(cpu):
    file = read_kernel_file(ROOT / "configs/total.toml")
    workload = row_major_workload(file.definition, {"N": 1 << 22}, threads=4)
    return object_file("total", Subject(file, workload, default_schedule(workload, cpu), "", cpu))


def test_an_export_is_in_the_format_of_its_system():
    needed = undefined_symbols(exported(M1), M1)
    assert "pthread_create" in needed and needed <= MACOS | {"pthread_atfork"}
    coff = exported(WINDOWS)
    assert coff.startswith(b"\x64\x86") and b"CreateThread" in coff and b"pthread" not in coff


@pytest.mark.parametrize("cpu", [M1, WINDOWS], ids=["macOS", "Windows"])
def test_explain_can_read_which_function_is_called(cpu):
    workload = formula("Y[i] = tan(X[i])", {"X": "float32[N]"}, {"Y": "float32[N]"}, N=64)
    instructions = read_assembly(listing(workload, "", cpu, "asm"))
    assert {each.callee for each in instructions if each.loop} == {None, "tanf"}
