"""Code that tells whether the processor that runs it has the features that a kernel may use."""

from importlib.resources import files

from space.cpu import Cpu
from space.errors import InputError

EAX, EBX, ECX, EDX = range(4)
# For each word that a processor reports, the bit of each feature that LLVM may use unasked.
CPUID = {  # by leaf, subleaf and register
    (1, 0, ECX): {
        **{"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20},
        **{"movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29},
    },
    (7, 0, EBX): {
        **{"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17},
        **{"avx512ifma": 21, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    },
    (7, 0, ECX): {
        **{"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8},
        **{"avx512vnni": 11, "avx512bitalg": 12, "avx512vpopcntdq": 14},
    },
    (7, 0, EDX): {"avx512fp16": 23},
    (7, 1, EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "egpr": 21},
    (0x8000_0001, 0, ECX): {"lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}
SAVED_REGISTERS = {"avx": 0b110, "avx512f": 0b1110_0110, "egpr": 1 << 19}  # bits of XCR0
AT_HWCAP, AT_HWCAP2 = 16, 26
AUXV = {
    AT_HWCAP: {"neon": 1, "sha3": 17, "dotprod": 20, "sve": 22},
    AT_HWCAP2: {"sve2": 1},
}


def needed_features(cpu: Cpu) -> list[str]:
    """Those that are checked. Every x86-64 processor has SSE2."""
    words = CPUID.values() if cpu.x86 else AUXV.values()
    return [feature for bits in words for feature in bits if feature in cpu.features]


def cpu_check_source(cpu: Cpu) -> str:
    """LLVM IR that defines `i1 @cpu.suffices()`."""
    lines = ["define internal i1 @cpu.suffices() nounwind {", "%all0 = and i1 true, true"]
    tests = _x86_tests(cpu) if cpu.x86 else _arm_tests(cpu)
    for n, test in enumerate(tests):
        lines += [f"%has{n} = call i1 {test}", f"%all{n + 1} = and i1 %all{n}, %has{n}"]
    lines += [f"ret i1 %all{len(tests)}", "}"]
    questions = files("autotune.export").joinpath(_questions(cpu))
    return "\n".join([questions.read_text("utf-8"), *lines])


def _questions(cpu: Cpu) -> str:
    if cpu.x86:
        return "cpuid.ll"
    if "-apple-" in cpu.triple:
        return "apple.ll"
    if cpu.triple.startswith("aarch64") and "-linux" in cpu.triple:
        return "auxv.ll"
    raise InputError(f"Exports are for x86-64, and for Arm under Linux or macOS, not {cpu.triple}.")


def _x86_tests(cpu: Cpu) -> list[str]:
    return [
        f"@cpu.has(i32 {leaf}, i32 {subleaf}, i32 {register}, i32 {mask})"
        for (leaf, subleaf, register), bits in CPUID.items()
        if (mask := _mask(cpu, bits))
    ] + [
        f"@cpu.saves(i64 {mask})" for name, mask in SAVED_REGISTERS.items() if name in cpu.features
    ]


def _arm_tests(cpu: Cpu) -> list[str]:
    return [f"@cpu.has(i64 {word}, i64 {_mask(cpu, bits)})" for word, bits in AUXV.items()]


def _mask(cpu: Cpu, bits: dict[str, int]) -> int:
    return sum(1 << bit for feature, bit in bits.items() if feature in cpu.features)
