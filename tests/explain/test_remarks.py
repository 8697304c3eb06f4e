"""Schedules are written out here, so that no test depends on what the rules choose."""

import re

import pytest

from autotune.compiler.llvm.backend import assembly, optimize
from autotune.compiler.llvm.module import emit_module
from autotune.compiler.llvm.notes import taking_notes
from autotune.compiler.pipeline import loop_nests
from autotune.compiler.target import target_cpu
from autotune.explain.assembly import read_assembly
from autotune.explain.debug_lines import with_lines
from autotune.explain.explanation import explain
from autotune.explain.subject import Subject
from autotune.runtime.kernel_file import KernelFile, read_kernel_file, row_major_workload
from space.frontend.formula.definition import Definition
from tests.kernels import ROOT

VECTOR = "float32[N]"


def config(name):
    return read_kernel_file(ROOT / "configs" / f"{name}.toml")


def formula(compute, outputs="Y"):
    declared = [dict.fromkeys(names, VECTOR) for names in ("X", outputs)]
    return KernelFile("kernel", Definition.parse(compute, *declared))


def subject(file, schedule, cpu="haswell", threads=1, origin="manual", **sizes):
    workload = row_major_workload(file.definition, sizes, threads)
    return Subject(file, workload, schedule, origin, target_cpu(cpu))


def loops(subject):
    return {row["loop"] or row["stage"]: row for row in explain([subject], measure=False).rows}


def tile(rows, columns):
    return (
        f"mo, mi = split(m, {rows})\nno, ni = split(n, {columns})\nreorder(mo, no, k, mi, ni)\n"
        "cache_write(C, at=no)\nvectorize(ni)\nunroll(mi)\n"
    )


def test_each_loop_of_a_register_tile_has_its_remark():
    tiled = subject(config("gemm"), tile(4, 16) + "parallel(mo)", threads=2, M=16, N=32, K=24)
    found = loops(tiled)
    assert list(found) == ["mo", "no", "k", "mi", "ni"]
    assert [name for name, row in found.items() if row["vectorized"]] == ["ni"]
    assert [name for name, row in found.items() if row["unrolled"]] == ["mi", "ni"]
    assert [name for name, row in found.items() if row["parallel"]] == ["mo"]
    assert found["ni"]["loads"] == {"A": "broadcast", "B": "contiguous"}
    assert found["k"]["reason"] == "the lanes run along ni"
    assert found["k"]["parallel_reason"] == "it is reduced over"
    assert found["no"]["parallel_reason"] == "it is inside mo"
    assert "accumulates in registers" in explain([tiled], measure=False)


def test_what_the_schedule_asked_for_in_vain_is_not_reported():
    found = loops(subject(config("gemm"), tile(4, 16) + "parallel(mo)", M=16, N=1, K=24))
    assert (found["mo"]["parallel"], found["mo"]["parallel_reason"]) == (False, "one thread")
    assert (found["ni"]["by"], found["ni"]["reason"]) == (None, "it has one iteration")


def test_a_tile_that_is_not_unrolled_is_said_to_be_in_memory():
    rolled = subject(config("gemm"), tile(4, 16).replace("unroll(mi)", ""), M=16, N=32, K=24)
    assert "accumulates in 256 bytes of memory" in explain([rolled], measure=False)


@pytest.mark.parametrize("cpu", ["haswell", "skylake-avx512", "neoverse-n1"])
def test_spills_are_flagged_in_their_loop(cpu):
    lanes = target_cpu(cpu).vector_bytes // 4
    for rows, spills in ((2, False), (12, True)):
        tiled = subject(config("gemm"), tile(rows, 3 * lanes), cpu, M=24, N=96, K=64)
        explanation = explain([tiled], measure=False)
        [k] = [row for row in explanation.rows if row["loop"] == "k"]
        inner = re.search(r"(?s)Inner Loop Header.*?\t(j\w+|b\.\w+)\t", tiled.listings.text("asm"))
        assert k["spills"] == len(re.findall("Spill|Reload", inner[0]))
        assert bool(k["spills"]) == ("SPILLS" in explanation) == spills


@pytest.mark.parametrize(
    ("cpu", "masked"), [("haswell", True), ("skylake-avx512", True), ("neoverse-n1", False)]
)
def test_an_edge_is_called_masked_only_where_the_instructions_are(cpu, masked):
    doubled = subject(formula("Y[i] = 2 * X[i]"), "vectorize(i)", cpu, N=67)
    row = loops(doubled)["i"]
    assert row["masked"] == bool(re.search(r"maskmov|\{%k", doubled.listings.text("asm"))) == masked
    assert row["extent"] == 67 and row["details"][-1].startswith("edge: 3 elements")


@pytest.mark.parametrize("cpu", ["skylake-avx512", "neoverse-n1"])
def test_a_gather_that_llvm_takes_apart_is_not_called_a_gather(cpu):
    picked = subject(formula("Y[i] = X[7 * i % N]"), "vectorize(i)", cpu, N=1000)
    gathers = "gather" in re.sub(r"(#|//).*", "", picked.listings.text("asm"))
    assert gathers == (cpu == "skylake-avx512")
    assert loops(picked)["i"]["loads"] == {"X": "gathered" if gathers else "lane by lane"}


def test_llvms_remarks_say_what_it_vectorized_and_why_not():
    plain = subject(config("softmax"), "", M=100, N=512)
    found = loops(plain)
    assert (found["Y.j"]["by"], found["Y.j"]["lanes"]) == ("llvm", 8)
    assert re.search(r"vdivps.*ymm", plain.listings.text("asm"))
    assert not found["Total.j"]["vectorized"] and "reorder" in found["Total.j"]["reason"]
    assert found["Y.i"]["reason"] == "it holds another loop"


def test_llvm_may_pack_a_tile_that_the_schedule_left_scalar():
    file = config("gemm")
    row = loops(subject(file, file.schedules["tile4x16_cache"], M=8, N=32, K=64))["ni"]
    assert (row["by"], row["unrolled"]) == ("llvm", True) and "packed" in row["reason"]


def test_asking_for_remarks_leaves_this_process_quiet(capfd):
    plain = subject(formula("Y[i] = 2 * X[i]"), "", N=1000)
    assert loops(plain)["i"]["by"] == "llvm"
    plain.listings.text("asm")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("cpu", "said"), [("cascadelake", "vpdpbusd"), ("neoverse-n1", "sdot"), ("haswell", "has no")]
)
def test_a_dot_product_names_its_instruction_or_its_absence(cpu, said):
    schedule = "ko, ki = split(k, 4)\nvectorize(n, ki)"
    row = loops(subject(config("gemm_int8"), schedule, cpu, M=2, N=16, K=8))["ki"]
    assert said in row["reason"] and row["vectorized"] == (cpu != "haswell")


def test_a_guard_that_stays_is_named_with_what_it_costs(monkeypatch):
    monkeypatch.setattr("autotune.compiler.passes.hoist_guards.MOST_GROWTH", 0)
    schedule = "ko, ki = split(k, 4)\nvectorize(n, ki)"
    found = loops(subject(config("gemm_int8"), schedule, "cascadelake", M=2, N=16, K=43))
    assert found["ko"]["details"][0].startswith("guard:")
    assert not found["ki"]["vectorized"] and "bounds test" in found["ki"]["reason"]


def test_a_call_into_the_c_library_is_named():
    sines = subject(formula("Y[i] = sin(X[i])"), "vectorize(i)", N=32)
    assert "sinf" in sines.listings.text("asm") and "calls: sinf" in loops(sines)["i"]["details"]


@pytest.mark.parametrize("cpu", ["haswell", "neoverse-n1"])
def test_a_division_that_has_no_vector_instruction_is_named(cpu):
    def details(line):
        return loops(subject(formula(line), "vectorize(i)", cpu, N=32))["i"]["details"]

    scalar = "scalar: integer division runs lane by lane"
    assert scalar in details("Y[i] = int64(X[i]) // int64(X[0])")
    assert scalar not in details("Y[i] = X[i] / X[0]")


def test_a_value_that_is_written_over_the_argument_is_not_said_to_be_in_registers():
    twice = formula("X[i] = X[i] * X[i]\nX[i] = X[i] / sum(X[k] for k in range(N))", "X")
    first, *_ = explain([subject(twice, "vectorize(X.i)", N=64)], measure=False).rows
    assert (first["stage"], first["bytes"]) == ("X", 256)


def test_stages_are_inlined_fused_or_stored():
    file = formula(
        "A[i] = X[i] * 3\nB[i] = A[i] + 1\nC[i] = B[i] * B[i]\nD[i] = X[i] - 2\nY[i] = C[i] + D[i]"
    )
    schedule = "inline(A)\ninline(B)\no, v = split(Y.i, 64)\ncompute_at(C, at=o)\nvectorize(v)"
    explanation = explain([subject(file, schedule, N=4096)], measure=False)
    assert {
        row["stage"]: (row["line"], row["placement"], row["bytes"]) for row in explanation.rows
    } == {
        "A": (1, "inlined", 0),
        "B": (2, "inlined", 0),
        "C": (3, "fused", 256),
        "D": (4, "stored", 16384),
        "Y": (5, "stored", 16384),
    }
    assert "stage A, formula:1: inlined into C" in explanation
    assert "fused into Y at loop o; stored in a buffer of 256 bytes" in explanation
    assert "LLVM's vectorizer is off" in explanation


def test_an_output_may_be_fused_and_stored():
    file = formula("Y[i] = X[i] * 3\nZ[i] = X[i] + 1", outputs="YZ")
    schedule = "o, v = split(Z.i, 64)\ncompute_with(Y, X, at=o)\nvectorize(v)\nvectorize(Y.i)"
    explanation = explain([subject(file, schedule, N=1024)], measure=False)
    assert "fused into Z at loop o; stored in the output, 4 KiB" in explanation
    assert (explanation.rows[0]["extent"], explanation.rows[0]["lanes"]) == (64, 8)


def test_a_time_loop_is_serial_and_has_its_own_line():
    file = formula("Y[i] = X[i]\nfor t in range(5):\n    Y[i] = Y[i] * 3 + t")
    stepped = subject(file, "vectorize(Y.update1.i)", N=64)
    row = loops(stepped)["t"]
    assert (row["line"], row["extent"], row["vectorized"], row["parallel"]) == (2, 5, False, False)
    assert "for t in range(5):\n    Y[i] = Y[i] * 3 + t" in stepped.listings.text("source")


def test_a_call_that_goes_to_blas_claims_no_loops_and_is_timed():
    product = subject(config("gemm"), tile(4, 16), None, origin="library", M=16, N=32, K=24)
    explanation = explain([product])
    [row] = explanation.rows
    assert (row["placement"], row["loop"], row["origin"]) == ("library", None, "library")
    assert "BLAS: yes" in explanation and row["time_s"] > 0


def test_an_empty_workload_is_explained():
    empty = subject(formula("Y[i] = 2 * X[i]"), "vectorize(i)", None, N=0)
    [row] = explain([empty]).rows
    assert (row["vectorized"], row["extent"], row["compute_share"]) == (False, 0, 0)


def test_notes_and_lines_do_not_change_the_instructions():
    tiled = subject(config("gemm"), tile(4, 16) + "parallel(mo)", threads=2, M=13, N=37, K=43)
    function = loop_nests(tiled.workload, tiled.schedule, tiled.cpu)[-1]
    with taking_notes() as notes:
        noted = with_lines(emit_module(function, tiled.cpu), notes)
    codes = [assembly(optimize(noted, tiled.cpu, False), tiled.cpu), tiled.listings.text("asm")]
    first, second = ([each.text.split()[0] for each in read_assembly(code)] for code in codes)
    assert first == second and "; note" not in tiled.listings.text("llvm")
