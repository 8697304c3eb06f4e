from dataclasses import replace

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
