from dataclasses import replace
from hashlib import sha256

import llvmlite.binding as llvm
import pytest

from autotune.compiler import target
from autotune.compiler.target import (
    ARM_FEATURES,
    X86_FEATURES,
    host_cpu,
    machine_key,
    require_runnable,
    target_cpu,
    target_machine,
)
from space.errors import InputError

ADD = """
define void @add(ptr %p) {
  %x = load <16 x float>, ptr %p
  %y = fadd <16 x float> %x, %x
  store <16 x float> %y, ptr %p
  ret void
}"""


def assembly(cpu):
    module = llvm.parse_assembly(ADD)
    module.triple = cpu.triple
    return target_machine(cpu).emit_assembly(module)


def test_the_default_is_this_machine(monkeypatch):
    monkeypatch.delenv("AUTOTUNE_CPU", raising=False)
    cpu = target_cpu()
    assert cpu == host_cpu() == target_cpu("native") == target_cpu(cpu.name)
    assert 0 < cpu.l1 <= cpu.l2
    require_runnable(cpu)


def test_a_name_wins_over_the_environment(monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CPU", "haswell")
    assert target_cpu().name == "haswell"
    assert target_cpu(" Neoverse-N1").name == "neoverse-n1"


def test_an_unknown_name_gets_the_nearest_one(monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CPU", "haswel")
    with pytest.raises(InputError, match=r"AUTOTUNE_CPU.*Did you mean haswell"):
        target_cpu()


@pytest.mark.parametrize("name", [*X86_FEATURES, *ARM_FEATURES])
def test_llvm_knows_every_name_and_uses_its_widest_vectors(name, capfd):
    cpu = target_cpu(name)
    register = {64: "zmm", 32: "ymm", 16: "mm"}[cpu.vector_bytes] if cpu.x86 else "4s"
    assert register in assembly(cpu)
    assert capfd.readouterr().err == ""


def test_code_runs_only_where_its_features_are(monkeypatch):
    haswell, icelake, arm = map(target_cpu, ["haswell", "icelake-server", "neoverse-n1"])
    zen = replace(target_cpu("znver2"), name="zen")
    monkeypatch.setattr(target, "host_cpu", lambda: zen)
    require_runnable(replace(haswell, features=frozenset(X86_FEATURES["haswell"].split())))
    with pytest.raises(InputError, match="lacks avx512"):
        require_runnable(replace(icelake, features=frozenset({"avx512f"})))
    with pytest.raises(InputError, match="another architecture"):
        require_runnable(arm)


def test_times_of_code_for_a_named_cpu_are_filed_apart():
    own = machine_key(host_cpu())
    assert own.startswith(host_cpu().name)
    assert machine_key(target_cpu("x86-64-v2")) == f"x86-64-v2 on {own}"


@pytest.fixture
def detected(monkeypatch):
    """Pretends that LLVM finds this triple, this model and these features."""

    def pretend(triple, name, flags):
        features = {flag[1:]: flag[0] == "+" for flag in flags.split()}
        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: name)
        monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)
        cpu = host_cpu.__wrapped__()
        monkeypatch.setattr(target, "host_cpu", lambda: cpu)
        target_machine.cache_clear()
        return cpu

    yield pretend
    target_machine.cache_clear()


def uses_sve(cpu):
    """NEON has no product of 64-bit lanes, so LLVM takes SVE's whenever it may."""
    module = llvm.parse_assembly(ADD.replace("16 x float", "2 x i64").replace("fadd", "mul"))
    return "\tz0.d" in target_machine(cpu).emit_assembly(module)


@pytest.mark.parametrize("model", ["neoverse-n2", "neoverse-v1", "neoverse-v2", "cortex-x3"])
@pytest.mark.parametrize("flags", ["+neon -sve", "+neon", "+neon +sve +sve2"])
def test_sve_is_used_only_where_the_system_reports_it(detected, model, flags):
    cpu = detected("aarch64-unknown-linux-gnu", model, flags)
    assert uses_sve(cpu) == ("sve2" in cpu.features) == ("+sve" in flags)


@pytest.mark.parametrize(
    ("model", "flags", "counted"),
    [
        ("neoverse-n1", "+neon +crc -sve", "dotprod neon"),
        ("neoverse-v1", "+neon +sve", "dotprod neon sve"),
        ("neoverse-v2", "+neon +sve +sve2", "dotprod neon sve sve2"),
        ("neoverse-v2", "+neon -sve", "dotprod neon sve2"),
    ],
)
def test_an_arm_machine_keeps_the_key_that_its_records_have(detected, model, flags, counted):
    cpu = detected("aarch64-unknown-linux-gnu", model, flags)
    assert machine_key(cpu) == f"{model}-{sha256(counted.encode()).hexdigest()[:6]}"


@pytest.mark.parametrize("model", ["apple-m1", "apple-a18", "generic"])
def test_every_apple_silicon_mac_has_dot_products_though_none_reports_them(detected, model):
    assert detected("arm64-apple-darwin24.0.0", model, "").features == {"neon", "dotprod"}


@pytest.mark.parametrize("model", ["i686", "pentium-m", "athlon-xp", "generic"])
def test_a_virtual_cpu_that_passes_for_a_32_bit_model_gets_64_bit_code(detected, model):
    assert "addps\t%xmm" in assembly(detected("x86_64-unknown-linux-gnu", model, ""))


def test_a_machine_whose_features_cannot_be_read_gets_plain_code(monkeypatch):
    def refuse():
        raise RuntimeError("failed to get host cpu features")

    monkeypatch.setattr(llvm, "get_host_cpu_features", refuse)
    assert host_cpu.__wrapped__().vector_bytes == 16
