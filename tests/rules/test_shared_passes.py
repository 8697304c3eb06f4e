"""Stages that go over the same data do so in one pass, and give what they give apart."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
from autotune.runtime.jit import load_object
from space.ir.evaluate import evaluate
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.apply import apply_schedule
from tests.kernels import AVX2, formula, whole_numbers
from tests.random_schedules import generated_schedule, random_schedule

ROW_SUM = "sum(A[i, j] * X[j] for j in range(N))"
SHAPES = {"A": "[M, N]", "B": "[M, N]", "X": "[N]", "Y": "[N]", "S": "", "T": ""}
SHAPES |= dict.fromkeys("PQR", "[M]")
    "A": "[M, N]",
    "B": "[M, N]",
    "X": "[N]",
    "Y": "[N]",
    "P": "[M]",
    "Q": "[M]",
    "R": "[M]",
    "S": "",
    "T": "",
}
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
    "two results of each row": (
        "P[i] = min(A[i, j] for j in range(N))\nQ[i] = sum(A[i, j] for j in range(N)) / 4",
        *("A", "PQ"),
    ),
    "two results of everything": (
        "S = sum(A[i, j] for i in range(M) for j in range(N))\n"
        "T = max(A[i, j] for i in range(M) for j in range(N))",
        *("A", "ST"),
    ),
    "an output that is read": (
        "B[i, j] = A[i, j] + X[j]\nP[i] = max(B[i, j] for j in range(N))",
        *("AX", "BP"),
    ),
    "two updates": ("A[i, j] += 2 * B[i, j]\nB[i, j] -= A[i, j]", "AB", "AB"),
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
    arrays = {name: np.full_like(value, np.nan) for name, value in expected.items()}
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


@pytest.mark.parametrize("name", KERNELS)
def test_other_schedules_give_the_same(name):
    rng = random.Random(name)
    large, small = workload_of(name, 2, M=403, N=349), workload_of(name, 2, M=11, N=21)
    assert_right(large, generated_schedule(large, AVX2, rng))
    assert_right(small, random_schedule(small, rng))
