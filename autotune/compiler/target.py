"""The processor that code is made for: this machine's, or one that is named."""

import os
from functools import cache
from hashlib import sha256

import llvmlite.binding as llvm

from autotune.system.abi import abi_of
from autotune.system.host import HOST
from space.cpu import GPU_NAMES, Cpu
from space.errors import InputError, suggest

KIB, MIB = 1 << 10, 1 << 20
USUAL_CACHES = (32 * KIB, 512 * KIB, 8 * MIB)  # where the system does not say

# LLVM ends the process on a name that it does not know, and llvmlite cannot list a name's features.
# These are the features that a kernel's instructions can come from. LLVM implies more (invpcid,
# rtm), which no kernel uses and which would make `haswell` look unrunnable on AMD.
_V1 = "sse sse2"
_V2 = f"{_V1} sse3 ssse3 sse4.1 sse4.2 popcnt"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
_ICELAKE = f"{_V4} avx512vnni avx512vbmi avx512vbmi2 avx512ifma avx512bitalg avx512vpopcntdq gfni"
X86_FEATURES = {
    "x86-64": _V1,
    "x86-64-v2": _V2,
    "x86-64-v3": _V3,
    "x86-64-v4": _V4,
    "nehalem": _V2,
    "sandybridge": f"{_V2} avx",
    "ivybridge": f"{_V2} avx f16c",
    "haswell": _V3,
    "broadwell": _V3,
    "skylake": _V3,
    "alderlake": f"{_V3} avxvnni gfni",
    "skylake-avx512": _V4,
    "cascadelake": f"{_V4} avx512vnni",
    "icelake-client": _ICELAKE,
    "icelake-server": _ICELAKE,
    "tigerlake": _ICELAKE,
    "sapphirerapids": f"{_ICELAKE} avxvnni avx512bf16 avx512fp16",
    "emeraldrapids": f"{_ICELAKE} avxvnni avx512bf16 avx512fp16",
    "graniterapids": f"{_ICELAKE} avxvnni avx512bf16 avx512fp16",
    "znver1": f"{_V3} sse4a",
    "znver2": f"{_V3} sse4a",
    "znver3": f"{_V3} sse4a",
    "znver4": f"{_ICELAKE} sse4a avx512bf16",
    "znver5": f"{_ICELAKE} sse4a avx512bf16 avxvnni",
}
ARM_FEATURES = {
    "cortex-a53": "neon",
    "cortex-a72": "neon",
    "cortex-a76": "neon dotprod",
    "neoverse-n1": "neon dotprod",
    "neoverse-n2": "neon dotprod sve sve2",
    "neoverse-v1": "neon dotprod sve",
    "neoverse-v2": "neon dotprod sve sve2",
    "apple-m1": "neon dotprod",
    "apple-m2": "neon dotprod",
    "apple-m3": "neon dotprod",
    "apple-m4": "neon dotprod",
}
_ARITHMETIC = frozenset(" ".join([*X86_FEATURES.values(), *ARM_FEATURES.values()]).split())
# A model that has these can use them only if the system and any hypervisor save their registers.
_NEED_THE_SYSTEM = frozenset({"sve", "sve2"})
# A named model may imply these, which nothing checks, and LLVM uses them for plain integers.
_UNASKED = frozenset({"sha3", "i8mm"})


@cache
def host_cpu() -> Cpu:
    name, triple, reported = llvm.get_host_cpu_name(), llvm.get_process_triple(), _reported()
    # On Arm, LLVM detects only some features, and none on macOS. The model implies the others.
    model = "apple-m1" if triple.startswith(("arm64-apple", "aarch64-apple")) else name
    implied = set(ARM_FEATURES.get(model, "").split()) - _NEED_THE_SYSTEM - set(reported)
    features = frozenset(feature for feature, present in reported.items() if present) | implied
    sizes = HOST.cache_sizes()
    caches = (sizes.get(level) or usual for level, usual in enumerate(USUAL_CACHES, 1))
    return Cpu(triple + abi_of(triple).triple_suffix, name, features, *caches)


def target_cpu(name: str | None = None) -> Cpu:
    """The CPU of this name, else the one in AUTOTUNE_CPU, else this machine's. Or a GPU."""
    if name and name.startswith(GPU_NAMES):
        from autotune.compiler.cuda.driver import target_gpu

        return target_gpu(name)
    place = "" if name else "AUTOTUNE_CPU: "
    name = (name or os.environ.get("AUTOTUNE_CPU", "")).strip().lower()
    host = host_cpu()
    if name in ("", "native", host.name):
        return host
    known = X86_FEATURES | ARM_FEATURES
    if name not in known:
        raise InputError(f"{place}{name!r} is not a known CPU. {suggest(name, known)}")
    features = frozenset(known[name].split())
    if (name in X86_FEATURES) == host.x86:
        return Cpu(host.triple, name, features, host.l1, host.l2, host.l3)
    architecture = "x86_64" if name in X86_FEATURES else "aarch64"
    return Cpu(f"{architecture}-unknown-linux-gnu", name, features, *USUAL_CACHES)


@cache
def target_machine(cpu: Cpu, opt: int = 2) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    abi = abi_of(cpu.triple)
    return llvm.Target.from_triple(cpu.triple).create_target_machine(
        cpu=cpu.name,
        features=",".join(_feature_flags(cpu)),
        opt=opt,
        reloc=abi.relocation,
        codemodel=abi.code_model,
    )


def _feature_flags(cpu: Cpu) -> list[str]:
    """A later flag wins, so an intrinsic that `cpu.features` allow can always be selected."""
    if cpu.gpu:
        return []
    # A hypervisor may hide features that the model's name implies.
    absent = set(_reported()) if cpu == host_cpu() else set()
    present = set(cpu.features)
    if cpu.x86:
        # LLVM may take a virtual CPU for a 32-bit model, and end the process for want of these.
        present |= {"64bit", "sse2"}
        if cpu.vector_bytes == 64:  # a hypervisor can hide it, but no such processor lacks it
            present.add("avx512vl")
    elif cpu.triple.startswith(("arm64", "aarch64")):
        absent |= _NEED_THE_SYSTEM if cpu == host_cpu() else _NEED_THE_SYSTEM | _UNASKED
    flags = [f"-{name}" for name in sorted(absent - present)] + [f"+{n}" for n in sorted(present)]
    return [*flags, "-prefer-256-bit"] if cpu.vector_bytes == 64 else flags


def require_runnable(cpu: Cpu) -> None:
    if cpu.gpu:
        from autotune.compiler.cuda.driver import require_gpu

        return require_gpu(cpu)
    host = host_cpu()
    if cpu.triple != host.triple:
        reason = "has another architecture"
    elif missing := cpu.features - host.features:
        reason = f"lacks {', '.join(sorted(missing))}"
    else:
        return
    raise InputError(
        f"Code for {cpu.name} cannot run here: this machine ({host.name}) {reason}.\n"
        "Leave out --cpu and AUTOTUNE_CPU. `autotune show` lists code for any CPU."
    )


def machine_key(cpu: Cpu) -> str:
    """What times are filed under: a model and its features, never a host's name.

    Only the features that do arithmetic count, so a microcode update or a newer LLVM keeps the key.
    Code for a named CPU is timed on this one, and its key says both.
    """
    if cpu.gpu:
        from autotune.compiler.cuda.driver import gpu_key

        return gpu_key(cpu)
    host = host_cpu()
    # Stored keys count SVE2 for the models that have it, whether or not it can be used.
    features = host.features | ({"sve2"} & set(ARM_FEATURES.get(host.name, "").split()))
    digest = sha256(" ".join(sorted(features & _ARITHMETIC)).encode()).hexdigest()
    key = f"{host.name}-{digest[:6]}"
    return key if cpu == host else f"{cpu.name} on {key}"


def cpu_of_key(machine: str) -> Cpu:
    """One with the loops of a machine's key. For an unknown one, that with the widest vectors."""
    if machine.startswith("cuda:"):
        return target_cpu("sm_80")  # every GPU has the same loops
    named, on, _ = machine.partition(" on ")
    try:
        return target_cpu(named if on else machine.rsplit("-", 1)[0])
    except InputError:
        return target_cpu("x86-64-v4")


def _reported() -> dict[str, bool]:
    """Whether this machine has each feature that LLVM can ask about."""
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:
        return {}
