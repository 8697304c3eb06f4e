import random
import re
from dataclasses import replace

import pytest

from autotune.compiler.listings import listing
from autotune.compiler.pipeline import loop_nests
from autotune.compiler.target import target_cpu
from space.ir.loops import For, Store, statements
from space.lower.apply import apply_schedule
from space.reference.reference import reference
from space.rules.features import analyse
from space.rules.spaces import default_schedule, generate_spaces
from tests.kernels import (
    AVX2,
    PASS_NAMES,
    ROOT,
    SMALL,
    config,
    formula,
    run,
    under_linux,
    whole_numbers,
)
from tests.random_schedules import generated_schedule


def default_loops(workload):
    return loop_nests(workload, default_schedule(workload, AVX2), AVX2)[
        PASS_NAMES.index("hoist_guards")
    ]


def local_bytes(workload):
    function = default_loops(workload)
    return sum(b.span[1] for b in function.buffers.values() if b not in function.arguments)


def test_every_config_has_small_sizes_to_test_at():
    assert {path.stem for path in (ROOT / "configs").glob("*.toml")} - {"gemm_shapes"} == set(SMALL)


@pytest.mark.parametrize("name", SMALL)
def test_generated_schedules_are_right(name):
    workload, cpu = config(name, threads=2, **SMALL[name]), target_cpu()
    inputs, rng = whole_numbers(workload), random.Random(name)
    (truth,) = reference(
        workload.program, dict(zip(workload.program.inputs, inputs, strict=True))
    ).values()
    drawn = [generated_schedule(workload, cpu, rng) for _ in range(3)]
    for schedule in (default_schedule(workload, cpu), *drawn):
        assert truth.mismatch(run(workload, schedule, *inputs)) is None, schedule


@pytest.mark.parametrize("name", SMALL)
def test_a_default_is_sensible_vector_code_that_uses_the_threads(name):
    workload = config(name, threads=2)
    analysis = analyse(workload, default_schedule(workload, AVX2), AVX2)
    assert analysis.sensible and analysis.parallel
    loops = [stmt for stmt in statements(default_loops(workload).body) if isinstance(stmt, For)]
    assert any(loop.kind == "vector" for loop in loops)
    for loop in loops:
        if any(isinstance(stmt, Store) for stmt in loop.body) and loop.kind != "vector":
            assert loop.stop.const - loop.start.const <= 32, f"{loop.name} is a long scalar loop"


def test_attention_never_holds_a_whole_score_matrix():
    assert local_bytes(config("attention", H=1, T=4096)) < 4096 * 4096 * 4 // 16


@pytest.mark.parametrize("name", ["softmax", "layernorm", "blur", "gelu"])
def test_an_intermediate_that_fits_a_tile_is_not_allocated_whole(name):
    workload = config(name)
    assert local_bytes(workload) < workload.program.tensors["Y"].bytes // 20


def test_a_bias_and_an_activation_are_applied_to_the_register_tile():
    assert default_loops(config("dense_relu")).buffers["Y.sum"].span[1] <= 16 * 32


def test_a_long_sum_is_shared_among_lanes_and_threads():
    schedule = default_schedule(config("total", threads=2), AVX2)
    assert all(step in schedule for step in ("rfactor", "parallel", "vectorize"))


def test_a_tiny_kernel_wakes_no_thread():
    assert "parallel" not in default_schedule(config("gemm", threads=8, M=8, N=8, K=8), AVX2)


def test_what_to_fuse_is_left_to_the_search():
    spaces = generate_spaces(config("blur"), AVX2).values()
    assert any("inline(Row)" in text for text in spaces)
    assert any("compute_at(Row" in text for text in spaces)


@pytest.mark.parametrize("broadcast", ["A", "B", None])
def test_a_broadcast_is_vector_code_with_its_outer_loops_fused_and_parallel(broadcast):
    block = "float32[8, 16, 32, 64]"
    workload = formula(
        "Z[n, c, y, x] = A[n, c, y, x] + B[n, c, y, x]", {"A": block, "B": block}, {"Z": block}, 2
    )
    if broadcast:
        workload = replace(workload, strides={**workload.strides, broadcast: (512, 32, 1, 0)})
    schedule = default_schedule(workload, AVX2)
    assert "fuse(n, c, y)" in schedule and "cache_read" not in schedule
    assert "parallel(4096)" in listing(workload, schedule, AVX2, "loops")
    code = listing(workload, schedule, AVX2, "llvm")
    assert "fadd <8 x float>" in code and not re.search("gather|fadd float", code)


def test_a_search_tells_a_triangle_from_the_whole_square():
    compute = """
        T[i, j] = sum(X[i, k] * X[j, k] for k in range(N))
        Y[i, j] = T[i, j] if j <= i else 0
    """
    workload = formula(compute, {"X": "float32[N, N]"}, {"Y": "float32[N, N]"}, N=64)
    assert analyse(workload, "triangle(T)", AVX2).key != analyse(workload, "", AVX2).key


@pytest.mark.parametrize("cpu", ["haswell", "znver5"])
@pytest.mark.parametrize("name", ["bmm", "conv_nhwc", "depthwise", "gemv", "total"])
def test_the_default_is_legal_with_any_size_at_zero(name, cpu):
    cpu = under_linux(cpu)
    for size in SMALL[name]:
        workload = config(name, threads=2, **SMALL[name] | {size: 0})
        assert apply_schedule(workload, default_schedule(workload, cpu)).plans


def test_an_output_does_not_share_the_pass_of_a_stage_that_reads_only_its_diagonal():
    compute = "X[i, j] = edge(X)[Ids[j], i]\nY[i] = tanh(sqrt(abs(X[i, i])))"
    square = {"X": "float64[N, N]"}
    workload = formula(compute, square | {"Ids": "int32[N]"}, square | {"Y": "float64[N]"}, N=16)
    assert not any("compute_with(X," in text for text in generate_spaces(workload, AVX2).values())


@pytest.mark.parametrize(("size", "shares_rows"), [(200, True), (512, False)])
def test_threads_take_their_own_columns_only_if_the_blocks_are_even(size, shares_rows):
    workload = config("gemm", threads=2, **dict.fromkeys("MNK", size))
    cpu = replace(under_linux("znver5"), l1=48 << 10, l2=1 << 20, l3=32 << 20)
    assert ("parts=threads" in default_schedule(workload, cpu)) == shares_rows
