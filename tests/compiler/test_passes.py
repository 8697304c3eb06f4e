import re

import pytest

from autotune.compiler.listings import STAGES, listing
from autotune.compiler.target import target_cpu
from space.errors import InputError
from tests.kernels import AVX2, PASS_NAMES, assert_golden, config, formula, under_linux

MATRIX = "float32[M, N]"
SCALE = formula("Y[i, j] = 2 * X[i, j] + 1", {"X": MATRIX}, {"Y": MATRIX}, M=10, N=300)
TILES = "io, ii = split(i, 4)\njo, ji = split(j, 128)\nreorder(io, jo, ii, ji)"
REGISTERS = """
mo, mi = split(m, 2)
no, ni = split(n, 16)
reorder(mo, no, k, mi, ni)
cache_write(C, at=no)
vectorize(ni)
unroll(mi)
"""


@pytest.mark.parametrize("name", PASS_NAMES)
def test_a_pass_gives_its_golden_loops(name):
    workload, schedule = config("gemm", M=2, N=19, K=5), REGISTERS
    if name == "dot_products":
        workload = config("gemm_int8", M=2, N=8, K=5)
        schedule = "ko, ki = split(k, 2)\nvectorize(n, ki)\ncache_read(B, type=int16)"
    if name == "hoist_nan_tests":
        workload = config("minplus", M=64, N=32, K=8)
        schedule = "no, ni = split(n, 8)\ncache_write(C, at=no)\nvectorize(ni)"
    assert_golden(f"pass_{name}", listing(workload, schedule, AVX2, name))


def test_full_tiles_run_with_no_guard_and_edges_with_smaller_bounds():
    assert listing(SCALE, TILES, AVX2, "lower").count("if ") == 2
    loops = listing(SCALE, TILES, AVX2, "hoist_guards")
    assert "if " not in loops and "min(" not in loops
    assert_golden("hoist_guards_elementwise", loops)


def test_a_guard_that_always_holds_is_never_written():
    exact = formula("Y[i, j] = X[i, j]", {"X": MATRIX}, {"Y": MATRIX}, M=8, N=256)
    assert "if " not in listing(exact, TILES, AVX2, "lower")


def test_a_padded_interior_is_read_with_no_test():
    workload = config("depthwise", H=9, W=9, C=8)
    assert " if " in listing(workload, "", AVX2, "simplify")
    assert " if " not in listing(workload, "unroll(r)\nunroll(s)", AVX2, "unroll")


def test_a_multiply_is_not_fused_across_an_inlined_line():
    vector = "float32[N]"
    workload = formula("T[i] = X[i] * 3\nY[i] = T[i] - X[i]", {"X": vector}, {"Y": vector}, N=8)
    assert "fma" not in listing(workload, "inline(T)", AVX2, "loops")


@pytest.mark.parametrize(
    ("name", "multiply_add"),
    [
        ("haswell", r"vfmadd\w+.*ymm"),
        ("skylake-avx512", r"vfmadd\w+.*zmm"),
        ("neoverse-n1", "fmla"),
    ],
)
def test_a_register_tile_stays_in_the_cpus_widest_registers(name, multiply_add):
    # On Windows a function has to save vector registers for its caller.
    code = listing(config("gemm"), REGISTERS, under_linux(name), "asm")
    assert re.search(multiply_add, code)
    assert "Spill" not in re.sub(r".*8-byte (Folded )?Spill", "", code)


@pytest.mark.parametrize("stage", STAGES)
def test_every_stage_can_be_listed(stage):
    assert listing(config("gemm", M=4, N=16, K=4), REGISTERS, target_cpu(), stage).strip()


def test_an_unknown_listing_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean loops"):
        listing(SCALE, "", AVX2, "loop")
