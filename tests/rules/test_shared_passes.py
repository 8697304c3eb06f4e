"""Stages that go over the same data do so in one pass, and give what they give apart."""

import os
import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
from autotune.runtime.jit import load_object
from space.errors import ScheduleError
from space.lower.apply import apply_schedule
from space.reference.evaluate import evaluate
from space.rules import partial_reductions
from space.rules.spaces import default_schedule, fused_space, generate_spaces
from space.schedule.holes import Space
from space.schedule.parts import is_in_parts
from tests.kernels import AVX2, formula, whole_numbers
from tests.random_schedules import generated_schedule

ROW_SUM = "sum(A[i, j] * X[j] for j in range(N))"
SHAPES = {"A": "[M, N]", "B": "[M, N]", "X": "[N]", "Y": "[N]", "S": "", "T": ""}
SHAPES |= dict.fromkeys("PQR", "[M]")
KERNELS = {  # the formula, its inputs and its outputs
    "a chain": (
        f"U[i] = {ROW_SUM} % 3\nY[j] = sum(A[i, j] * U[i] for i in range(M))",
        *("AX", "Y"),
    ),
    "columns, then rows": (
        f"Y[j] = sum(R[i] * A[i, j] for i in range(M))\nQ[i] = {ROW_SUM}",
        *("AXR", "YQ"),
    ),
    "rows, then columns, in place": (
        f"Q[i] += {ROW_SUM}\nY[j] += sum(R[i] * A[i, j] for i in range(M))",
        *("AXRQY", "QY"),
    ),
    "an update, then columns": (
        "A[i, j] += R[i] * X[j]\nY[j] = sum(R[i] * A[i, j] for i in range(M))",
        *("AXR", "AY"),
    ),
    "two results of each row": (
        "P[i] = min(A[i, j] for j in range(N))\nQ[i] = sum(A[i, j] for j in range(N)) / 4",
        *("A", "PQ"),
    ),
    "two results of everything": (
        "S = sum(A[i, j] for i in range(M) for j in range(N))\n"
        "T = max(A[i, j] for i in range(M) for j in range(N))",
        *("A", "ST"),
    ),
    "a total over rows": (
        "Top[i] = max(A[i, j] for j in range(N))\n"
        "S = sum(Top[i] - min(A[i, j] + B[i, j] for j in range(N)) for i in range(M))",
        *("AB", "S"),
    ),
    "an output that is read": (
        "B[i, j] = A[i, j] + X[j]\nP[i] = max(B[i, j] for j in range(N))",
        *("AX", "BP"),
    ),
    "two updates": ("A[i, j] += 2 * B[i, j]\nB[i, j] -= A[i, j]", "AB", "AB"),
    "two updates from both old values": (
        "U[i, j] = A[i, j] * B[i, j] % 5\nA[i, j] += U[i, j]\nB[i, j] -= U[i, j]",
        *("AB", "AB"),
    ),
    "rows in place": (
        "Top[i] = max(A[i, j] for j in range(N))\nA[i, j] -= Top[i]",
        *("A", "A"),
    ),
}


def workload_of(name, threads, **sizes):
    compute, *groups = KERNELS[name]
    types = [{tensor: "float32" + SHAPES[tensor] for tensor in group} for group in groups]
    return formula(compute, *types, threads=threads, **sizes)


def assert_right(workload, schedule):
    program = workload.program
    inputs = dict(zip(program.inputs, whole_numbers(workload), strict=True))
    expected = evaluate(program, inputs)
    arrays = {name: np.full_like(value, -77) for name, value in expected.items()}
    arrays |= {name: np.array(value) for name, value in inputs.items()}
    code = load_object(compile_object(workload, schedule, target_cpu()))
    code.run([arrays[name] for name in program.arguments])
    for name, value in expected.items():
        assert_array_equal(arrays[name], value, err_msg=schedule)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", KERNELS)
def test_by_default_one_stage_holds_every_reader_of_the_matrix(name, threads):
    workload = workload_of(name, threads, M=403, N=349)
    schedule = default_schedule(workload, AVX2)
    nest = apply_schedule(workload, schedule)
    users = [plan for plan in nest.plans if plan.reads("A") or plan.reads("B")]
    assert len(users) > 1
    assert len({nest.root(plan).stage.name for plan in users}) == 1
    assert "apart" in generate_spaces(workload, AVX2)
    assert_right(workload, schedule)


def random_kernel(rng):
    """Lines over square matrices, vectors and scalars, of which some are updated in place."""
    ranks, lines, written = {"A": 2, "B": 2, "X": 1}, [], []
    for number in range(rng.randint(2, 5)):
        fresh = (f"T{number}", rng.choice([0, 1, 1, 1, 2, 2]))
        name, rank = rng.choice([fresh, fresh, fresh, *rng.sample(list(ranks.items()), 1)])
        free = rng.choice([["i", "j"]] * 3 + [["j", "i"]] * (rank == 1))[:rank]
        summed = [index for index in "ij" if index not in free and rng.random() < 0.85]

        def read(tensor, indices=free + summed):
            usual = sorted(indices) if len(indices) == ranks[tensor] else []
            drawn = [rng.choice(indices or ["0"]) for _ in range(ranks[tensor])]
            at = usual if usual and rng.random() < 0.85 else drawn
            at = [f"({index} + 1) % N" if rng.random() < 0.04 else index for index in at]
            return f"{tensor}[{', '.join(at)}]" if at else tensor

        value = " * ".join(map(read, [rng.choice("AAB"), *rng.sample(list(ranks)[-3:], 1)]))
        if summed:
            loops = " ".join(f"for {index} in range(N)" for index in summed)
            value = f"int32({rng.choice(['sum', 'sum', 'max'])}({value} {loops}))"
        target = f"{name}[{', '.join(free)}]" if free else name
        lines.append(f"{target} {'+=' if name in ranks else '='} {value}")
        ranks[name] = rank
        written.append(name)
    outputs = [n for n in written if n in "ABX" or n == written[-1] or rng.random() < 0.5]
    types = {name: "int32" + ("", "[N]", "[N, N]")[rank] for name, rank in ranks.items()}
    inputs, outputs = ({name: types[name] for name in group} for group in ("ABX", outputs))
    print(*lines, outputs, sep="\n")
    size = rng.choice([5, 19, 40, 67])
    return formula("\n".join(lines), inputs, outputs, threads=rng.choice([1, 3]), N=size)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_EXAMPLES", 8))))
def test_random_kernels_give_the_same_however_their_passes_are_shared(seed, monkeypatch):
    rng = random.Random(f"{seed} {os.environ.get('FUZZ_SEED', 0)}")
    monkeypatch.setattr(partial_reductions, "TERMS_IN_CACHE", 64)
    monkeypatch.setattr(partial_reductions, "SURELY_PARALLEL", 0)
    workload, cpu = random_kernel(rng), replace(AVX2, l1=64, l2=256, l3=1024)
    default = default_schedule(workload, cpu)
    schedule = rng.choice([default, generated_schedule(workload, cpu, rng)])
    if is_in_parts(schedule):
        assert_right(workload, schedule)
        schedule = Space.parse(fused_space(workload, cpu)).guess
    nest = apply_schedule(workload, schedule)
    loops = [loop for plan in nest.plans for loop in plan.order] or [None]
    for _ in range(rng.choice([0, 60])):
        stage, at = rng.choice(nest.plans).stage.name, rng.choice(loops)
        steps = [f"with({stage}, {name}" for name in ("A", "B", None)] + [f"at({stage}"]
        moved = f"{schedule}\ncompute_{rng.choice(steps)}, at={at})"
        with suppress(ScheduleError):
            apply_schedule(workload, moved)
            schedule = moved
    assert_right(workload, schedule)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("reduction", ["sum", "max"])
def test_a_long_reduction_that_is_read_in_several_runs_misses_no_term(reduction, threads):
    compute = f"S = {reduction}(X[j] + j for j in range(N))"
    workload = formula(compute, {"X": "int64[N]"}, {"S": "int64"}, threads=threads, N=100_003)
    schedule = default_schedule(workload, replace(AVX2, l2=1024, l3=4096))
    assert "unroll" in schedule
    assert_right(workload, schedule)


def test_an_index_may_be_named_like_the_copy_of_an_old_value():
    compute = "A[old, j] = sum(A[k, j] * A[old, k] for k in range(N))"
    workload = formula(compute, {"A": "float32[N, N]"}, {"A": "float32[N, N]"}, N=80)
    assert_right(workload, default_schedule(workload, AVX2))
