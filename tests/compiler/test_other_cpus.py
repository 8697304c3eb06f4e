"""Code for other CPUs is compiled for them, and its IR is run here where that is possible."""

import random
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autotune.compiler.compile import compile_object
from autotune.compiler.listings import listing
from autotune.compiler.llvm.backend import object_code, optimize
from autotune.compiler.target import host_cpu, target_cpu
from space.reference.reference import reference
from space.rules.spaces import default_schedule
from tests.kernels import SMALL, config, formula, run, whole_numbers
from tests.random_schedules import generated_schedule

DOT = re.compile(
    r"declare (<(\d+) x i32>) @llvm\.(\S*(?:vpdpbusd|pmadd|[su]dot)[\w.]*)\((.*)\)", re.MULTILINE
)
SCALE = re.compile(r"declare (<(\d+) x (float|double)>) @llvm\.(\S*scalef[\w.]*)\(.*")


def emulated_scale(declaration):
    """AVX-512's x * 2**floor(n), rounded once, where the mask is set. A NaN in n gives NaN."""
    vector, lanes, element, name = declaration.groups()
    flags, powers = f"<{lanes} x i1>", f"<{lanes} x i32>"
    own, whole = f"v{lanes}f{32 if element == 'float' else 64}", f"v{lanes}i32"
    return f"""
        define internal {vector} @{name}(
            {vector} %x, {vector} %n, {vector} %kept, i{lanes} %mask, i32 %rounding
        ) {{
            %floor = call {vector} @llvm.floor.{own}({vector} %n)
            %power = call {powers} @llvm.fptosi.sat.{whole}.{own}({vector} %floor)
            %scaled = call {vector} @llvm.ldexp.{own}.{whole}({vector} %x, {powers} %power)
            %is_nan = fcmp uno {vector} %n, %n
            %value = select {flags} %is_nan, {vector} %n, {vector} %scaled
            %chosen = bitcast i{lanes} %mask to {flags}
            %result = select {flags} %chosen, {vector} %value, {vector} %kept
            ret {vector} %result
        }}"""


def emulated_dot(declaration):
    """A dot-product intrinsic in plain IR, as the vendors' manuals define it."""
    result, lanes, name, parameters = declaration.groups()
    count = 2 if "pmadd" in name else 4
    fields, wide = parameters.split(", ")[-1], f"<{int(lanes) * count} x i32>"
    left = "zext" if "vpdpbusd" in name or "udot" in name else "sext"
    lines = [
        f"define internal {result} @{name}("
        + (f"{result} %s0, " if count == 4 else "")
        + f"{fields} %a, {fields} %b) {{",
        f"%x = {left} {fields} %a to {wide}",
        f"%y = {'zext' if 'udot' in name else 'sext'} {fields} %b to {wide}",
        f"%p = mul {wide} %x, %y",
        *[f"%s0 = add {result} zeroinitializer, zeroinitializer"] * (count == 2),
    ]
    for n in range(count):
        picks = ", ".join(f"i32 {lane * count + n}" for lane in range(int(lanes)))
        lines += [
            f"%f{n} = shufflevector {wide} %p, {wide} poison, {result} <{picks}>",
            f"%s{n + 1} = add {result} %s{n}, %f{n}",
        ]
    return "\n".join([*lines, f"ret {result} %s{count}", "}"])


def retargeted(workload, schedule, cpu):
    text = listing(workload, schedule, cpu, "llvm").replace(cpu.triple, host_cpu().triple)
    names = [match[3] for match in DOT.finditer(text)]
    names += [match[4] for match in SCALE.finditer(text)]
    text = SCALE.sub(emulated_scale, DOT.sub(emulated_dot, text))
    for name in names:
        text = text.replace(f"@llvm.{name}", f"@{name}")
    return object_code(optimize(text, host_cpu(), False), host_cpu())


@pytest.mark.parametrize("cpu_name", ["sapphirerapids", "neoverse-n1"])
@pytest.mark.parametrize("name", SMALL)
def test_a_workload_compiles_for_another_cpu_and_its_ir_is_right(name, cpu_name):
    workload, cpu = config(name, threads=2, **SMALL[name]), target_cpu(cpu_name)
    schedule, inputs = default_schedule(workload, cpu), whole_numbers(workload)
    machine = int.from_bytes(compile_object(workload, schedule, cpu)[18:20], "little")
    assert machine == (62 if cpu.x86 else 183)  # ELF's numbers for the two
    got = run(workload, schedule, *inputs, code=retargeted(workload, schedule, cpu))
    truth = reference(workload.program, dict(zip(workload.program.inputs, inputs, strict=True)))
    assert [each.mismatch(got) for each in truth.values()] == [None]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_avx512s_exponential_is_right_from_underflow_to_overflow(dtype):
    info, cpu = np.finfo(dtype), target_cpu("sapphirerapids")
    ends = np.log(info.smallest_subnormal) - 2, np.log(info.max) + 2
    x = np.append(np.linspace(*ends, 1019), [np.nan, np.inf, -np.inf, 1e30, -1e30]).astype(dtype)
    workload = formula("Y[i] = exp(X[i])", {"X": f"{dtype}[N]"}, {"Y": f"{dtype}[N]"}, N=len(x))
    schedule = "o, v = split(i, 32)\nvectorize(v)"
    assert "scalef" in listing(workload, schedule, cpu, "llvm")
    got = run(workload, schedule, x, code=retargeted(workload, schedule, cpu))
    with np.errstate(all="ignore"):
        assert_allclose(got, np.exp(x), rtol=4 * info.eps, atol=2 * info.smallest_subnormal)


@pytest.mark.parametrize(
    ("cpu_name", "instruction"),
    [
        ("cascadelake", "vpdpbusd"),
        ("alderlake", "vpdpbusd"),
        ("neoverse-n1", "[su]dot"),
        ("haswell", "vpmaddwd"),
    ],
)
@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize("right", ["uint8", "int8"])
def test_byte_products_use_the_dot_instruction_and_are_exact(left, right, cpu_name, instruction):
    workload = formula(
        "C[m, n] = sum(int32(A[m, k]) * int32(B[k, n]) for k in range(K))",
        {"A": f"{left}[M, K]", "B": f"{right}[K, N]"},
        {"C": "int32[M, N]"},
        **{"M": 3, "N": 19, "K": 67},
    )
    cpu, rng = target_cpu(cpu_name), np.random.default_rng(0)
    a, b = rng.integers(0, 256, (3, 67)).astype(left), rng.integers(0, 256, (67, 19)).astype(right)
    default = default_schedule(workload, cpu)
    assert re.search(instruction, listing(workload, default, cpu, "asm"))
    for schedule in (default, generated_schedule(workload, cpu, random.Random(left + right))):
        got = run(workload, schedule, a, b, code=retargeted(workload, schedule, cpu))
        assert_array_equal(got, a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("name", ["znver5", "sapphirerapids"])
def test_a_reversed_scalar_loop_is_kept_from_llvms_vectorizer(name):
    text = "Y[i] = X[N - 1 - i] * 2"
    workload = formula(text, {"X": "float32[N]"}, {"Y": "float32[N]"}, N=3000)
    assert " x float>" not in listing(workload, "", target_cpu(name), "llvm_optimized")
    outputs = {"Y": "float32[N]", "Z": "float32[N]"}
    workload = formula(f"{text}\nZ[i] = X[i] + 1", {"X": "float32[N]"}, outputs, N=3000)
    code = listing(workload, "", target_cpu(name), "llvm_optimized")
    assert "fadd <" in code and "fmul <" not in code
